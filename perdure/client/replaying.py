"""Choosing the runs to replay."""

from collections.abc import Sequence

from perdure.errors import PerdureError
from perdure.protocol.options import Filters, Selection, check_keywords
from perdure.protocol.text import clean, command_line
from perdure.replay.cases import Case
from perdure.replay.recording import case_of
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend
from .listing import check_limit, find_runs


async def find_cases(
    backend: Backend, ids: Sequence[str], of: str, filters: Selection, limit: int | None
) -> tuple[list[Case], int]:
    """The oldest first, and how many runs were left out since they did not complete. `of` counts only without ids."""
    check_keywords(filters, Selection)
    check_limit(limit)
    named: list[RunRow] = []
    matching = [] if ids else await _matching(backend, Filters(**filters, agent=of))
    for name in map(clean, ids):
        if not (row := await backend.find(name)) and await backend.find_batch(name):
            labels = {**(filters.get("labels") or {}), "batch": name}
            matching += await _matching(backend, {**filters, "agent": None, "labels": labels})
        elif any(filters.values()):
            raise PerdureError("Name runs or give filters, not both. Filters can narrow a batch.")
        else:
            named.append(_checked(row or await backend.row(name)))
    wanted = [
        row for row in matching if row.status.status == (filters.get("status") or "completed") and _has_ended(row)
    ]
    rows = sorted({row.uid: row for row in (*named, *wanted)}.values(), key=lambda row: row.created_at)
    if not rows:
        whose = "" if ids else f" of the agent {of}"
        raise PerdureError(f"There is nothing to replay: no {filters.get('status') or 'completed'} run{whose} matches.")
    cases = await in_thread(lambda: [case_of(backend.store, row) for row in rows[-(limit or 0) :]])
    return cases, len(matching) - len(wanted)


async def _matching(backend: Backend, filters: Filters) -> list[RunRow]:
    """A child is a part of its parent's case."""
    return [row for row, _ in await find_runs(backend, filters) if not row.depth and row.mode != "application"]


def _has_ended(row: RunRow) -> bool:
    return row.status.finished and bool(row.head)


def _checked(row: RunRow) -> RunRow:
    if row.mode == "application":
        raise PerdureError(f"{row.id} asked no model. Replay its rehearsal: {command_line('replay', row.origin)}")
    if not _has_ended(row):
        why = "never started" if row.status.finished else "has not ended"
        raise PerdureError(f"Run {row.id} {why}, so it is no case. See: {command_line('status', row.id)}")
    return row
