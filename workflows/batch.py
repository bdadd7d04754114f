"""A run for each row of a file. The rows are in the store, so this history stays short however many there are."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from perdure.protocol.activities import control_queue
from perdure.protocol.batch import BATCH_WORKFLOW, BatchJob

_NO_TIMEOUT = timedelta(days=365)
_HEARTBEAT_TIMEOUT = timedelta(seconds=5)
_RETRY = RetryPolicy(initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=10))


@workflow.defn(name=BATCH_WORKFLOW)
class BatchWorkflow:
    """It ends when no row is left to start. The runs are not its children, and may wait for as long as they like."""

    def __init__(self) -> None:
        self._has_changed = False

    @workflow.run
    async def run(self, job: BatchJob) -> None:
        self._has_changed = False
        has_more = await workflow.execute_activity(
            "start_rows",
            job,
            result_type=bool,
            summary="start the rows, each in its turn",
            task_queue=control_queue(workflow.info().task_queue),
            start_to_close_timeout=_NO_TIMEOUT,
            heartbeat_timeout=_HEARTBEAT_TIMEOUT,
            retry_policy=_RETRY,
        )
        if has_more or self._has_changed:
            workflow.continue_as_new(job)

    @workflow.signal(description="Sent by Perdure's commands when they have changed the batch in the store.")
    def changed(self) -> None:
        self._has_changed = True
