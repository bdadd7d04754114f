"""The client's two sources of truth: the store and Temporal."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from temporalio.client import WorkflowExecutionDescription, WorkflowFailureError, WorkflowQueryFailedError
from temporalio.service import RPCError, RPCStatusCode

from perdure.errors import Forbidden, NotFound, PerdureError, Refused, Unavailable
from perdure.hosting import launches
from perdure.hosting.connection import Connection, connect, send_signal
from perdure.hosting.restored import rewind_if_behind, start_again
from perdure.hosting.workflow_start import is_of_another_store, start_workflow
from perdure.protocol.activities import top_queue
from perdure.protocol.commands import Signal
from perdure.protocol.people import Sender
from perdure.protocol.state import WORKFLOW
from perdure.protocol.status import RunStatus
from perdure.protocol.text import clean, command_line, preview
from perdure.store import Store
from perdure.store.audit import Act
from perdure.store.batches import StoredBatch
from perdure.store.filters import HOSTED_PREFIX, Scope
from perdure.store.runs import RunRow
from perdure.store.tokens import Person
from perdure.threads import in_thread

from .acting import Actor
from .watching import Watcher

_LOOK_TIMEOUT = timedelta(seconds=2)
MAX_STARTS = 16
"""At once. More would queue inside Temporal, and time out there."""
MAX_LONG_POLLS = 100
"""At once. Temporal limits them for a whole namespace, and the other waiters see an ending in the store."""


class Unreachable(Exception):
    """Temporal cannot be asked now, so the store's word stands."""


@dataclass
class _Line:
    """To Temporal. All the people that one backend acts for share it."""

    connection: Connection | None = None


class Backend:
    """It finds only the runs and batches that its actor may see. To them, the others do not exist."""

    def __init__(self, store: Store) -> None:
        self.store, self.watcher = store, Watcher(store)
        self.actor, self._line = Actor(), _Line()
        self._starts = asyncio.Semaphore(MAX_STARTS)
        self._long_polls = asyncio.Semaphore(MAX_LONG_POLLS)

    def acting_for(self, person: Person | None) -> Self:
        (theirs := copy(self)).actor = Actor(person)
        return theirs

    @property
    def scope(self) -> Scope:
        return self.actor.scope

    async def sender(self, who: str | None = None) -> Sender:
        """Who goes on the record for a change. Raises `Forbidden` if they may make none."""
        await self.check_token()
        return self.actor.sender(who)

    async def check_token(self) -> None:
        """A client may live long, and its token may have been revoked since."""
        if (person := self.actor.person) and person not in await in_thread(self.store.tokens.people):
            raise Forbidden(f"The token of {person.name} has been revoked.")

    async def note(self, sender: Sender, what: str, detail: str) -> None:
        """Enter in the audit what they have done to something other than a run."""
        await in_thread(self.store.audit.enter, Act(sender, what, clean(detail)))

    async def connection(self, *, start: bool = True) -> Connection:
        known = self._line.connection
        server = known.embedded.known() if known and known.embedded else None
        if not known or (server and (server.address != known.address or (start and not server.process()))):
            await (known := await connect(start=start)).check_codec(self.store.database)
            self._line.connection = known
        return known

    def sees(self, row: RunRow) -> bool:
        return self.scope.has(row.lead, row.status.labels)

    def sees_batch(self, batch: StoredBatch) -> bool:
        return self.scope.has(batch.plan.agent, batch.plan.given.labels)

    async def find(self, run_id: str) -> RunRow | None:
        row = await in_thread(self.store.runs.find, run_id)
        return row if row and self.sees(row) else None

    async def find_batch(self, name: str) -> StoredBatch | None:
        batch = await in_thread(self.store.batches.find, name)
        return batch if batch and self.sees_batch(batch) else None

    async def batch_named(self, name: str) -> StoredBatch | None:
        """For a name that may be a run's or a batch's. A run comes first."""
        return None if await self.find(name) else await self.find_batch(name)

    async def row(self, run_id: str) -> RunRow:
        if row := await self.find(run_id):
            return row
        raise await self.unknown(run_id)

    async def unknown(self, run_id: str) -> NotFound:
        if await self.find_batch(run_id):
            return NotFound(
                f"{run_id} is a batch. Name one of its runs: perdure list --label batch={run_id}\n"
                "To go on with the batch, give its `perdure batch` command again."
            )
        return NotFound(f"There is no run {preview(run_id)} in {self.store.database.name}. See: perdure list")

    async def is_served(self, queue: str) -> bool:
        """Whether some process is there to work on this queue. A worker that has died counts for 15 seconds more."""
        if (top := top_queue(queue)).startswith(HOSTED_PREFIX):
            return not launches.lacks_host(top)
        return top in await in_thread(self.store.workers.served)

    async def is_foreign(self, described: WorkflowExecutionDescription) -> bool:
        """Whether the workflow was submitted with another store."""
        return await is_of_another_store(described, self.store)

    def foreign(self, run_id: str) -> PerdureError:
        return PerdureError(
            f"In Temporal, run {run_id} belongs to another store than {self.store.database.name}. "
            "Set PERDURE_STORE or PERDURE_HOME to the one that it was submitted with."
        )

    async def check_temporal(self, open_rows: Sequence[RunRow]) -> None:
        """To the wrong Temporal, a run that waits looks like one that was terminated and then forgotten."""
        for row in open_rows:
            with suppress(Unreachable):
                is_known = await self.describe(row.id)
                if not is_known and not (row.cluster and row.cluster == await (await self.connection()).cluster()):
                    raise self.elsewhere(row.id)

    async def ended_outside(self) -> list[str]:
        """The latest runs that were terminated, timed out or failed, of which the store may not have heard."""
        endings = " OR ".join(
            f"ExecutionStatus = '{each}'" for each in ("Terminated", "TimedOut", "Canceled", "Failed")
        )
        with suppress(PerdureError, RPCError):
            client = (await self.connection(start=False)).client
            listed = client.list_workflows(
                f"WorkflowType = '{WORKFLOW}' AND ({endings})", limit=200, rpc_timeout=_LOOK_TIMEOUT
            )
            return [each.id async for each in listed]
        return []

    def elsewhere(self, run_id: str) -> PerdureError:
        return PerdureError(
            f"Nothing was changed: the store has run {run_id} as open, and this Temporal does not know it. Check that "
            f"TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE are those of its workers. If the run's Temporal is gone for "
            f"good, go on here with: {command_line('resume', run_id)}"
        )

    async def start(self, row: RunRow, signal: Signal | None = None) -> None:
        """Start the run's workflow unless it is open. A run that has been opened before goes on from the store."""
        with suppress(Unreachable):
            described = await self.describe(row.id) if signal else None
            if described and not described.close_time and await self.is_foreign(described):
                raise self.foreign(row.id)
        async with nullcontext() if signal else self._starts:  # A person's command does not queue behind new runs.
            with delivering(row.id):
                start = start_again if signal else start_workflow
                await start((await self.connection()).client, self.store, row, signal)

    async def rewind_if_behind(self, row: RunRow) -> bool:
        with suppress(PerdureError, RPCError):
            return await rewind_if_behind((await self.connection(start=False)).client, self.store, row)
        return False

    async def signal(self, run_id: str, signal: Signal) -> None:
        with delivering(run_id):
            await send_signal((await self.connection()).client, run_id, signal)

    async def describe(self, run_id: str) -> WorkflowExecutionDescription | None:
        try:
            client = (await self.connection(start=False)).client
            async with asyncio.timeout(_LOOK_TIMEOUT.total_seconds()):
                return await client.get_workflow_handle(run_id).describe(rpc_timeout=_LOOK_TIMEOUT)
        except (PerdureError, TimeoutError, RPCError) as error:
            if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                return None
            raise Unreachable(str(error)) from None

    async def query(self, run_id: str) -> RunStatus | None:
        """The workflow's own word, if a worker is there to give it."""
        with suppress(PerdureError, RPCError, TimeoutError, WorkflowQueryFailedError):
            handle = (await self.connection(start=False)).client.get_workflow_handle(run_id)
            async with asyncio.timeout(_LOOK_TIMEOUT.total_seconds()):
                status: RunStatus = await handle.query("status", result_type=RunStatus)
                return status
        return None

    async def closed(self, run_id: str) -> None:
        """Return when the run's workflow has closed. If Temporal cannot say, this never returns."""
        try:
            async with self._long_polls:
                await (await self.connection(start=False)).client.get_workflow_handle(run_id).result()
        except WorkflowFailureError:
            pass
        except (PerdureError, RPCError):
            await asyncio.Event().wait()


@contextmanager
def delivering(run_id: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
            raise Refused(f"run {run_id} has finished.") from None
        raise Unavailable(f"Temporal did not take the command for {run_id}: {error.message}. Try again.") from None
