"""Reading the audit, and writing it as CSV."""

from collections.abc import Iterable
from datetime import datetime
from typing import TextIO

from perdure.protocol.text import clean
from perdure.store.audit import AuditRecord
from perdure.threads import in_thread

from .backend import Backend
from .effects import write_rows
from .listing import check_limit, checked_filters

_COLUMNS = "at who verified what run detail verdict reason".split()


async def find_lines(
    backend: Backend, who: str | None, since: float | str | datetime | None, limit: int | None, before: str | None
) -> list[AuditRecord]:
    check_limit(limit)
    earliest = checked_filters({"since": since}).since
    return await in_thread(backend.store.audit.page, backend.scope, who and clean(who), earliest, limit, before)


def write_audit(file: TextIO, lines: Iterable[AuditRecord]) -> None:
    write_rows(file, _COLUMNS, (line.model_dump(mode="json") for line in lines))
