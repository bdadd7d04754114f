"""Where a batch and its rows stand. The store is believed, but for runs and workflows that were ended in Temporal."""

import asyncio
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel
from temporalio.client import WorkflowExecutionDescription

from perdure.errors import NotFound
from perdure.protocol.budget import describe
from perdure.protocol.status import NotDone, RunStatus, moment
from perdure.protocol.text import count
from perdure.store.batch_rows import Group, RowOutcome
from perdure.store.batches import BatchPlan, StoredBatch
from perdure.store.pools import batch_pool
from perdure.threads import in_thread

from ..backend import Backend, Unreachable
from ..status import status_of

_STARTING_SECONDS = 15
_STILL_SECONDS = 5
_CLOSING_SECONDS = 60
_MAX_LOOKS = 16
_AGAIN = "To go on, give the `perdure batch` command again"
_FALL_SHORT = "completed with a call that was denied, refused or failed"
_ORDER = "completed failed blocked budget_exhausted stopped waiting running not_run deleted".split()


class Batch(BaseModel):
    """Where a batch stands. It is `running` for as long as a row is, or waits."""

    name: str
    agent: str
    template: str
    status: Literal["running", "completed", "stopped", "budget_exhausted"] = "running"
    """`completed` once each row has ended, well or not."""
    detail: str = ""
    """Why, and what moves it on."""
    cause: str = ""
    """What stopped it."""
    needs_person: bool = False
    """Whether nothing is left but rows that wait for a person."""
    rows: int
    counts: dict[str, int]
    """How many rows have each status: that of a run, `not_run` or `deleted`."""
    unverified: int = 0
    """How many of the completed rows have an answer that is not verified."""
    fall_short: int = 0
    """How many of the completed rows have something `not_done`, such as a payment that was denied."""
    columns: list[str] = []
    guessed_encoding: str | None = None
    """What its file was read as, if that was a guess."""
    labels: dict[str, str] = {}
    rehearsal: bool = False
    """Whether its runs only note their effects."""
    parallel: int = 1
    usd: float = 0
    """What its runs have spent, as far as prices are known."""
    total_usd: float | None = None
    started_at: datetime

    @property
    def finished(self) -> bool:
        """Whether the batch has ended, in any way."""
        return self.status != "running"

    @property
    def exit_code(self) -> int:
        """What `perdure batch` and `perdure wait` exit with."""
        if self.status == "completed":
            return 1 if self.counts.keys() - {"completed", "deleted"} else 7 if self.unverified else 0
        return RunStatus(id=self.name, agent=self.agent, status=self.status).exit_code


class BatchResult(BaseModel):
    """One row of a batch, and what became of it."""

    number: int
    """Its place among the rows, from 1."""
    cells: dict[str, str]
    status: str
    """That of its run, `not_run` or `deleted`."""
    run: str | None = None
    """The id of its run."""
    answer: str | None = None
    output: Any = None
    verified: bool | None = None
    not_done: list[NotDone] = []
    usd: float | None = None
    detail: str = ""
    rehearsal: bool = False


async def batch_status(backend: Backend, stored: StoredBatch) -> Batch:
    store, name, plan = backend.store, stored.name, stored.plan
    is_abandoned = False
    with suppress(Unreachable):  # Temporal first: once the workflow has closed, the store shows all that it started.
        is_abandoned = _is_abandoned(stored, await backend.describe(stored.workflow_id))
    doubtful = await _doubtful_runs(backend, name)
    ended = [status for status in doubtful if status.finished]
    groups = await in_thread(store.batches.rows.groups, name, [status.id for status in ended])
    groups += [Group(status.status, "started", False, status.cap == "batch", False, False, 1) for status in ended]
    pool, counts = await in_thread(store.pools.get, batch_pool(name)), Counter[str]()
    for group in sorted(groups, key=lambda group: _ORDER.index(group.status)):
        counts[group.status] += group.size
    batch = Batch(
        name=name,
        agent=plan.agent,
        template=plan.given.task,
        detail=next((status.detail for status in doubtful if status.delay or status.status == "waiting"), ""),
        rows=counts.total(),
        counts=counts,
        unverified=sum(group.size for group in groups if group.is_unverified),
        fall_short=sum(group.size for group in groups if group.falls_short and not group.is_unverified),
        columns=plan.columns,
        guessed_encoding=plan.guessed_encoding,
        labels=plan.given.labels,
        rehearsal=plan.given.rehearse,
        parallel=stored.parallel,
        usd=round(pool.spent, 9),
        total_usd=pool.cap,
        started_at=moment(stored.created_at),
    )
    _judge(batch, stored, groups, pool.cap is not None and pool.spent >= pool.cap, is_abandoned)
    if batch.finished and await _has_open_workflow(backend, name):
        batch.status, batch.detail = "running", ""
    return batch


def _judge(batch: Batch, stored: StoredBatch, groups: list[Group], is_spent: bool, is_abandoned: bool) -> None:
    pending = sum(group.size for group in groups if group.stage in ("due", "again"))
    is_cut = any(group.is_capped or (group.stage == "cut" and group.status == "stopped") for group in groups)
    open_groups = [group for group in groups if group.status in ("running", "waiting")]
    if pending and not (stored.stop or is_spent or is_abandoned):
        return
    if stored.stop and any(group.stage == "cut" for group in open_groups):
        batch.detail = f"Nothing more will start, and it ends as soon as a worker hears of that. {batch.detail}".strip()
    elif open_groups:
        if all(group.needs_person for group in open_groups):
            batch.needs_person, waiting = True, count(sum(group.size for group in open_groups), "row")
            batch.detail = f"A person is needed for {waiting}. See: perdure list --waiting --label batch={batch.name}"
    elif not (pending or is_cut):
        batch.status, batch.detail = "completed", ""
        if batch.exit_code or batch.fall_short:
            how = {1: "did not complete", 7: "have an answer that is not verified"}.get(batch.exit_code, _FALL_SHORT)
            batch.detail = f"Some rows {how}. See: perdure list --all --label batch={batch.name}"
    elif stop := stored.stop:
        batch.status, batch.cause = "stopped", f"{stop.who or 'A person'} stopped it. {stop.text}".strip()
        batch.detail = f"{batch.cause} {_AGAIN}."
    elif is_spent:
        batch.status = "budget_exhausted"
        batch.cause = f"Its total of {describe('usd', batch.total_usd or 0)} is spent."
        batch.detail = f"{batch.cause} {_AGAIN}, with a higher --total-usd."
    else:
        batch.status, batch.cause = "stopped", "Its workflow is not running in Temporal."
        batch.detail = f"{batch.cause} {_AGAIN}."


def _is_abandoned(stored: StoredBatch, described: WorkflowExecutionDescription | None) -> bool:
    """Whether nothing will start more rows. A command writes to the store first, and may be about to tell Temporal."""
    if described and not described.close_time:
        return False
    how = described.status.name if described and described.status else ""
    if described and described.close_time and how not in ("COMPLETED", "CONTINUED_AS_NEW"):
        return (
            described.close_time.timestamp() > stored.updated_at or time.time() - stored.updated_at > _STARTING_SECONDS
        )
    return how != "CONTINUED_AS_NEW" and time.time() - stored.updated_at > _STARTING_SECONDS


async def _doubtful_runs(backend: Backend, name: str) -> list[RunStatus]:
    """The true status of the runs that the store has as open, and that may not be."""
    rows = backend.store.batches.rows
    working = await in_thread(rows.working, name)
    ids = [run_id for run_id, moved_at in working.items() if time.time() - moved_at > _STILL_SECONDS][:_MAX_LOOKS]
    if await in_thread(rows.has_open, name):
        ids += await in_thread(rows.open_among, name, await backend.ended_outside())
    return await _statuses(backend, dict.fromkeys(ids))


async def _has_open_workflow(backend: Backend, name: str) -> bool:
    """The store has a run as ended just before its workflow closes, and after a `resume` until a worker opens it."""
    latest = await in_thread(backend.store.batches.rows.latest, name, time.time() - _CLOSING_SECONDS, _MAX_LOOKS)
    return not all(status.finished for status in await _statuses(backend, latest))


async def _statuses(backend: Backend, ids: Iterable[str]) -> list[RunStatus]:
    """Without those that have just been deleted."""

    async def look(run_id: str) -> RunStatus | None:
        with suppress(NotFound):
            return await status_of(backend, run_id)
        return None

    return list(filter(None, await asyncio.gather(*map(look, ids))))


async def row_result(backend: Backend, plan: BatchPlan, outcome: RowOutcome) -> BatchResult:
    cells = dict(zip(plan.columns, outcome.row.cells or [""] * len(plan.columns), strict=True))
    if not (run := outcome.run):
        return BatchResult(number=outcome.row.number, cells=cells, status=outcome.status, rehearsal=plan.given.rehearse)
    run = run if run.finished else await status_of(backend, run.id)
    facts = run.model_dump(include={"status", "answer", "output", "verified", "not_done", "detail"})
    facts["rehearsal"] = plan.given.rehearse
    return BatchResult(number=outcome.row.number, cells=cells, run=run.id, usd=run.usage.usd, **facts)
