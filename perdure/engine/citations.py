"""Checks in code that an answer's figures come from the calls that it cites."""

import operator
import re
from collections.abc import Callable
from decimal import Decimal
from itertools import permutations

from perdure.protocol.text import preview

_LABEL = r"(?:\d+(?:\.\d+)+|p\d+)"
_CITATION = re.compile(rf"\[(?:call )?({_LABEL}(?:\s*[,;]\s*{_LABEL})*)\]")
_FIGURE = re.compile(
    r"(?:(?<![\w)-])(-)|(?<![A-Za-z\d_.])(?:[A-Z]{3})?)(\d{1,3}(?:,\d{3})+(?!\d)|\d{1,30}(?!\d))(\.\d{1,30})?"
)
_LIST_NUMBER = re.compile(r"^\W*\d{1,2}[.)]\s", re.MULTILINE)
_CLAIM_END = re.compile(r"\n+|(?<=[.!?])\s+(?![\[\sa-z])|(?<=[。！？])(?!\s*\[)|(?<=\])\s+(?=[A-Z])")
_MAX_INPUTS = 12
_OPERATIONS: list[Callable[[Decimal, Decimal], Decimal]] = [
    operator.add,
    operator.sub,
    operator.mul,
    lambda a, b: a / b if b else a,
    lambda a, b: 100 * a / b if b else a,
    lambda a, b: a * b / 100,
]


def figures(text: str) -> list[Decimal]:
    return [Decimal(sign + whole.replace(",", "") + part) for sign, whole, part in _FIGURE.findall(text)]


def _figures_in_data(text: str) -> set[Decimal]:
    """In data, `3,100` may be one figure or two cells. A debit of -5 may be told as a cost of 5."""
    found = {*figures(text), *figures(text.replace(",", " "))}
    return found | set(map(abs, found))


def cited_calls(answer: str) -> list[str]:
    return list(dict.fromkeys(call for cited in _CITATION.findall(answer) for call in re.findall(_LABEL, cited)))


def objections(answer: str, given: str, result_of: Callable[[str], tuple[bool, str] | None]) -> list[str]:
    """A key claim is a sentence with a figure that is not in `given`, the words of people."""
    if not (calls := cited_calls(answer)):
        return ["It cites no call. Put the label of a result, such as [1.1], after each fact that you took from it."]
    found, sources = [], {}
    for call in calls:
        match result_of(call):
            case (True, text):
                sources[call] = _figures_in_data(text)
            case failed:
                found.append(f"[{call}] {'failed, so it proves nothing' if failed else 'is not a call of this run'}.")
    known = _figures_in_data(given)
    is_json = answer.lstrip().startswith("{")
    for claim in [answer] if is_json else _CLAIM_END.split(_LIST_NUMBER.sub("", answer)):
        stated = [figure for figure in figures(_CITATION.sub(" ", claim)) if figure not in known]
        cited = set().union(*(sources.get(call, set()) for call in cited_calls(claim)))
        if stated and not cited_calls(claim):
            found.append(f'"{preview(claim)}" states a figure and cites no call.')
        elif invented := _unsupported(figures(_CITATION.sub(" ", claim)), cited, known):
            listed = ", ".join(map(str, invented))
            found.append(f'In "{preview(claim)}", {listed} is not in the cited results, nor computed from them.')
    return found


def _unsupported(stated: list[Decimal], cited: set[Decimal], known: set[Decimal]) -> list[Decimal]:
    def is_among(figure: Decimal, values: set[Decimal]) -> bool:
        """A figure may be rounded to the places that it shows."""
        half = Decimal(5).scaleb(int(figure.as_tuple().exponent) - 1)
        return figure in values or any(abs(value - figure) <= half for value in values)

    inputs = [figure for figure in stated if figure in known or is_among(figure, cited)]
    open_figures = [figure for figure in stated if figure not in inputs]
    for _ in range(2):  # The second pass allows a figure that is computed from a computed one.
        pool = inputs if len(inputs) > 1 or len(cited) > 4 else [*inputs, *cited]
        computed = {sum(pool, Decimal()), sum(cited, Decimal()), sum(pool, Decimal()) / max(1, len(pool))}
        computed |= {op(a, b) for a, b in permutations(pool[:_MAX_INPUTS], 2) for op in _OPERATIONS}
        inputs += [figure for figure in open_figures if pool and is_among(figure, computed)]
        open_figures = [figure for figure in open_figures if figure not in inputs]
    return open_figures
