"""The activity of a batch: starting each row when a slot is free. All that it knows is in the store."""

import asyncio
import re
import time
from functools import partial

from temporalio import activity
from temporalio.exceptions import ApplicationError

from perdure.engine.runtime import AgentRuntime
from perdure.errors import PerdureError
from perdure.hosting.connection import is_open, send_signal, unless_gone
from perdure.hosting.restored import start_again
from perdure.masking import masked_preview
from perdure.protocol.batch import BatchJob, RowTemplate, column_key
from perdure.protocol.commands import Resume, Signal, Stop
from perdure.protocol.status import RunStatus
from perdure.protocol.text import sentence
from perdure.store.batch_rows import Row
from perdure.store.batches import StoredBatch
from perdure.store.pools import batch_pool
from perdure.store.runs import RunRow, family_of
from perdure.threads import in_thread

_SHIFT_SECONDS = 300
"""How long the activity works before the workflow continues as new."""
_BEAT_SECONDS = 1
_ALIKE_ROWS = 4
_FIRST_PAUSE_SECONDS = 0.05
_MAX_PAUSE_SECONDS = 0.5
_LOOK_SECONDS = 3
"""How often Temporal is asked whether a run that does not move was ended from outside."""


class BatchActivities:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime

    @activity.defn
    async def start_rows(self, job: BatchJob) -> bool:
        """Finds the runs that the first started, by their ids, and goes on. Returns whether there is more to do."""
        if job.store != self._runtime.store.database.id:
            raise ApplicationError("This worker has another store than the batch.")
        work = asyncio.create_task(_Starter(self._runtime, job).work())
        try:
            while not (await asyncio.wait([work], timeout=_BEAT_SECONDS))[0]:
                activity.heartbeat()
            return work.result()
        finally:
            work.cancel()


class _Starter:
    def __init__(self, runtime: AgentRuntime, job: BatchJob) -> None:
        self._runtime, self._store, self._job, self._temporal = runtime, runtime.store, job, activity.client()
        self._ended_outside: set[str] = set()
        self._looked_at = time.time()
        self._began_well = False

    async def work(self) -> bool:
        batches, name = self._store.batches, self._job.name
        deadline, pause = time.monotonic() + _SHIFT_SECONDS, _FIRST_PAUSE_SECONDS
        while time.monotonic() < deadline and not activity.is_worker_shutdown():
            batch, pending, working = await in_thread(self._read)
            if batch and batch.stop:
                for run_id in await in_thread(batches.halt, name):
                    await self._signal(run_id, batch.stop)
            if not batch or not pending:
                return False
            starting = pending[: max(0, batch.parallel - await self._slots_held(working))]
            if any(await asyncio.gather(*(self._start(batch, row) for row in starting))):
                pause = _FIRST_PAUSE_SECONDS
            await asyncio.sleep(pause := min(pause * 1.2, _MAX_PAUSE_SECONDS))
        return True

    def _read(self) -> tuple[StoredBatch | None, list[Row], dict[str, float]]:
        """The batch, the rows that may start next, and the runs that are at work."""
        batches, name = self._store.batches, self._job.name
        if not (batch := batches.find(name)) or batch.uid != self._job.uid:
            return None, [], {}
        # The runs come before the pool, so that what a run spent is counted by the time that its slot is free.
        working, pool = batches.rows.working(name), self._store.pools.get(batch_pool(name))
        is_spent = pool.cap is not None and pool.spent >= pool.cap
        pending = [] if batch.stop or is_spent else batches.rows.pending(name, batch.parallel)
        has_room = pending and len(working) < batch.parallel
        if has_room and (why := self._why_pause(batch, has_total=pool.cap is not None)):
            batch.stop, pending = Stop(id=f"batch-{time.time()}", who="Perdure", text=why), []
            batches.stop(name, batch.stop)
        return batch, pending, working

    def _why_pause(self, batch: StoredBatch, has_total: bool) -> str:
        """A fault that the first rows share is the batch's, and the other rows would only repeat it."""
        try:
            if has_total:
                self._runtime.require_prices()
        except PerdureError as error:
            return str(error)
        first_since = partial(self._store.batches.rows.first_since, batch.name, batch.updated_at, _ALIKE_ROWS)
        if not self._began_well and len(first := first_since()) == _ALIKE_ROWS:
            if all(each.status == "failed" for each in first) and len({_gist(each) for each in first}) == 1:
                return sentence(f"Its first {_ALIKE_ROWS} rows failed alike: {first[0].cause or first[0].detail}")
            self._began_well = any(each.status not in ("running", "failed") for each in first)
        if len(refused := first_since(only_waiting=True)) == _ALIKE_ROWS:
            return sentence(f"{_ALIKE_ROWS} rows got no answer from the model: {refused[0].cause}")
        return ""

    async def _slots_held(self, working: dict[str, float]) -> int:
        if time.time() - self._looked_at > _LOOK_SECONDS:
            still = [run_id for run_id, moved_at in working.items() if moved_at < self._looked_at]
            self._ended_outside = {run_id for run_id in still if not await is_open(self._temporal, run_id)}
            self._looked_at = time.time()
        return len(working.keys() - self._ended_outside)

    async def _start(self, batch: StoredBatch, row: Row) -> bool:
        if row.stage == "due":
            if not (run := await in_thread(self._create, batch, row)).execution:
                await start_again(self._temporal, self._store, run)
        elif not await self._resume(batch, row):
            return False
        await in_thread(self._store.batches.rows.note_started, row)
        return True

    def _create(self, batch: StoredBatch, row: Row) -> RunRow:
        plan, store = batch.plan, self._store
        template, keys = RowTemplate(plan.given.task), list(map(column_key, plan.columns))
        task, holes = template.fill(keys, row.cells), template.holes(keys, row.cells, plan.trusted)
        given = plan.given.model_copy(update={"task": task, "uid": row.uid, "store": store.database.id})
        given.holes = store.objects.transcripts(family_of(row.uid)).put_text(holes.to_json().decode())
        store.objects.copy(batch.uid, family_of(row.uid), [each.ref for each in given.attachments])
        status = RunStatus(id=f"{batch.name}-{row.number}", agent=plan.agent, task=masked_preview(task, 300))
        is_taken = store.batches.find(status.id) and not store.runs.find(status.id)
        if is_taken or (run := store.runs.create(status, plan.queue, given)).uid != row.uid:
            status.id += f"-{row.uid[:8]}"  # A batch or some other run has that name.
            run = store.runs.create(status, plan.queue, given)
        if (latest := store.batches.find(batch.name)) and latest.stop:
            store.runs.halt([row.uid], latest.stop)
        return run

    async def _resume(self, batch: StoredBatch, row: Row) -> bool:
        """Move a run that was cut short towards going on. Returns whether nothing is left to do about it."""
        runs, resume = self._store.runs, Resume(id=f"batch-{batch.updated_at}", who=batch.plan.given.who)
        was_open = await is_open(self._temporal, (await in_thread(runs.get, row.uid)).id)
        run = await in_thread(runs.get, row.uid)
        if was_open and isinstance(run.halt, Stop):  # It has yet to hear of the stop.
            await self._signal(run.id, run.halt)
            return False
        if was_open:
            return not run.status.finished
        if run.halt:
            await in_thread(runs.lift, run.uid, run.halt.id)
        is_cut = run.status.status in ("stopped", "running", "waiting") or run.status.cap == "batch"
        if resume.id in run.heard or not is_cut:
            return True
        await in_thread(self._store.seals.add_signal, run.uid, resume)
        await start_again(self._temporal, self._store, run, resume)
        return False

    async def _signal(self, run_id: str, signal: Signal) -> None:
        with unless_gone():
            await send_signal(self._temporal, run_id, signal)


def _gist(status: RunStatus) -> str:
    """A server's error often holds the id of its request."""
    return re.sub(r"\S*\d\S*", "", status.cause or status.detail)
