"""Deleting runs for good: from Temporal first, so that a deletion that is cut short can be made again."""

import time
from collections.abc import Collection, Sequence

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import DeleteWorkflowExecutionRequest
from temporalio.service import RPCError, RPCStatusCode

from perdure.errors import NotDelivered, PerdureError, Unavailable
from perdure.hosting import launches
from perdure.hosting.connection import RPC_TIMEOUT
from perdure.protocol.batch import BATCH_LABEL
from perdure.protocol.captions import command
from perdure.protocol.notices import NOTIFICATION
from perdure.snapshots.trees import free_unused
from perdure.store.batches import StoredBatch
from perdure.store.filters import RunFilter
from perdure.store.runs import RunRow, family_of
from perdure.threads import in_thread

from .backend import Backend, Unreachable
from .batch_status import batch_status
from .notices import open_notices
from .status import status_of


async def _families_of(backend: Backend, firsts: Sequence[RunRow]) -> list[list[RunRow]]:
    """Raises if one of them cannot be deleted."""
    families = [await in_thread(backend.store.runs.family, first.family) for first in firsts]
    for first, family in zip(firsts, families, strict=True):
        if first.family != family_of(first.uid):
            raise PerdureError(
                f"Run {first.id} shares its record with {family[0].id}, and goes only with that: "
                f"{command('delete', family[0].id)}"
            )
        await backend.check_temporal([row for row in family if not row.status.finished])
        for row in family:
            if not (await status_of(backend, row.id)).finished:
                raise NotDelivered(f"Nothing was deleted: run {row.id} is open. First: {command('stop', row.id)}")
    return families


async def delete_families(
    backend: Backend, firsts: Sequence[RunRow], scope: str | None = None, *, dry_run: bool
) -> list[str]:
    """Also deletes the memories of `scope`, which may be older than any run that is left."""
    store, checked_at, deleted = backend.store, time.time(), list[str]()
    await backend.connection()
    families = await _families_of(backend, firsts)
    if dry_run:
        return [row.id for family in families for row in family]
    for family in families:
        for row in family:
            await _delete_histories(backend, row)
        await in_thread(store.memories.forget_all, ids := [row.id for row in family])
        if not await in_thread(store.runs.delete_family, family[0].family, checked_at):
            raise NotDelivered(f"Run {family[0].id} went on while it was being deleted. Stop it, and delete it again.")
        for row in family:
            launches.forget(row.queue)
        deleted += ids
    if scope:
        await in_thread(store.memories.forget_all, [], scope)
    if deleted:
        await in_thread(free_unused, store.snapshots)
    await shed_batches(backend, {first.status.labels.get(BATCH_LABEL, "") for first in firsts})
    return deleted


async def shed_batches(backend: Backend, names: Collection[str] = (), older_than: float = 0) -> None:
    """Of these batches and the old ones, each that has ended and has no run left drops the cells that it still has."""
    for stored in await in_thread(backend.store.batches.all):
        if (stored.name in names or stored.updated_at < older_than) and (await batch_status(backend, stored)).finished:
            await in_thread(backend.store.batches.shed, stored)


async def delete_batch(backend: Backend, stored: StoredBatch, *, dry_run: bool) -> list[str]:
    """The batch goes last, so that a deletion that is cut short leaves nothing to be paid for again."""
    store = backend.store
    found = await in_thread(store.runs.page, RunFilter(labels={BATCH_LABEL: stored.name}), None)
    firsts = [row for row in reversed(found) if row.family == family_of(row.uid)]
    deleted = await delete_families(backend, firsts, f"{BATCH_LABEL}={stored.name}", dry_run=dry_run)
    if not dry_run:
        await in_thread(store.batches.delete, stored)
    return deleted


async def _delete_histories(backend: Backend, row: RunRow) -> None:
    """A run has one for each turn and each continue-as-new. Those of its notices hold its task and answer too."""
    client = (await backend.connection()).client
    try:
        latest = await backend.describe(row.id)
        if latest and await backend.is_foreign(latest):
            return
        if latest and not latest.close_time:
            raise NotDelivered(f"Run {row.id} has just been opened again. First: {command('stop', row.id)}")
        quoted = row.id.replace("\\", "\\\\").replace("'", "\\'")
        query = f"WorkflowId = '{quoted}' OR (ParentWorkflowId = '{quoted}' AND WorkflowType = '{NOTIFICATION}')"
        listed = client.list_workflows(query, rpc_timeout=RPC_TIMEOUT)
        # An earlier run may have had the id. The list may lag behind the latest execution.
        found = {(each.id, each.run_id) async for each in listed if each.start_time.timestamp() > row.created_at - 60}
        if latest:
            found |= {(row.id, latest.run_id)} | {(each.workflow_id, each.run_id) for each in open_notices(latest)}
        for workflow_id, execution in found:
            await _delete(backend, workflow_id, execution)
    except (RPCError, Unreachable) as error:
        raise Unavailable(f"Temporal did not delete the history of {row.id}: {error}. Try again.") from None


async def _delete(backend: Backend, workflow_id: str, execution: str) -> None:
    client = (await backend.connection()).client
    request = DeleteWorkflowExecutionRequest(
        namespace=client.namespace, workflow_execution=WorkflowExecution(workflow_id=workflow_id, run_id=execution)
    )
    try:
        await client.workflow_service.delete_workflow_execution(request, timeout=RPC_TIMEOUT)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
