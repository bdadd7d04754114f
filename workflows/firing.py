"""One firing of a schedule. It ends as soon as its run has started, so Temporal never drops a firing unseen."""

from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy, SearchAttributeKey
from temporalio.exceptions import WorkflowAlreadyStartedError

from perdure.protocol.activities import control_queue
from perdure.protocol.captions import marked, plain_markdown
from perdure.protocol.firings import FIRING, Fired, FireInput, ScheduleRef
from perdure.protocol.state import WORKFLOW, WORKFLOW_TASK_SECONDS

from . import notification

_DUE_AT = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")
_RETRIES = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=10))


@workflow.defn(name=FIRING)
class FiringWorkflow:
    @workflow.run
    async def run(self, schedule: ScheduleRef) -> str | None:
        """Gives the id of the run that it started."""
        info = workflow.info()
        due = info.typed_search_attributes.get(_DUE_AT)
        fired: Fired = await workflow.execute_activity(
            "fire",
            FireInput(schedule=schedule, at=due or info.workflow_start_time, by_hand=not due),
            result_type=Fired,
            task_queue=control_queue(info.task_queue),
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=WORKFLOW_TASK_SECONDS),
            retry_policy=_RETRIES,
        )
        if fired.run_id:
            summary = marked(f"schedule {schedule.name}", bool(fired.input and fired.input.rehearse))
            with suppress(WorkflowAlreadyStartedError):  # After a reset.
                await workflow.start_child_workflow(
                    WORKFLOW,
                    fired.input,
                    id=fired.run_id,
                    task_timeout=timedelta(seconds=WORKFLOW_TASK_SECONDS),
                    parent_close_policy=workflow.ParentClosePolicy.ABANDON,
                    static_summary=plain_markdown(summary),
                )
        if fired.notice:
            await notification.send(fired.notice)
        return fired.run_id
