"""What a batch's workflow is given, and the template that makes a task of a row."""

import re
import unicodedata
from collections.abc import Container, Sequence

from .text import preview
from .values import Value

BATCH_WORKFLOW = "PerdureBatch"
BATCH_LABEL = "batch"
_MARKS = re.compile(r"\{\{|\}\}|\{([^{}]+)\}|[{}]")


class BatchJob(Value):
    """Only says where the batch is. Its rows stay in the store."""

    name: str
    uid: str
    store: str


class CsvDialect(Value):
    """How a batch's file was written, and so how its results are."""

    delimiter: str = ","
    encoding: str = "utf-8"
    has_mark: bool = False
    """Whether it starts with a BOM."""


class Holes(Value):
    """The parts of a task that was made from a template, by who stands behind them."""

    words: str
    """The template's own."""
    trusted: list[str] = []
    others: list[str] = []


def column_key(name: str) -> str:
    """Columns match whatever their case, their spacing and the way that their accents are stored."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


class Template:
    """A text in which `{name}` stands for a cell, and `{{` and `}}` for braces. Nothing else has a meaning."""

    def __init__(self, text: str) -> None:
        """Raises `ValueError`."""
        self.text, marks = text, list(_MARKS.finditer(text))
        if lone := next((mark for mark in marks if len(mark[0]) == 1), None):
            raise ValueError(
                f'The template has a lone {lone[0]} at "{preview(text[lone.start() :], 30)}". '
                "Write {name} for a column, and {{ or }} for a brace"
            )
        self.names = {column_key(mark[1]): mark[1] for mark in marks if mark[1]}
        """Each name as it is written, by its key."""
        if not self.names:
            raise ValueError('The template names no column. Write it like "Check order {order}"')

    def fill(self, keys: Sequence[str], cells: Sequence[str]) -> str:
        """`keys` are those of the columns. Accents that were stored apart from their letters are joined to them."""
        row = dict(zip(keys, cells, strict=True))
        task = _MARKS.sub(lambda mark: row[column_key(mark[1])] if mark[1] else mark[0][0], self.text)
        return unicodedata.normalize("NFC", task)

    def holes(self, keys: Sequence[str], cells: Sequence[str], trusted: Container[str]) -> Holes:
        """`trusted` has the keys of the columns that the owner vouches for."""
        holes = Holes(
            words=unicodedata.normalize("NFC", _MARKS.sub(lambda mark: "{}" if mark[1] else mark[0][0], self.text))
        )
        for key, cell in zip(keys, cells, strict=True):
            if key in self.names:
                (holes.trusted if key in trusted else holes.others).append(unicodedata.normalize("NFC", cell))
        return holes
