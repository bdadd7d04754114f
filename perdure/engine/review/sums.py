"""Checking the sums that an answer writes out."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal

from .figures import Figure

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
