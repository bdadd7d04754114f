"""Checks in code that an answer's figures come from the calls that it cites."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from itertools import groupby

import regex

from perdure.protocol.text import preview

from . import sums
from .figures import Figure, Source, figures, total

_LABEL = r"(?:\d+(?:\.\d+)+|p\d+)"
_CITATION = re.compile(rf"\[(?:call )?({_LABEL}(?:\s*[,;]\s*{_LABEL})*)\]")
_LIST_NUMBER = re.compile(r"^\W*\d{1,2}[.)]\s")
_ITEM = re.compile(r"\s*(?:[-*+•]\s|\d{1,2}[.)]\s|\|)")
_HEADING = re.compile(r"\s*#+\s")
_ABBREVIATION = (
    r"\b(?:Jan|Feb|Mar|Apr|Jun|Jul|Aug|Sept?|Oct|Nov|Dec|Mrs?|Ms|Dr|St|No|vs|approx|incl|excl|[A-Za-z]\.[A-Za-z])\."
)
_CLAIM_END = regex.compile(
    rf"(?<=[.!?])(?<!{_ABBREVIATION})\s+(?![\[\sa-z])|(?<=[。！？])(?!\s*\[)|(?<=\])\s+(?=[A-Z])"
)


@dataclass
class _Claim:
    text: str
    calls: list[str]
    of_list: set[Decimal] = field(default_factory=set)
    """What the list that it leads or belongs to shows: its length, and the sums of the items so far."""


def cited_calls(answer: str) -> list[str]:
    return list(dict.fromkeys(call for cited in _CITATION.findall(answer) for call in re.findall(_LABEL, cited)))


def objections(answer: str, given: str, result_of: Callable[[str], tuple[bool, str] | None]) -> list[str]:
    """A key claim is a sentence with a figure that is not in `given`, the words of people."""
    if not (calls := cited_calls(answer)):
        return ["It cites no call. Put the label of a result, such as [1.1], after each fact that you took from it."]
    found, sources, lengths = [], {}, {}
    for call in calls:
        match result_of(call):
            case (True, text):
                sources[call], lengths[call] = Source(text), _lengths(text)
            case failed:
                found.append(f"[{call}] {'failed, so it proves nothing' if failed else 'is not a call of this run'}.")
    known = Source(given).readings
    for claim in _claims(answer):
        counted = claim.of_list.union(*(lengths.get(call, ()) for call in claim.calls))
        cited = [sources[call] for call in claim.calls if call in sources]
        text = _CITATION.sub(" ", claim.text)
        if not claim.calls and any(each.value not in known and each.value not in counted for each in figures(text)):
            found.append(f'"{preview(claim.text)}" states a figure and cites no call.')
        elif invented := _unsupported(text, cited, known | counted):
            found.append(
                f'In "{preview(claim.text)}", {", ".join(map(str, invented))} is not in the cited results. '
                'If you computed it, write the sum out, as in "12 + 30 = 42".'
            )
    return found


def _lengths(result: str) -> set[Decimal]:
    """How many things a result lists, if it is a JSON array or holds one."""
    with suppress(ValueError, RecursionError):
        value = json.loads(result)
        return {
            Decimal(len(v)) for v in (value.values() if isinstance(value, dict) else [value]) if isinstance(v, list)
        }
    return set()


def _claims(answer: str) -> Iterator[_Claim]:
    """A list or a table also has the citations of its heading, of the line before it, and of a source line after it."""
    if re.match(r"\s*(?:```json\s*)?(?:\{|\[\s*\{)", answer):
        yield _Claim(answer, cited_calls(answer))
        return
    lines = [line for line in answer.splitlines() if line.strip()]
    blocks = [list(block) for _, block in groupby(lines, lambda line: bool(_ITEM.match(line)))]
    heading: list[str] = []
    for before, block, after in zip([[""], *blocks], blocks, [*blocks[1:], [""]], strict=False):
        if _ITEM.match(block[0]):
            source_line = after[0] if re.fullmatch(r"\W*(?:\w+\W*)?", _CITATION.sub("", after[0])) else ""
            yield from _items(block, [*heading, *cited_calls(before[-1]), *cited_calls(source_line)])
            continue
        for line in block:
            heading = cited_calls(line) if _HEADING.match(line) else heading
            length = {Decimal(len(after))} if line is block[-1] and after[0] and "|" not in after[0] else set()
            yield from _sentences(line, heading, length)


def _items(lines: list[str], shared: list[str]) -> Iterator[_Claim]:
    parents: dict[int, list[str]] = {}
    columns: dict[int, list[Decimal]] = {}
    for line in lines:
        # A table's first row is the parent of the others.
        depth = -1 if line is lines[0] and line.lstrip().startswith("|") else len(line) - len(line.lstrip())
        parents = {above: calls for above, calls in parents.items() if above < depth} | {depth: cited_calls(line)}
        sums = {total(column) for column in columns.values() if len(column) > 1}
        yield from _sentences(line, [*shared, *(call for calls in parents.values() for call in calls)], sums)
        for place, figure in enumerate(reversed(figures(_CITATION.sub(" ", line))) if depth >= 0 else []):
            columns.setdefault(place, []).append(figure.value)


def _sentences(line: str, shared: list[str], of_list: set[Decimal]) -> Iterator[_Claim]:
    for sentence in _CLAIM_END.split(_LIST_NUMBER.sub("", line)):
        yield _Claim(sentence, cited_calls(sentence) or shared, of_list)


def _unsupported(sentence: str, cited: list[Source], given: set[Decimal]) -> list[Figure]:
    """The figures that have no source, and are not the result of a right sum. Its terms are figures of their own."""
    stated = figures(sentence)
    right = [(terms, result) for terms, result, is_right in sums.equations(sentence, stated) if is_right]
    constants = {term.start for terms, _ in right for term in sums.constants(terms)}

    def is_sound(figure: Figure) -> bool:
        is_computed = any(result.value == figure.value and result.start <= figure.start for _, result in right)
        return is_computed or figure.start in constants or figure.value in given or any(s.has(figure) for s in cited)

    return [figure for figure in stated if not is_sound(figure)]
