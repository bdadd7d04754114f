"""What a batch's workflow is given, and the template that makes a task of a row."""

import unicodedata
from collections.abc import Container, Sequence

from .template import Holes, Template
from .values import Value

BATCH_WORKFLOW = "PerdureBatch"
BATCH_LABEL = "batch"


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


def column_key(name: str) -> str:
    """Columns match whatever their case, their spacing and the way that their accents are stored."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


class RowTemplate:
    """A template whose holes name columns."""

    def __init__(self, text: str) -> None:
        """Raises `ValueError`."""
        self._template = Template(text, "column")
        self.names = {column_key(hole): hole for hole in self._template.holes}
        """Each name as it is written, by its key."""
        if not self.names:
            raise ValueError('The template names no column. Write it like "Check order {order}"')

    def fill(self, keys: Sequence[str], cells: Sequence[str]) -> str:
        """`keys` are those of the columns. Accents that were stored apart from their letters are joined to them."""
        row = dict(zip(keys, cells, strict=True))
        return unicodedata.normalize("NFC", self._template.fill(lambda hole: row[column_key(hole)]))

    def holes(self, keys: Sequence[str], cells: Sequence[str], trusted: Container[str]) -> Holes:
        """`trusted` has the keys of the columns that the owner vouches for."""
        holes = Holes(words=unicodedata.normalize("NFC", self._template.words))
        for key, cell in zip(keys, cells, strict=True):
            if key in self.names:
                (holes.trusted if key in trusted else holes.others).append(unicodedata.normalize("NFC", cell))
        return holes
