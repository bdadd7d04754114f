"""What has become of a run's notices, by Temporal's word."""

from contextlib import suppress

from temporalio.api.workflow.v1 import PendingChildExecutionInfo
from temporalio.client import WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError

from perdure.hosting.pending import last_failure
from perdure.protocol.notices import NOTIFICATION, Receipt

from .backend import Backend, Unreachable

UNTRIED = "its first attempt has not ended"


def open_notices(run: WorkflowExecutionDescription) -> list[PendingChildExecutionInfo]:
    """For a run that has closed, those that were open then."""
    return [child for child in run.raw_description.pending_children if child.workflow_type_name == NOTIFICATION]


async def undelivered(backend: Backend, run_id: str) -> list[str]:
    """A cause for each target that lacks the latest."""
    with suppress(Unreachable, RPCError):
        run = await backend.describe(run_id)
        if not (notices := run and open_notices(run)):
            return []
        latest = max(notices, key=lambda child: child.initiated_id).workflow_id
        if not (notice := await backend.describe(latest)):
            return [UNTRIED]
        temporal = (await backend.connection()).client
        if notice.status == WorkflowExecutionStatus.COMPLETED:
            handle = temporal.get_workflow_handle(latest, result_type=list[Receipt])
            return [each.cause for each in await handle.result() if each.outcome == "given_up"]
        tries = notice.raw_description.pending_activities
        return [await last_failure(temporal, notice, each) or UNTRIED for each in tries] or [UNTRIED]
    return []
