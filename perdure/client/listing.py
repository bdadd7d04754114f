"""Finding runs. The store picks a page, and Temporal is asked only about the open runs on it."""

import asyncio
import time
from collections.abc import Iterable
from datetime import datetime
from typing import get_args

from perdure.errors import PerdureError
from perdure.protocol.options import Filters, check_keywords
from perdure.protocol.run_labels import check_labels
from perdure.protocol.status import Finished, RunStatus
from perdure.protocol.text import clean, parse_seconds
from perdure.protocol.values import checking
from perdure.store.filters import RunFilter
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend
from .status import status_of_row

STATUSES = ("running", "waiting", *get_args(Finished))
_LOOKS_AT_ONCE = 16
_MAX_SEARCH_CHARS = 300


async def find_runs(
    backend: Backend,
    filters: Filters,
    limit: int | None = None,
    before: str | None = None,
    otherwise: str | None = None,
) -> list[tuple[RunRow, RunStatus]]:
    """`otherwise` stands in for a status, if the filters name none."""
    wanted = await store_filter(backend, filters)
    wanted.status = wanted.status or otherwise
    found: list[tuple[RunRow, RunStatus]] = []
    last = await backend.row(clean(before)) if before else None
    while True:
        rows = await in_thread(backend.store.runs.page, wanted, limit, last)
        pairs = zip(rows, await statuses_of(backend, rows), strict=True)
        found += [(row, status) for row, status in pairs if fits(status, wanted)]
        if limit is None or len(rows) < limit or len(found) >= limit:
            return found[:limit]
        last = rows[-1]


async def statuses_of(backend: Backend, rows: Iterable[RunRow]) -> list[RunStatus]:
    room = asyncio.Semaphore(_LOOKS_AT_ONCE)

    async def status(row: RunRow) -> RunStatus:
        async with room:
            return await status_of_row(backend, row)

    return await asyncio.gather(*map(status, rows))


def fits(status: RunStatus, wanted: RunFilter) -> bool:
    return wanted.status in (None, "open", status.status) and (status.went_wrong or not wanted.went_wrong)


async def store_filter(backend: Backend, filters: Filters) -> RunFilter:
    (wanted := checked_filters(filters)).scope = backend.scope
    wanted.labels = backend.scope.fixed_labels | wanted.labels  # So that their index gives the order.
    if wanted.status in ("stopped", "failed") or wanted.went_wrong:
        wanted.ended_outside = await backend.ended_outside()
    return wanted


def check_limit(limit: int | None) -> None:
    if limit is not None and limit < 1:
        raise PerdureError("The limit must be at least 1, or None for all.")


def checked_filters(filters: Filters) -> RunFilter:
    check_keywords(filters, Filters)
    status, agent = filters.get("status"), filters.get("agent")
    if status not in (None, *STATUSES) or (filters.get("waiting") and status not in (None, "waiting")):
        raise PerdureError(f"A status is one of: {', '.join(STATUSES)}. `waiting` goes with no other.")
    with checking():
        labels = check_labels(dict(filters.get("labels") or {}))
        since, until = _moment(filters.get("since")), _moment(filters.get("until"))
    status, search = "waiting" if filters.get("waiting") else status, clean(filters.get("search") or "")
    if len(search) > _MAX_SEARCH_CHARS:
        raise PerdureError(f"A search has at most {_MAX_SEARCH_CHARS} characters.")
    went_wrong = filters.get("went_wrong", False)
    return RunFilter(status, agent and clean(agent), labels, since, search, until=until, went_wrong=went_wrong)


def _moment(given: float | str | datetime | None) -> float | None:
    if isinstance(given, datetime):
        return given.timestamp()
    return None if given is None else time.time() - float(parse_seconds(given))
