"""Reading the ledger, and writing it as CSV."""

import csv
import json
import re
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import TextIO

from perdure.errors import PerdureError
from perdure.protocol.batch import BATCH_LABEL
from perdure.protocol.effects import EffectRecord
from perdure.protocol.options import Filters
from perdure.protocol.text import BEFORE_A_FORMULA, clean, csv_cell
from perdure.protocol.values import Json
from perdure.store.ledger.reading import EffectFilter
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend
from .listing import check_limit, fits, statuses_of, store_filter

_COLUMNS = "run call tool arguments outcome at submitter approver reason agent_version rehearsal".split()
_COLUMNS += ["submitter_verified", "approver_verified"]


async def find_effects(
    backend: Backend, name: str | None, tool: str | None, filters: Filters, limit: int | None, before: str | None
) -> list[EffectRecord]:
    check_limit(limit)
    wanted = EffectFilter(await store_filter(backend, filters), tool and clean(tool), is_oldest_first=name is not None)
    if name is not None:
        await _narrow_to(backend, clean(name), wanted)
    found: list[EffectRecord] = []
    while True:
        page = await in_thread(backend.store.ledger.page, wanted, limit, before)
        found += await _of_fitting_runs(backend, page, wanted)
        if limit is None or len(page) < limit or len(found) >= limit:
            return found[:limit]
        before = page[-1].cursor


def in_month(filters: Filters, month: str | None) -> Filters:
    """The filters, held to a calendar month in UTC."""
    if month is None:
        return filters
    if not (found := re.fullmatch(r"([12][0-9]{3})-(0[1-9]|1[0-2])", month)):
        raise PerdureError("Write a month like 2026-03.")
    if filters.get("since") is not None or filters.get("until") is not None:
        raise PerdureError("Give a month or `since`, not both.")
    year, number = map(int, found.groups())
    until = datetime(year + number // 12, number % 12 + 1, 1, tzinfo=UTC)
    return filters | Filters(since=datetime(year, number, 1, tzinfo=UTC), until=until)


def write_effects(file: TextIO, effects: Iterable[EffectRecord]) -> None:
    def fields(effect: EffectRecord) -> Json:
        arguments = BEFORE_A_FORMULA.sub(r"\\u003b", json.dumps(effect.arguments, ensure_ascii=False))
        return effect.model_dump(mode="json") | {"arguments": arguments}

    write_rows(file, _COLUMNS, map(fields, effects))


def write_rows(file: TextIO, columns: list[str], rows: Iterable[Json]) -> None:
    """As CSV, in which no cell becomes a formula."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    for row in rows:
        writer.writerow(
            json.dumps(row[name]) if isinstance(row[name], bool) else csv_cell(row[name]) for name in columns
        )


async def _narrow_to(backend: Backend, name: str, wanted: EffectFilter) -> None:
    store = backend.store
    if await backend.batch_named(name):
        if wanted.runs.labels.setdefault(BATCH_LABEL, name) != name:
            wanted.uids = []
    else:
        row = await backend.row(name)
        wanted.uids = _with_descendants(row, await in_thread(store.runs.family, row.family))


def _with_descendants(top: RunRow, family: list[RunRow]) -> list[str]:
    """A rehearsal's application counts as one. The family is in the order of its starts."""
    uids = {top.uid}
    for row in family:
        if row.parent in uids or (row.mode == "application" and not top.parent):
            uids.add(row.uid)
    return list(uids)


async def _of_fitting_runs(backend: Backend, page: list[EffectRecord], wanted: EffectFilter) -> list[EffectRecord]:
    """Temporal may know better than the store how an open run stands."""
    if not (wanted.runs.status or wanted.runs.went_wrong):
        return page
    rows = await in_thread(backend.store.runs.open_among, {effect.run for effect in page})
    unfit = {status.id for status in await statuses_of(backend, rows) if not fits(status, wanted.runs)}
    return [effect for effect in page if effect.run not in unfit]
