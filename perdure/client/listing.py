"""Finding runs. The store picks a page, and Temporal is asked only about the open runs on it."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from typing import TypedDict, get_args

from perdure.errors import PerdureError
from perdure.protocol.run_labels import check_labels
from perdure.protocol.status import Finished, RunStatus
from perdure.protocol.text import clean, parse_seconds
from perdure.store.filters import RunFilter
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend
from .status import status_of

STATUSES = ("running", "waiting", *get_args(Finished))
_LOOKS_AT_ONCE = 16


class Filters(TypedDict, total=False):
    status: str | None
    agent: str | None
    labels: Mapping[str, str] | None
    since: float | str | None
    """How long ago a run may have started: seconds, or a text such as "12h"."""
    waiting: bool
    search: str | None
    """A part of the id or the task, in any case."""


async def find_runs(
    backend: Backend,
    filters: Filters,
    limit: int | None = None,
    before: str | None = None,
    otherwise: str | None = None,
) -> list[tuple[RunRow, RunStatus]]:
    """`otherwise` stands in for a status, if the filters name none."""
    wanted, turns = checked_filters(filters), asyncio.Semaphore(_LOOKS_AT_ONCE)
    wanted.status = wanted.status or otherwise
    if wanted.status in ("stopped", "failed"):
        wanted.ended_outside = await backend.ended_outside()

    async def status(row: RunRow) -> RunStatus:
        async with turns:
            return row.status if row.status.finished and not row.unheard else await status_of(backend, row.id)

    found: list[tuple[RunRow, RunStatus]] = []
    last = await backend.row(clean(before)) if before else None
    while True:
        rows = await in_thread(backend.store.runs.page, wanted, limit, last)
        pairs = zip(rows, await asyncio.gather(*map(status, rows)), strict=True)
        found += [pair for pair in pairs if wanted.status in (None, "open", pair[1].status)]
        if limit is None or len(rows) < limit or len(found) >= limit:
            return found[:limit]
        last = rows[-1]


def checked_filters(filters: Filters) -> RunFilter:
    if unknown := filters.keys() - Filters.__annotations__:
        raise TypeError(f"There is no filter {min(unknown)}. The filters are: {', '.join(Filters.__annotations__)}")
    status, agent, since = filters.get("status"), filters.get("agent"), filters.get("since")
    if status not in (None, *STATUSES) or (filters.get("waiting") and status not in (None, "waiting")):
        raise PerdureError(f"A status is one of: {', '.join(STATUSES)}. `waiting` goes with no other.")
    try:
        labels = check_labels(dict(filters.get("labels") or {}))
        earliest = None if since is None else time.time() - parse_seconds(since)
    except ValueError as error:
        raise PerdureError(f"{error}.") from None
    status, search = "waiting" if filters.get("waiting") else status, clean(filters.get("search") or "")
    return RunFilter(status, agent and clean(agent), labels, earliest, search)


def labels_from(pairs: Iterable[str]) -> dict[str, str]:
    """As a command line or a query gives them."""
    labels: dict[str, str] = {}
    for name, equals, value in (pair.partition("=") for pair in pairs):
        if not equals or labels.setdefault(name, value) != value:
            raise PerdureError(f"A label is KEY=VALUE, with one value for each key. Look at {name[:70]!r}.")
    return labels
