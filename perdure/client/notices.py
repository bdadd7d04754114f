"""What has become of a run's latest notice, by Temporal's word."""

from contextlib import suppress

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from perdure.protocol.notices import GIVEN_UP, NOTIFICATION

from .backend import Backend, Unreachable

UNTRIED = "its first attempt has not ended"


async def undelivered(backend: Backend, run_id: str) -> list[str]:
    """A cause for each target that lacks it."""
    with suppress(Unreachable, RPCError):
        run = await backend.describe(run_id)
        children = run.raw_description.pending_children if run else ()
        if not (notices := [child for child in children if child.workflow_type_name == NOTIFICATION]):
            return []
        latest = max(notices, key=lambda child: child.initiated_id).workflow_id
        if not (notice := await backend.describe(latest)):
            return [UNTRIED]
        if notice.status == WorkflowExecutionStatus.COMPLETED:
            outcomes = await (await backend.connection()).client.get_workflow_handle(latest).result()
            return [each.removeprefix(GIVEN_UP) for each in outcomes if each.startswith(GIVEN_UP)]
        return [each.last_failure.message or UNTRIED for each in notice.raw_description.pending_activities] or [UNTRIED]
    return []
