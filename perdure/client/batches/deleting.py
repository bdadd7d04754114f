"""What deleting runs means for a batch."""

from collections.abc import Collection
from contextlib import suppress

from perdure.protocol.people import Sender
from perdure.store.batches import StoredBatch
from perdure.store.runs import RunRow, UnknownRun, family_of
from perdure.threads import in_thread

from ..backend import Backend
from ..erasing import erase_families, free_space
from .status import batch_status


async def shed_batches(backend: Backend, names: Collection[str] = (), older_than: float = 0) -> None:
    """Of these batches and the old ones, each that has ended and has no run left drops the cells that it still has."""
    for stored in await in_thread(backend.store.batches.all):
        is_due = (stored.name in names or stored.updated_at < older_than) and backend.sees_batch(stored)
        if is_due and (await batch_status(backend, stored)).finished:
            await in_thread(backend.store.batches.shed, stored)


async def delete_batch(backend: Backend, stored: StoredBatch, sender: Sender, *, dry_run: bool) -> list[str]:
    """The batch goes last, so that a deletion that is cut short leaves nothing to be paid for again."""
    store = backend.store
    uids, firsts = await in_thread(store.batches.rows.uids, stored.name), list[RunRow]()
    for uid in uids:
        with suppress(UnknownRun):
            firsts.append(await in_thread(store.runs.get, uid))
    deleted = await erase_families(backend, firsts, sender, dry_run=dry_run)
    if not dry_run:
        await in_thread(store.memories.forget_made_by, list(map(family_of, uids)))  # Those of pruned runs too.
        await in_thread(store.batches.delete, stored)
        await backend.note(sender, "batch delete", stored.name)
        await free_space(backend)
    return deleted
