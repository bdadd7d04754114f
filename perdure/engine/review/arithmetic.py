"""Whether a figure in a sentence follows from other figures."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import permutations

from .figures import Figure, total

_MAX_INPUTS = 12
_MAX_UNSHOWN_INPUTS = 4
_MAX_TERMS = 60
_SIGNS = str.maketrans("×÷−–≈", "*/--=")
_EQUATION = re.compile(r"((?:\({0,9}#\)*[-+*/])+\({0,9}#\)*)=#(?![-+*/]\(*#)")
_OPERATORS: dict[type, Callable[[Decimal, Decimal], Decimal]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
}


def equations(sentence: str, stated: list[Figure]) -> Iterator[tuple[list[Figure], Figure, bool]]:
    """Each sum that is written out, as in "3 nights x $120 = $360": its terms, its result, and whether it is right."""
    if not re.search("[=≈]", sentence) or len(stated) > _MAX_TERMS:
        return
    gaps = zip([0, *(each.end for each in stated)], [*(each.start for each in stated), None], strict=True)
    skeleton = "#".join(_signs_in(sentence[start:end]) for start, end in gaps)
    for found in _EQUATION.finditer(skeleton):
        *terms, result = stated[skeleton.count("#", 0, found.start()) : skeleton.count("#", 0, found.end())]
        # A dash or a bracket of the sentence's may stand before the sum.
        starts = [start.start() for start in re.finditer(r"^|(?<=[-(])", found[1])]
        sums = [found[1][start:] for start in starts if found[1].count("#", start) > 1]
        yield terms, result, any(_is_right(each, terms[-each.count("#") :], result) for each in sums)


def constants(terms: list[Figure]) -> list[Figure]:
    """What a right sum needs no source for: the 100 of a percentage, and the count of a mean."""
    is_constant = len(terms) > 2 and terms[-1].value in (100, len(terms) - 1)
    return terms[-1:] if is_constant else []


def _signs_in(gap: str) -> str:
    gap = re.sub(r"\bx\b", "*", gap.replace("**", "").replace("#", "")).translate(_SIGNS)
    return re.sub(r"[^\W\d]+(?:[-/'][^\W\d]+)*|/[^\W\d]+|[\s$€£¥₹`]", "", gap).replace("()", "")


def _is_right(expression: str, terms: list[Figure], result: Figure) -> bool:
    for percent in (1, 100):  # "5% + 3% = 8%", and "200 x 5% = 10".
        values = iter(term.value / percent if term.is_percent else term.value for term in terms)
        with suppress(SyntaxError, ArithmeticError, LookupError):
            value = _evaluate(ast.parse(expression.replace("#", "_"), mode="eval").body, values)
            if result.rounds(value) or (result.is_percent and result.rounds(100 * value)):
                return True
    return False


def _evaluate(node: ast.expr, values: Iterator[Decimal]) -> Decimal:
    if isinstance(node, ast.BinOp):
        return _OPERATORS[type(node.op)](_evaluate(node.left, values), _evaluate(node.right, values))
    return next(values)


def follows_from_shown(figure: Figure, inputs: list[Figure], sentence: str) -> bool:
    """By one operation on two figures that the sentence shows, or as their sum or mean."""
    if figure.is_percent and (change := _from_and_to(inputs, sentence)):
        return any(map(figure.rounds, _changes(*change)))
    alike = [each.value for each in inputs if each.is_percent == figure.is_percent]
    found = [total(alike), total(alike) / len(alike)] if len(alike) > 1 else []
    found += [100 - share for share in alike if figure.is_percent]
    for first, second in permutations(inputs[:_MAX_INPUTS], 2):
        a, b = first.value, second.value
        if first.is_percent == second.is_percent:
            found += [a + b, a - b] if first.is_percent and figure.is_percent else _combined(a, b, figure)
        elif second.is_percent and not figure.is_percent:
            found += [a * b / 100, a + a * b / 100, a - a * b / 100]
    return any(map(figure.rounds, found))


def follows_from_unshown(figure: Figure, values: set[Decimal]) -> bool:
    """From a result with few figures. Their many combinations would explain a short, rounded figure by chance."""
    is_precise = len(figure.shown.as_tuple().digits) > 2
    found = [] if figure.is_percent or len(values) < 2 else [whole := total(values), whole / len(values)]
    few = values if len(values) <= _MAX_UNSHOWN_INPUTS else set()
    found += [each for a, b in permutations(few, 2) for each in _combined(a, b, figure)]
    if figure.value in found or (is_precise and any(map(figure.rounds, found))):
        return True
    amounts = {value for value in few if not (1900 <= value <= 2100 and value == int(value))}  # Years are none.
    pairs = permutations(amounts, 2) if len(amounts) == 2 else []
    return any(figure.rounds(each) for a, b in pairs for each in _combined(a, b, figure))


def _combined(a: Decimal, b: Decimal, figure: Figure) -> list[Decimal]:
    """What two amounts can give that is of the figure's kind."""
    if figure.is_percent:
        return [100 * a / b, *_changes(b, a)] if b else []
    return [a + b, a - b, a * b, *([a / b] if b else [])]


def _changes(before: Decimal, after: Decimal) -> list[Decimal]:
    change = [100 * (after - before) / abs(before)] if before else []
    return [*change, *map(abs, change)]


def _from_and_to(inputs: list[Figure], sentence: str) -> tuple[Decimal, Decimal] | None:
    """The two amounts of "from 40 to 48", whose change is a share of the first."""
    if len(inputs) != 2 or any(each.is_percent for each in inputs):
        return None
    led = {"".join(sentence[: each.start].lower().strip("* ").split()[-1:]): each.value for each in inputs}
    return (led["from"], led["to"]) if led.keys() == {"from", "to"} else None
