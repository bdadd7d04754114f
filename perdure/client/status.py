"""How the store's word and Temporal's add up to a run's status."""

import time
from contextlib import suppress

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.service import RPCError

from perdure.hosting import launches, pending
from perdure.hosting.connection import OPEN
from perdure.protocol.commands import Finish, Stop, TakeOver
from perdure.protocol.signals import takeover_by
from perdure.protocol.state import WORKFLOW
from perdure.protocol.status import RunStatus, describe_delay, describe_wait, end_from_outside, moment, take_wait_of
from perdure.protocol.text import command_line
from perdure.protocol.waits import TakenOver
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend, Unreachable

_SCHEDULED = PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
_STARTING_SECONDS = 15
_UNSERVED_SECONDS = 5


async def status_of(backend: Backend, run_id: str) -> RunStatus:
    if backend.scope:  # Or Temporal's word would tell of another's run.
        await backend.row(run_id)
    try:
        # Temporal first: once it says that a run has closed, the store's last word is there to be read.
        described = await backend.describe(run_id)
        if not (row := await backend.find(run_id)):
            return await _unopened(backend, run_id, described)
        if not row.status.finished and not _is_open(described):
            described = await backend.describe(run_id)  # It may have just been started again.
            row = await backend.row(run_id)
    except Unreachable:
        row = await backend.row(run_id)
        return row.status if row.status.finished else await _open_status(backend, row, None)
    if described and await backend.is_foreign(described):
        described = None
    if described and _is_open(described):
        # A reset may have gone back to a wait, whose save is then only replayed.
        reset_at = described.raw_description.workflow_extended_info.last_reset_time.ToMilliseconds() / 1000
        if reset_at > row.updated_at and (status := await backend.query(run_id)):
            return status
        return await _open_status(backend, row, described)
    is_starting = not described and not row.execution and time.time() - row.created_at < _STARTING_SECONDS
    if row.status.finished or is_starting:
        return row.status
    if described and described.status == WorkflowExecutionStatus.COMPLETED and not row.execution:
        cause = "It was stopped before a worker could open it."
        detail = f"{cause} To go on: {command_line('resume', run_id)}"
        return row.status.model_copy(update={"status": "stopped", "detail": detail, "cause": cause})
    return await _ended_outside(backend, row.status, described)


async def status_of_row(backend: Backend, row: RunRow) -> RunStatus:
    """Temporal is not asked about a run that has ended, unless a command is on its way to it."""
    return row.status if row.status.finished and not row.unheard else await status_of(backend, row.id)


async def _open_status(backend: Backend, row: RunRow, described: WorkflowExecutionDescription | None) -> RunStatus:
    status = row.status
    if status.finished:
        status.status, status.detail, status.answer, status.cause = "running", "", None, None
        status.ended_at = status.cap = status.output = status.verified = None
        status.wait_id, status.not_done = "", []
    if isinstance(row.halt, TakeOver) and row.halt.id not in row.heard:
        status.status, status.waiting_for, status.needs_person = "waiting", "takeover", True
        status.deadline, status.takeover = None, takeover_by(row.halt, row.uid)
        status.waiting_since, status.wait_id = status.waiting_since or moment(row.updated_at), status.takeover.wait_id
        status.detail = TakenOver.model_validate(status).detail(" Work that was under way may still finish.")
        return status
    if status.status == "running" and status.children:
        await _show_waiting_child(backend, status)
    if launches.lacks_host(row.queue) and (row.unheard or not status.needs_person):
        status.status, status.waiting_for, status.needs_person = "waiting", "worker", True
        status.waiting_since = status.waiting_since or moment(row.updated_at)
        status.detail, status.wait_id = describe_wait(status), ""
    elif (row.unheard or isinstance(row.halt, Stop | Finish)) and status.status == "waiting":
        status.needs_person = False
        await _add_delay(backend, row, described)
        status.detail = f"A command is on its way to the run. {describe_delay(status)}".strip()
    elif status.waiting_for == "limit" and launches.lacks_host(row.queue):
        status.detail += f"\nThe process that ran it is gone, so it needs: {command_line('resume', row.id)}"
    elif status.status == "running":
        await _add_delay(backend, row, described)
        status.detail = describe_delay(status) or status.detail
    if isinstance(row.halt, Stop | Finish):
        status.detail = (
            f"Nothing more will start, and it ends as soon as a worker hears of that. {status.detail}".strip()
        )
    return status


async def _show_waiting_child(backend: Backend, status: RunStatus) -> None:
    for child_id in status.children:
        if row := await backend.find(child_id):
            child = row.status if row.status.finished else await status_of(backend, child_id)
            if child.delay == "no_worker" and not status.delay:
                status.delay, status.cause = child.delay, child.cause
            if child.waiting_for not in (None, "worker") and not status.needs_person:
                status.status, status.waiting_child = "waiting", child.waiting_child or child_id
                take_wait_of(status, child)
                status.detail = f"Its child {child_id} waits. {child.detail}"


async def _unopened(backend: Backend, run_id: str, described: WorkflowExecutionDescription | None) -> RunStatus:
    """A run that was started from Temporal's own tools has no row until a worker opens it."""
    if described and await backend.is_foreign(described):
        raise backend.foreign(run_id)
    if not described or described.workflow_type != WORKFLOW or described.status == WorkflowExecutionStatus.COMPLETED:
        raise await backend.unknown(run_id)
    status = RunStatus(id=run_id, agent=described.task_queue)
    if not _is_open(described):
        return await _ended_outside(backend, status, described)
    status.detail = f"It is not in {backend.store.database.name}. No worker has opened it yet, or it has another store."
    return status


async def _ended_outside(
    backend: Backend, status: RunStatus, described: WorkflowExecutionDescription | None
) -> RunStatus:
    how = described.status.name.lower().replace("_", " ") if described and described.status else "not known"
    end_from_outside(status, how, described.close_time if described else None)
    if how == "failed":
        try:
            with suppress(RPCError):
                await (await backend.connection()).client.get_workflow_handle(status.id).result()
        except WorkflowFailureError as error:
            status.detail = status.cause = getattr(error.cause, "message", status.detail)
    return status


def _is_open(described: WorkflowExecutionDescription | None) -> bool:
    return described is not None and described.status in OPEN


async def _add_delay(backend: Backend, row: RunRow, described: WorkflowExecutionDescription | None) -> None:
    """Say in the row's status why a run that should be moving is not."""
    status, store = row.status, backend.store
    if not described:
        status.delay = "no_temporal"
        return
    raw, temporal = described.raw_description, (await backend.connection(start=False)).client
    activities = [each for each in raw.pending_activities if each.activity_type.name != "notify"]
    queued = [each.scheduled_time for each in activities if each.state == _SCHEDULED]
    if raw.HasField("pending_workflow_task"):
        queued.append(raw.pending_workflow_task.scheduled_time)
    is_unopened = bool(queued) and not row.execution and not activities
    is_unserved = is_unopened and not await backend.is_served(row.queue)
    is_unserved |= any(time.time() - since.seconds > _UNSERVED_SECONDS for since in queued)
    beats = [await pending.heartbeat_details(temporal, described, a) for a in activities if a.state != _SCHEDULED]
    failures = [await pending.last_failure(temporal, described, each) for each in activities]
    # An opening is first tried inside the workflow's task.
    is_opening = any(each.activity_type.name == "open_run" and each.state != _SCHEDULED for each in activities)
    is_opening |= not row.execution and raw.pending_workflow_task.HasField("started_time")
    if raw.pending_workflow_task.attempt > 2:
        status.delay = "broken"
    elif is_opening and await in_thread(store.folders.has, row.family):
        status.delay = "preparing"
    elif any(each.state == _SCHEDULED for each in activities) and await in_thread(store.workers.is_busy, row.queue):
        status.delay, status.cause = "busy_worker", row.queue
    elif is_unserved and not launches.Launch.of(row.queue):
        project = (await in_thread(store.projects.all)).get(row.queue)
        status.delay, status.cause = "no_worker", project.title if project else row.queue
    elif outage := next((each.outage for each in beats if each.outage), None):
        status.delay, status.cause = "store_outage", outage
    elif failure := next(filter(None, failures), None):
        status.delay, status.cause = "retry", failure
    elif not activities and (turn := await in_thread(store.rates.next_turn, row.uid)):
        status.delay, status.cause, status.until = "rate_limit", turn[0], moment(turn[1])
