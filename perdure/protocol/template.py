"""A template with marked holes, from which batches and triggers make tasks."""

import re
from collections.abc import Callable

from .text import preview
from .values import Value

_MARKS = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


class Holes(Value):
    """The parts of a text that was made from a template, by who stands behind them."""

    words: str
    """The template's own."""
    trusted: list[str] = []
    others: list[str] = []
    """A batch's other cells. One that is a single value is a record."""
    outside: list[str] = []
    """A delivery's other fields. None of them is."""
    authors: list[str] = []
    """Those who wrote a trigger's words."""


class Template:
    """A text in which `{name}` is a hole, and `{{` and `}}` stand for braces. Nothing else has a meaning."""

    def __init__(self, text: str, what: str) -> None:
        """Raises `ValueError`. `what` is what a hole names."""
        self.text, marks = text, list(_MARKS.finditer(text))
        if lone := next((mark for mark in marks if len(mark[0]) == 1), None):
            raise ValueError(
                f'The template has a lone {lone[0]} at "{preview(text[lone.start() :], 30)}". '
                f"Write {{name}} for a {what}, and {{{{ or }}}} for a brace"
            )
        self.holes = [mark[1] for mark in marks if mark[1]]

    def fill(self, value_of: Callable[[str], str]) -> str:
        return _MARKS.sub(lambda mark: value_of(mark[1]) if mark[1] else mark[0][0], self.text)

    @property
    def words(self) -> str:
        return self.fill(lambda _: "{}")
