"""Delivering one notice, apart from the run that it is about, which may end long before."""

import asyncio
from contextlib import suppress
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from perdure.protocol.activities import control_queue
from perdure.protocol.captions import marked, plain_markdown
from perdure.protocol.notices import NOTICE_LIFETIME, NOTIFICATION, Addressee, DeliverInput, Notice, Receipt, notice_of
from perdure.protocol.state import WORKFLOW_TASK_SECONDS
from perdure.protocol.status import RunStatus

_ATTEMPT_TIMEOUT = timedelta(seconds=20)
_PAUSES = RetryPolicy(initial_interval=timedelta(seconds=1), maximum_interval=timedelta(minutes=10))
"""The activity ends its attempts itself."""


async def send(notice: Notice) -> None:
    """Returns once Temporal has the notice. Nothing waits for its delivery."""
    about = notice.status.id if notice.status else notice.skips and notice.skips.schedule
    summary = marked(f"notice · {about} · {notice.event}", bool(notice.status and notice.status.rehearsal))
    with suppress(WorkflowAlreadyStartedError):  # After a reset.
        await workflow.start_child_workflow(
            NOTIFICATION,
            notice,
            id=notice.id,
            id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
            parent_close_policy=workflow.ParentClosePolicy.ABANDON,
            cancellation_type=workflow.ChildWorkflowCancellationType.ABANDON,
            execution_timeout=NOTICE_LIFETIME,
            task_timeout=timedelta(seconds=WORKFLOW_TASK_SECONDS),
            static_summary=plain_markdown(summary),
        )


async def send_refusal(detail: str) -> None:
    """Of a run that could not be opened, and so does not know whether anyone listens."""
    info = workflow.info()
    status = RunStatus(id=info.workflow_id, agent=info.task_queue, status="failed", detail=detail)
    status.ended_at = workflow.now()
    await send(notice_of(status, "", info.run_id))


@workflow.defn(name=NOTIFICATION)
class Notification:
    @workflow.run
    async def run(self, notice: Notice) -> list[Receipt]:
        """Gives what became of it at each target."""
        tried = set[str]()

        async def deliver_to_new_targets() -> list[Receipt]:
            jobs = [job for job in await _deliveries(notice) if job.key not in tried]
            tried.update(job.key for job in jobs if job.key)
            return [each for receipts in await asyncio.gather(*map(deliver, jobs)) for each in receipts]

        async def deliver(job: DeliverInput) -> list[Receipt]:
            receipt = await _deliver(job)
            return [receipt, *(await deliver_to_new_targets() if receipt.outcome == "replaced" else [])]

        return await deliver_to_new_targets()


async def _deliveries(notice: Notice) -> list[DeliverInput]:
    found = await workflow.execute_local_activity(
        "find_targets", notice, result_type=list[Addressee | int], start_to_close_timeout=_ATTEMPT_TIMEOUT
    )
    addressees = [Addressee(number=each, key="") if isinstance(each, int) else each for each in found]  # Format 2.
    return [DeliverInput(notice=notice, target=each.number, key=each.key) for each in addressees]


async def _deliver(job: DeliverInput) -> Receipt:
    receipt: Receipt = await workflow.execute_activity(
        "deliver_notice",
        job,
        result_type=Receipt,
        summary=f"target {job.target}",
        task_queue=control_queue(workflow.info().task_queue),
        start_to_close_timeout=_ATTEMPT_TIMEOUT,
        retry_policy=_PAUSES,
    )
    return receipt
