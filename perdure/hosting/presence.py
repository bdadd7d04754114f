"""A worker's word that it is alive. Temporal cannot list the queues that are served, and is slow to miss a worker."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from perdure.store import Store
from perdure.store.database import StoreUnavailable
from perdure.threads import in_thread

_RENEW_SECONDS = 5
_LAPSE_SECONDS = 15


@asynccontextmanager
async def announcing(store: Store, queues: Mapping[str, str | None]) -> AsyncIterator[None]:
    """Mark the queues as served while the block runs. Each has the label that its runs need, if any."""

    async def announce() -> None:
        with suppress(StoreUnavailable):
            for queue, label in queues.items():
                await in_thread(store.rates.mark_served, queue, _LAPSE_SECONDS, label)

    async def renew() -> None:
        while queues:
            await asyncio.sleep(_RENEW_SECONDS)
            await announce()

    await announce()
    task = asyncio.create_task(renew())
    try:
        yield
    finally:
        task.cancel()
