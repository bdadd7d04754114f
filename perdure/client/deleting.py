"""Deleting runs for good: from Temporal first, so that a deletion that is cut short can be made again."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress

from temporalio.service import RPCError

from perdure.errors import NotDelivered, NotFound, PerdureError, Unavailable
from perdure.hosting import launches
from perdure.hosting.connection import RPC_TIMEOUT, delete_history, literal
from perdure.protocol.batch import BATCH_LABEL
from perdure.protocol.notices import NOTIFICATION
from perdure.protocol.text import command_line
from perdure.snapshots.trees import free_unused
from perdure.store.batches import StoredBatch
from perdure.store.runs import RunRow, UnknownRun, family_of
from perdure.threads import in_thread

from .backend import Backend, Unreachable
from .batches.status import batch_status
from .notices import open_notices
from .status import status_of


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


async def delete_families(backend: Backend, firsts: Sequence[RunRow], *, dry_run: bool) -> list[str]:
    checked_at, deleted = time.time(), list[str]()
    await backend.connection()
    families = await _families_of(backend, firsts)
    if dry_run:
        return [row.id for family in families for row in family]
    for family in families:
        await in_thread(backend.store.memories.forget_made_by, [family[0].family])
        if not await _delete_family(backend, family, checked_at):
            raise NotDelivered(f"Run {family[0].id} went on while it was being deleted. Stop it, and delete it again.")
        deleted += [row.id for row in family]
    await shed_batches(backend, {first.status.labels.get(BATCH_LABEL, "") for first in firsts})
    await _free_space(backend)
    return deleted


async def prune(backend: Backend, before: float, *, dry_run: bool) -> list[str]:
    """Memories stay."""
    families: dict[str, list[RunRow]] = defaultdict(list)
    for row in await in_thread(backend.store.runs.latest):
        families[row.family].append(row)
    old, deleted = [rows for rows in families.values() if all(row.updated_at <= before for row in rows)], list[str]()
    await backend.check_temporal([row for rows in old for row in rows if not row.status.finished])
    for rows in old:
        with suppress(NotFound, NotDelivered):  # Someone has just deleted or resumed it.
            has_ended = all([(await status_of(backend, row.id)).finished for row in rows])
            if has_ended and (dry_run or await _delete_family(backend, rows, before)):
                deleted += [row.id for row in rows]
    if not dry_run:
        await shed_batches(backend, older_than=before)
        await _free_space(backend)
    return deleted


async def _delete_family(backend: Backend, family: list[RunRow], unless_changed_after: float) -> bool:
    for row in family:
        await _delete_histories(backend, row)
    if is_deleted := await in_thread(backend.store.runs.delete_family, family[0].family, unless_changed_after):
        for row in family:
            launches.forget(row.queue)
    return is_deleted


async def _free_space(backend: Backend) -> None:
    await in_thread(free_unused, backend.store.snapshots)
    await in_thread(backend.store.database.empty_log)


async def shed_batches(backend: Backend, names: Collection[str] = (), older_than: float = 0) -> None:
    """Of these batches and the old ones, each that has ended and has no run left drops the cells that it still has."""
    for stored in await in_thread(backend.store.batches.all):
        if (stored.name in names or stored.updated_at < older_than) and (await batch_status(backend, stored)).finished:
            await in_thread(backend.store.batches.shed, stored)


async def delete_batch(backend: Backend, stored: StoredBatch, *, dry_run: bool) -> list[str]:
    """The batch goes last, so that a deletion that is cut short leaves nothing to be paid for again."""
    store = backend.store
    uids, firsts = await in_thread(store.batches.rows.uids, stored.name), list[RunRow]()
    for uid in uids:
        with suppress(UnknownRun):
            firsts.append(await in_thread(store.runs.get, uid))
    deleted = await delete_families(backend, firsts, dry_run=dry_run)
    if not dry_run:
        await in_thread(store.memories.forget_made_by, list(map(family_of, uids)))  # Those of pruned runs too.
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
