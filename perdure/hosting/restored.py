"""A store that is behind Temporal, as after a restore from a backup, has forgotten calls that were made.

Such a run starts again from what the store has, is taken over, and asks before each `once` call from then on.
"""

import uuid

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryReverseRequest
from temporalio.client import Client

from perdure.log import logger
from perdure.protocol.commands import Resume, Signal, TakeOver
from perdure.protocol.state import WORKFLOW
from perdure.protocol.text import sentence
from perdure.store import Store
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .connection import RPC_TIMEOUT, is_open, send_signal, unless_gone
from .pending import converter_of
from .workflow_start import start_workflow

BEHIND = "the store is behind Temporal, as after a restore from a backup, and has forgotten this run's latest steps"
_EVENTS = 50


async def start_again(temporal: Client, store: Store, row: RunRow, signal: Signal | None = None) -> None:
    """`start_workflow`, for a run that Temporal may know more of than the store."""
    if await _is_behind(temporal, store, row):
        await rewind(temporal, store, row, signal)
    else:
        await start_workflow(temporal, store, row, signal)


async def rewind_if_behind(temporal: Client, store: Store, row: RunRow) -> bool:
    """Only for an open workflow. One that has ended is looked at when someone starts it again."""
    if is_stuck := await _is_behind(temporal, store, row) and await is_open(temporal, row.id):
        await rewind(temporal, store, row)
    return is_stuck


async def rewind(temporal: Client, store: Store, row: RunRow, signal: Signal | None = None) -> None:
    """`signal` is a person's own, which has its seal."""
    logger.error(f"Taking a run over, since {BEHIND}.", run=row.id)
    reason = f"{sentence(BEHIND)} Its history in Temporal shows their calls. Check those before you resume it."
    takeover = TakeOver(id=uuid.uuid4().hex, who="Perdure", text=reason)
    await in_thread(store.claims.note_forgotten, row.uid, row.family, row.order)
    await in_thread(store.runs.halt, [row.uid], takeover)
    if not signal:
        signal = Resume(id=uuid.uuid4().hex, who="Perdure")
        await in_thread(store.seals.add_signal, row.uid, signal)
    await start_workflow(temporal, store, row, signal, replaces=True)
    with unless_gone():
        await send_signal(temporal, row.id, takeover)


async def _is_behind(temporal: Client, store: Store, row: RunRow) -> bool:
    """Each job leaves its fencing token in the store before it completes."""
    request = GetWorkflowExecutionHistoryReverseRequest(
        namespace=temporal.namespace, execution=WorkflowExecution(workflow_id=row.id), maximum_page_size=_EVENTS
    )
    with unless_gone():
        page = await temporal.workflow_service.get_workflow_execution_history_reverse(request, timeout=RPC_TIMEOUT)
        events = page.history.events
        completed = {event.activity_task_completed_event_attributes.scheduled_event_id for event in events}
        for event in (event for event in events if event.event_id in completed):
            scheduled = event.activity_task_scheduled_event_attributes
            converter = converter_of(temporal, row.id, WORKFLOW, scheduled.activity_id)
            jobs = await converter.decode(scheduled.input.payloads)
            if jobs and isinstance(jobs[0], dict) and (at := jobs[0].get("at")):
                now = await in_thread(store.runs.find, row.id)
                return bool(now and at["uid"] == now.uid and at["order"] > now.order)
    return False
