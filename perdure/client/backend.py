"""The client's two sources of truth, the store and Temporal, and how they add up to a run's status."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from perdure.errors import NotDelivered, PerdureError
from perdure.hosting import launches
from perdure.hosting.connection import RPC_TIMEOUT, Connection, connect
from perdure.protocol.labels import command, plain_markdown
from perdure.protocol.signals import Signal
from perdure.protocol.state import WORKFLOW, WORKFLOW_TASK_SECONDS
from perdure.protocol.status import RunStatus
from perdure.protocol.text import preview
from perdure.store import Store
from perdure.store.runs import RunRow

_LOOK_TIMEOUT = timedelta(seconds=2)
_STARTING_SECONDS = 15
_UNSERVED_SECONDS = 5
_HOSTED_DETAILS = (
    "This run began with `perdure run`. While that process is gone, signals sent from here are only queued. "
    "`perdure resume` with this run's id hosts it again."
)


class Unreachable(Exception):
    """Temporal cannot be asked now, so the store's word stands."""


class Backend:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._connection: Connection | None = None

    async def connection(self, *, start: bool = True) -> Connection:
        known = self._connection
        server = known.embedded.known() if known and known.embedded else None
        if not known or (server and (server.address != known.address or (start and not server.process()))):
            self._connection = known = await connect(start=start)
        return known

    async def row(self, run_id: str) -> RunRow:
        if row := await asyncio.to_thread(self.store.runs.find, run_id):
            return row
        raise self.unknown(run_id)

    def unknown(self, run_id: str) -> PerdureError:
        return PerdureError(f"There is no run {preview(run_id)} in {self.store.database.name}. See: perdure list")

    async def start(self, row: RunRow, signal: Signal | None = None) -> None:
        """Start the run's workflow unless it is open. A run that has been opened before goes on from the store."""
        given = await asyncio.to_thread(self.store.runs.input_of, row.uid)
        with _delivering(row.id):
            await (await self.connection()).client.start_workflow(
                WORKFLOW,
                given,
                id=row.id,
                task_queue=row.queue,
                id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
                task_timeout=timedelta(seconds=WORKFLOW_TASK_SECONDS),
                static_summary=plain_markdown(preview(row.status.task, 100)),
                static_details=_HOSTED_DETAILS if launches.Launch.of(row.queue) else None,
                start_signal=signal.kind if signal else None,
                start_signal_args=[signal] if signal else [],
                rpc_timeout=RPC_TIMEOUT,
            )

    async def signal(self, run_id: str, signal: Signal) -> None:
        with _delivering(run_id):
            handle = (await self.connection()).client.get_workflow_handle(run_id)
            await handle.signal(signal.kind, signal, rpc_timeout=RPC_TIMEOUT)

    async def describe(self, run_id: str) -> WorkflowExecutionDescription | None:
        try:
            client = (await self.connection(start=False)).client
            async with asyncio.timeout(_LOOK_TIMEOUT.total_seconds()):
                return await client.get_workflow_handle(run_id).describe(rpc_timeout=_LOOK_TIMEOUT)
        except (PerdureError, TimeoutError, RPCError) as error:
            if isinstance(error, RPCError) and error.status == RPCStatusCode.NOT_FOUND:
                return None
            raise Unreachable(str(error)) from None

    async def closed(self, run_id: str) -> None:
        """Return when the run's workflow has closed. If Temporal cannot say, this never returns."""
        try:
            await (await self.connection(start=False)).client.get_workflow_handle(run_id).result()
        except WorkflowFailureError:
            pass
        except (PerdureError, RPCError):
            await asyncio.Event().wait()

    async def status(self, run_id: str) -> RunStatus:
        try:
            # Temporal first: once it says that a run has closed, the store's last word is there to be read.
            described = await self.describe(run_id)
            if not (row := await asyncio.to_thread(self.store.runs.find, run_id)):
                return await self._unopened(run_id, described)
            if not row.status.finished and not _is_open(described):
                described = await self.describe(run_id)  # It may have just been started again.
                row = await self.row(run_id)
        except Unreachable:
            row = await self.row(run_id)
            return row.status if row.status.finished else await self._open_status(row, None)
        if _is_open(described):
            return await self._open_status(row, described)
        is_starting = not described and not row.execution and time.time() - row.created_at < _STARTING_SECONDS
        if row.status.finished or is_starting:
            return row.status
        return await self._ended_outside(row.status, described)

    async def _open_status(self, row: RunRow, described: WorkflowExecutionDescription | None) -> RunStatus:
        status, resume = row.status, command("resume", row.id)
        if status.finished:
            status.status, status.detail, status.answer = "running", "", None
        if row.halt and row.halt.kind == "takeover" and row.halt.id not in row.heard:
            status.status, status.waiting_for, status.needs_person = "waiting", "takeover", True
            status.detail = (
                f"A person has taken over. Work that was under way may still finish. To hand it back: {resume}"
            )
            return status
        if status.status == "running" and status.children:
            await self._show_waiting_child(status)
        if launches.lacks_host(row.queue) and (row.unheard or not status.needs_person):
            status.status, status.waiting_for, status.needs_person = "waiting", "worker", True
            status.detail = f"The process that ran it is gone. To go on: {resume}"
        elif row.unheard and status.status == "waiting":
            status.needs_person = False
            status.detail = f"A command is on its way to the run. {_trouble(row, described)}".strip()
        elif status.status == "running":
            status.detail = _trouble(row, described) or status.detail
        if row.halt and row.halt.kind != "takeover":
            status.detail = (
                f"Nothing more will start, and it ends as soon as a worker hears of that. {status.detail}".strip()
            )
        return status

    async def _show_waiting_child(self, status: RunStatus) -> None:
        for child_id in status.children:
            if row := await asyncio.to_thread(self.store.runs.find, child_id):
                child = row.status if row.status.finished else await self.status(child_id)
                if child.waiting_for not in (None, "worker") and not status.needs_person:
                    status.status, status.waiting_for, status.pending = "waiting", child.waiting_for, child.pending
                    status.needs_person, status.waiting_child = child.needs_person, child.waiting_child or child_id
                    status.detail = f"Its child {child_id} waits. {child.detail}"

    async def _unopened(self, run_id: str, described: WorkflowExecutionDescription | None) -> RunStatus:
        """A run that was started from Temporal's own tools has no row until a worker opens it."""
        if (
            not described
            or described.workflow_type != WORKFLOW
            or described.status == WorkflowExecutionStatus.COMPLETED
        ):
            raise self.unknown(run_id)
        status = RunStatus(id=run_id, agent=described.task_queue)
        if not _is_open(described):
            return await self._ended_outside(status, described)
        status.detail = (
            f"It is not in {self.store.database.name}. No worker has opened it yet, or it has another store."
        )
        return status

    async def _ended_outside(self, status: RunStatus, described: WorkflowExecutionDescription | None) -> RunStatus:
        how = described.status.name.lower().replace("_", " ") if described and described.status else "not known"
        status.waiting_for, status.needs_person, status.pending, status.children = None, False, [], []
        status.status = "stopped" if how in ("terminated", "canceled") else "failed"
        status.detail = f"In Temporal this run is {how}. To go on from its last step: {command('resume', status.id)}"
        if how == "failed":
            try:
                with suppress(RPCError):
                    await (await self.connection()).client.get_workflow_handle(status.id).result()
            except WorkflowFailureError as error:
                status.detail = getattr(error.cause, "message", status.detail)
        return status


def _is_open(described: WorkflowExecutionDescription | None) -> bool:
    going = (WorkflowExecutionStatus.RUNNING, WorkflowExecutionStatus.CONTINUED_AS_NEW)
    return described is not None and described.status in going


def _trouble(row: RunRow, described: WorkflowExecutionDescription | None) -> str:
    """Why a run that should be moving is not."""
    if not described:
        return "Temporal cannot be reached, so this is the store's last word. See: perdure doctor"
    raw = described.raw_description
    activities = [each for each in raw.pending_activities if each.activity_type.name != "notify"]
    queued = [
        each.scheduled_time
        for each in activities
        if each.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
    ]
    if raw.HasField("pending_workflow_task"):
        if raw.pending_workflow_task.attempt > 2:
            return "Its workflow task keeps failing. See the worker's log, and docs/upgrades.md."
        queued.append(raw.pending_workflow_task.scheduled_time)
    is_unopened = bool(queued) and not row.execution and not activities
    is_unserved = is_unopened or any(time.time() - since.seconds > _UNSERVED_SECONDS for since in queued)
    if is_unserved and not launches.Launch.of(row.queue):
        return f'No worker has taken it from the queue "{row.queue}". If none is running: perdure worker'
    failures = [each.last_failure.message for each in activities if each.last_failure.message]
    return f"Retrying after: {failures[0]}" if failures else ""


@contextmanager
def _delivering(run_id: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND and "namespace" not in error.message.lower():
            raise NotDelivered(f"Not delivered: run {run_id} has finished.") from None
        raise PerdureError(f"Temporal did not take the command for {run_id}: {error.message}. Try again.") from None
