"""What Temporal says of an activity under way. With a codec, it says it in code."""

from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.converter import ActivitySerializationContext, DataConverter

from perdure.protocol.activities import HeartbeatDetails


def context_of(
    temporal: Client, workflow_id: str, workflow_type: str, activity_id: str
) -> ActivitySerializationContext:
    """A codec may choose its key by this."""
    return ActivitySerializationContext(
        namespace=temporal.namespace,
        workflow_id=workflow_id,
        workflow_type=workflow_type,
        activity_id=activity_id,
        activity_type=None,
        activity_task_queue=None,
        is_local=False,
    )


def converter_of(temporal: Client, workflow_id: str, workflow_type: str, activity_id: str) -> DataConverter:
    return temporal.data_converter.with_context(context_of(temporal, workflow_id, workflow_type, activity_id))


async def last_failure(temporal: Client, workflow: WorkflowExecutionDescription, activity: PendingActivityInfo) -> str:
    if not activity.HasField("last_failure"):
        return ""
    converter = converter_of(temporal, workflow.id, workflow.workflow_type, activity.activity_id)
    return str(getattr(await converter.decode_failure(activity.last_failure), "message", ""))


async def heartbeat_details(
    temporal: Client, workflow: WorkflowExecutionDescription, activity: PendingActivityInfo
) -> HeartbeatDetails:
    converter = converter_of(temporal, workflow.id, workflow.workflow_type, activity.activity_id)
    found = await converter.decode(activity.heartbeat_details.payloads)
    return HeartbeatDetails.model_validate(found[0] if found else {})
