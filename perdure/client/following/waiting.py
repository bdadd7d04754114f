"""Waiting for a run to finish, or to need a person."""

import asyncio
from contextlib import suppress

from perdure.protocol.status import RunStatus
from perdure.store.database import StoreUnavailable

from ..backend import Backend
from ..status import status_of
from ..watching import Watched


async def until_at_rest(backend: Backend, run_id: str) -> RunStatus:
    status = await status_of(backend, run_id)
    with backend.watcher.watching(run_id, reads_feed=False) as watched:
        while not (status.finished or status.needs_person):
            # Temporal tells us of an ending at once, and the store's poll of all else.
            news = [asyncio.create_task(each) for each in (backend.closed(run_id), _more_than_work(watched, status))]
            try:
                await asyncio.wait(news, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for each in news:
                    each.cancel()
            with suppress(StoreUnavailable):  # The run sits out an outage, and so does whoever waits for it.
                status = await status_of(backend, run_id)
    return status


async def _more_than_work(watched: Watched, status: RunStatus) -> None:
    """A run that only takes its steps is not worth a question to Temporal."""
    watched.wants_round |= status.status != "running" or not watched.is_plainly_running
    current = watched.round
    while not (current := await watched.round_after(current)).asks_temporal and watched.is_plainly_running:
        pass
