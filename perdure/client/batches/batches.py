"""Batches: a run for each row of a file."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Unpack

from temporalio.common import WorkflowIDConflictPolicy

from perdure.errors import NotDelivered, NotFound, Refused
from perdure.hosting.connection import RPC_TIMEOUT
from perdure.protocol.batch import BATCH_WORKFLOW, BatchJob
from perdure.protocol.commands import Stop
from perdure.protocol.options import Filters, RunOptions
from perdure.protocol.state import WORKFLOW_TASK_SECONDS
from perdure.protocol.text import clean, command_line, preview
from perdure.store.batches import StoredBatch
from perdure.store.database import StoreUnavailable
from perdure.threads import in_thread

from ..acting import taken
from ..backend import Backend, delivering
from ..delivery import new_signal
from ..queues import queue_for
from .status import Batch, BatchResult, batch_status, row_result

if TYPE_CHECKING:
    from perdure.agent import Agent

_FIRST_PAUSE_SECONDS = 0.1
_MAX_PAUSE_SECONDS = 1
_ROWS_A_SECOND = 10_000
"""A large batch takes longer to count, and is counted less often."""
_PAGE_ROWS = 200


class Batches:
    """A run for each row of a file. The methods that take a name raise `NotFound` if there is no such batch.

    Example:
        await client.batches.start("orders.csv", "Check order {order}", id="march", agent="shop")
        await client.batches.wait("march")
        await client.batches.write("march", "results.csv")
    """

    def __init__(self, backend: Backend) -> None:
        self._backend, self._batches = backend, backend.store.batches

    async def start(
        self,
        file: str | Path,
        template: str,
        *,
        id: str,
        agent: "str | Agent" = "default",
        parallel: int | None = None,
        total_usd: float | None = None,
        encoding: str | None = None,
        trust: Sequence[str] = (),
        **options: Unpack[RunOptions],
    ) -> Batch:
        """Start a batch on the agent's queue. Given again, it repeats nothing, and goes on after a stop or a total.

        Args:
            file: CSV, xlsx or JSON Lines, on this machine. Its rows are copied to the store.
            template: The task, with `{name}` for the row's cell in that column.
            parallel: How many rows work at once: 4, or as before.
            total_usd: What all rows together may spend: no limit, or as before. The other limits are each row's.
            encoding: That of a text file, such as "cp1250". Else it is guessed, unless it is UTF-8 or has a BOM.
            trust: Columns whose cells no stranger wrote, so that an address inside one needs no approval.
        """
        from .starting import enter_batch, read_request

        sender = await self._backend.sender(options.get("who"))
        trust = [trust] if isinstance(trust, str) else trust
        request = await in_thread(
            read_request, id, Path(file), encoding or "", template, agent, options, trust, self._backend.actor
        )
        await self._check_name(id)
        request.plan.own_queue = await queue_for(self._backend, agent, request.plan.given.labels)
        await self._backend.connection()  # If Temporal is out of reach, leave nothing behind.
        stored = await in_thread(enter_batch, self._backend.store, request, parallel, total_usd)
        await self._backend.note(sender, "batch start", id)
        await self._tell_workflow(stored)
        return await self.get(id)

    async def get(self, name: str) -> Batch:
        """Where a batch stands now. This needs no worker."""
        return await batch_status(self._backend, await self._stored(name))

    async def is_batch(self, name: str) -> bool:
        """Whether a name that a person gave stands for a batch. A run with that id comes first."""
        return bool(await self._backend.batch_named(clean(name)))

    async def wait(
        self, name: str, timeout: float | None = None, *, on_progress: Callable[[Batch], None] | None = None
    ) -> Batch:
        """Return when the batch has finished or only needs a person, or else as it stands after `timeout`."""
        batch, pause = await self.get(name), _FIRST_PAUSE_SECONDS
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                while not (batch.finished or batch.needs_person):
                    if on_progress:
                        on_progress(batch)
                    await asyncio.sleep(pause)
                    with suppress(StoreUnavailable):  # The batch sits out an outage, and so does whoever waits for it.
                        batch = await self.get(name)
                    pause = min(pause * 1.5, max(_MAX_PAUSE_SECONDS, batch.rows / _ROWS_A_SECOND))
        return batch

    async def stop(self, name: str, who: str | None = None) -> Batch:
        """Start no more rows, and stop the open ones. Once this returns, none sends a request or starts a call."""
        sender = await self._backend.sender(who)
        if (batch := await self.get(name)).finished:
            raise Refused(f"batch {batch.name} has finished ({batch.status}).")
        await self._backend.connection()
        await in_thread(self._batches.stop, batch.name, new_signal(Stop, sender))
        await self._backend.note(sender, "batch stop", batch.name)
        await self._tell_workflow(await self._stored(name))
        return await self.get(name)

    async def results(self, name: str, *, after: int = 0, limit: int | None = None) -> Sequence[BatchResult]:
        """The rows in order, as they stand now. For the next page, give the last one's `number` as `after`."""
        stored = await self._stored(name)
        outcomes = await in_thread(self._batches.rows.outcomes, stored.name, after, limit)
        return [await row_result(self._backend, stored.plan, outcome) for outcome in outcomes]

    async def write(self, name: str, to: str | Path | BinaryIO) -> None:
        """Write the results to a .csv, .xlsx or .jsonl file, which is replaced in one step, or to a stream as CSV."""
        from .writing import WRITERS, replacing, write_csv

        async def each() -> AsyncIterator[BatchResult]:
            after = 0
            while page := await self.results(name, after=after, limit=_PAGE_ROWS):
                for result in page:
                    yield result
                after = page[-1].number

        plan = (await self._stored(name)).plan
        if not isinstance(to, str | Path):
            return await write_csv(to, plan.columns, each())
        with replacing(Path(to)) as file:
            if (suffix := Path(to).suffix.lower()) == ".csv":
                return await write_csv(file, plan.columns, each(), plan.dialect)
            return await WRITERS[suffix](file, plan.columns, each())

    async def delete(self, name: str, *, dry_run: bool = False, who: str | None = None) -> Sequence[str]:
        """Delete a finished batch with its rows and its runs, which frees its name. Gives the runs' ids."""
        from .deleting import delete_batch

        sender = await self._backend.sender(who)
        if not (await self.get(name)).finished:
            raise NotDelivered(f"Nothing was deleted: batch {name} is open. First: {command_line('stop', name)}")
        return await delete_batch(self._backend, await self._stored(name), sender, dry_run=dry_run)

    async def stoppable(self, **filters: Unpack[Filters]) -> Sequence[Batch]:
        """The open batches whose next rows would match these filters of `Client.stoppable`."""
        if filters.get("waiting") or filters.get("status") not in (None, "running"):
            return []
        agent, labels = filters.get("agent"), filters.get("labels") or {}
        running = [batch for batch in await self.list() if not batch.finished]
        return [batch for batch in running if agent in (None, batch.agent) and labels.items() <= batch.labels.items()]

    async def list(self) -> Sequence[Batch]:
        """All batches, the newest first."""
        seen = filter(self._backend.sees_batch, await in_thread(self._batches.all))
        return [await batch_status(self._backend, stored) for stored in seen]

    async def _check_name(self, name: str) -> None:
        backend = self._backend
        batch, run = await in_thread(self._batches.find, name), await in_thread(backend.store.runs.find, name)
        if (batch and not backend.sees_batch(batch)) or (run and not batch and not backend.sees(run)):
            raise taken(name)

    async def _stored(self, name: str) -> StoredBatch:
        if stored := await self._backend.find_batch(clean(name)):
            return stored
        raise NotFound(f"There is no batch {preview(name)} in {self._backend.store.database.name}.")

    async def _tell_workflow(self, stored: StoredBatch) -> None:
        with delivering(stored.name):
            await (await self._backend.connection()).client.start_workflow(
                BATCH_WORKFLOW,
                BatchJob(name=stored.name, uid=stored.uid, store=self._backend.store.database.id),
                id=stored.workflow_id,
                task_queue=stored.plan.queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=timedelta(seconds=WORKFLOW_TASK_SECONDS),
                start_signal="changed",
                rpc_timeout=RPC_TIMEOUT,
            )
