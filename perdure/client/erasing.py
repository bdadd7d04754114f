"""Erasing families of runs: from Temporal first, so that an erasure that is cut short can be made again."""

import time
from collections.abc import Sequence

from temporalio.service import RPCError

from perdure.errors import NotDelivered, PerdureError, Unavailable
from perdure.hosting import launches
from perdure.hosting.connection import RPC_TIMEOUT, delete_history, literal
from perdure.hosting.folders import remove_left_folders
from perdure.protocol.notices import NOTIFICATION
from perdure.protocol.people import Sender
from perdure.protocol.text import command_line
from perdure.snapshots.trees import free_unused
from perdure.store.audit import Act
from perdure.store.deleting import delete_family
from perdure.store.runs import RunRow, family_of
from perdure.threads import in_thread

from .backend import Backend, Unreachable
from .notices import open_notices
from .status import status_of


async def erase_families(backend: Backend, firsts: Sequence[RunRow], sender: Sender, *, dry_run: bool) -> list[str]:
    checked_at, deleted = time.time(), list[str]()
    await backend.connection()
    families = await _families_of(backend, firsts)
    if dry_run:
        return [row.id for family in families for row in family]
    for family in families:
        await in_thread(backend.store.memories.forget_made_by, [family[0].family])
        if not await erase_family(backend, family, checked_at, Act(sender, "delete")):
            raise NotDelivered(f"Run {family[0].id} went on while it was being deleted. Stop it, and delete it again.")
        deleted += [row.id for row in family]
    return deleted


async def _families_of(backend: Backend, firsts: Sequence[RunRow]) -> list[list[RunRow]]:
    """Raises if one of them cannot be deleted."""
    families = [await in_thread(backend.store.runs.family, first.family) for first in firsts]
    for first, family in zip(firsts, families, strict=True):
        if not family:  # Someone has just deleted it.
            continue
        if first.family != family_of(first.uid):
            raise PerdureError(
                f"Run {first.id} shares its record with {family[0].id}, and goes only with that: "
                f"{command_line('delete', family[0].id)}"
            )
        await backend.check_temporal([row for row in family if not row.status.finished])
        for row in family:
            if not (await status_of(backend, row.id)).finished:
                raise NotDelivered(f"Nothing was deleted: run {row.id} is open. First: {command_line('stop', row.id)}")
    return list(filter(None, families))


async def erase_family(backend: Backend, family: list[RunRow], unless_changed_after: float, deletion: Act) -> bool:
    for row in family:
        await _delete_histories(backend, row)
    began = time.time()
    if not await in_thread(delete_family, backend.store.database, family[0].family, unless_changed_after, deletion):
        return False
    for row in family:
        launches.forget(row.queue)
    await in_thread(remove_left_folders, backend.store, began)
    return True


async def free_space(backend: Backend) -> None:
    await in_thread(free_unused, backend.store.snapshots)
    await in_thread(backend.store.database.empty_log)


async def _delete_histories(backend: Backend, row: RunRow) -> None:
    """A run has one for each turn and each continue-as-new. Those of its notices hold its task and answer too."""
    client = (await backend.connection()).client
    try:
        latest = await backend.describe(row.id)
        if latest and await backend.is_foreign(latest):
            return
        if latest and not latest.close_time:
            raise NotDelivered(f"Run {row.id} has just been opened again. First: {command_line('stop', row.id)}")
        run_id = literal(row.id)
        query = f"WorkflowId = {run_id} OR (ParentWorkflowId = {run_id} AND WorkflowType = '{NOTIFICATION}')"
        listed = client.list_workflows(query, rpc_timeout=RPC_TIMEOUT)
        # An earlier run may have had the id. The list may lag behind the latest execution.
        found = {(each.id, each.run_id) async for each in listed if each.start_time.timestamp() > row.created_at - 60}
        if latest:
            found |= {(row.id, latest.run_id)} | {(each.workflow_id, each.run_id) for each in open_notices(latest)}
        for workflow_id, execution in found:
            await delete_history(client, workflow_id, execution)
    except (RPCError, Unreachable) as error:
        raise Unavailable(f"Temporal did not delete the history of {row.id}: {error}. Try again.") from None
