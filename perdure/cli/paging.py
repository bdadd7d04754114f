"""Showing a page of the ledger or of the audit."""

import shlex
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, TextIO, TypeVar

import typer

from .output import emit_json, tell

if TYPE_CHECKING:
    from perdure.protocol.effects import EffectRecord
    from perdure.store.audit import AuditRecord

Row = TypeVar("Row", "EffectRecord", "AuditRecord")
_PAGE_ROWS = 50

Limit = Annotated[int | None, typer.Option(min=1, help="How many at most. Default: 50, or all as CSV or JSON.")]
Before = Annotated[str | None, typer.Option(metavar="CURSOR", help="The page after the one that ended here.")]
NoLimit = Annotated[bool, typer.Option("--all", help="No limit.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Print CSV.")]


@dataclass
class Page:
    limit: int | None
    every: bool
    as_csv: bool
    as_json: bool

    @property
    def size(self) -> int | None:
        return None if self.every else self.limit or (None if self.as_csv or self.as_json else _PAGE_ROWS)

    @property
    def to_fetch(self) -> int | None:
        """One more row tells whether another page follows."""
        return self.size and self.size + 1

    def show(
        self,
        found: Sequence[Row],
        print_table: Callable[[Sequence[Row]], None],
        write_csv: Callable[[TextIO, Sequence[Row]], None],
        if_empty: str,
    ) -> None:
        rows = found[: self.size]
        if self.as_json:
            emit_json(rows)
        elif self.as_csv:
            write_csv(sys.stdout, rows)
        elif rows:
            print_table(rows)
        else:
            tell(if_empty)
        if len(found) > len(rows):
            sys.stdout.flush()
            tell(f"There are more: --before {shlex.quote(rows[-1].cursor)}, or --all.", "yellow")
