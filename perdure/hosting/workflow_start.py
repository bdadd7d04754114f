"""Starting the workflow of a run that is in the store, from a client or from a worker."""

from contextlib import suppress
from datetime import timedelta

from temporalio.client import Client, WorkflowExecution
from temporalio.common import WorkflowIDConflictPolicy

from perdure.protocol.captions import marked, plain_markdown
from perdure.protocol.commands import Signal
from perdure.protocol.state import WORKFLOW, WORKFLOW_TASK_SECONDS
from perdure.protocol.text import preview
from perdure.store import Store
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from . import launches
from .connection import RPC_TIMEOUT

STORE_MEMO = "perdure_store"
_HOSTED_DETAILS = (
    "This run began with `perdure run`. While that process is gone, signals sent from here are only queued. "
    "`perdure resume` with this run's id hosts it again."
)


async def start_workflow(
    temporal: Client, store: Store, row: RunRow, signal: Signal | None = None, *, replaces: bool = False
) -> None:
    """If it is open, it only gets the signal, unless the new one `replaces` it."""
    conflict = WorkflowIDConflictPolicy.TERMINATE_EXISTING if replaces else WorkflowIDConflictPolicy.USE_EXISTING
    await temporal.start_workflow(
        WORKFLOW,
        await in_thread(store.runs.input_of, row.uid),
        id=row.id,
        task_queue=row.queue,
        id_conflict_policy=conflict,
        task_timeout=timedelta(seconds=WORKFLOW_TASK_SECONDS),
        memo={STORE_MEMO: store.database.id},
        static_summary=plain_markdown(marked(preview(row.status.task, 100), row.status.rehearsal)),
        static_details=_HOSTED_DETAILS if launches.Launch.of(row.queue) else None,
        start_signal=signal.kind if signal else None,
        start_signal_args=[signal] if signal else [],
        rpc_timeout=RPC_TIMEOUT,
    )


async def is_of_another_store(workflow: WorkflowExecution, store: Store) -> bool:
    with suppress(Exception):
        return await workflow.memo_value(STORE_MEMO, None) not in (None, store.database.id)
    # Its codec is another store's, or one that this store gave up. Two stores cannot share a queue.
    row = await in_thread(store.runs.find, workflow.id)
    return not row or row.queue != workflow.task_queue
