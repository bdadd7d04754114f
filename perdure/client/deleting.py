"""Deleting runs for good, with what their batches hold of them."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from perdure.errors import NotDelivered, NotFound
from perdure.protocol.batch import BATCH_LABEL
from perdure.protocol.people import Sender
from perdure.store.audit import Act
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend
from .batches.deleting import shed_batches
from .erasing import erase_families, erase_family, free_space
from .status import status_of


async def delete_families(backend: Backend, firsts: Sequence[RunRow], sender: Sender, *, dry_run: bool) -> list[str]:
    deleted = await erase_families(backend, firsts, sender, dry_run=dry_run)
    if not dry_run:
        await shed_batches(backend, {first.status.labels.get(BATCH_LABEL, "") for first in firsts})
        await free_space(backend)
    return deleted


async def prune(backend: Backend, before: float, sender: Sender, *, dry_run: bool) -> list[str]:
    """Memories stay."""
    families: dict[str, list[RunRow]] = defaultdict(list)
    for row in await in_thread(backend.store.runs.latest):
        families[row.family].append(row)
    old, deleted = [rows for rows in families.values() if all(row.updated_at <= before for row in rows)], list[str]()
    await backend.check_temporal([row for rows in old for row in rows if not row.status.finished])
    for rows in old:
        with suppress(NotFound, NotDelivered):  # Someone has just deleted or resumed it.
            has_ended = all([(await status_of(backend, row.id)).finished for row in rows])
            if has_ended and (dry_run or await erase_family(backend, rows, before, Act(sender, "prune"))):
                deleted += [row.id for row in rows]
    if not dry_run:
        await shed_batches(backend, older_than=before)
        await in_thread(backend.store.deliveries.prune, before)
        await free_space(backend)
    return deleted
