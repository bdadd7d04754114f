"""Following a run's events. The store is polled, less often while nothing happens."""

import asyncio
import time
from collections.abc import AsyncIterator

from perdure.record.events import RunEvent
from perdure.record.feed import Feed
from perdure.store.database import StoreUnavailable
from perdure.threads import in_thread

from .backend import Backend
from .status import status_of

_FIRST_PAUSE_SECONDS = 0.05
_MAX_PAUSE_SECONDS = 0.5
_LOOK_SECONDS = 5
"""How often Temporal is asked whether the run was ended from outside."""


async def follow_events(backend: Backend, run_id: str, after: str | None, follow: bool) -> AsyncIterator[RunEvent]:
    feed, pause, looked_at = Feed(backend.store, after), _FIRST_PAUSE_SECONDS, -float("inf")
    may_have_ended = False
    while True:
        status, events, before = None, [], str(feed.cursor)
        try:
            # The status comes first: once it says that the run has ended, all its events are there to be read.
            if follow and (may_have_ended or time.monotonic() - looked_at > _LOOK_SECONDS):
                status, looked_at = await status_of(backend, run_id), time.monotonic()
            if row := await in_thread(backend.store.runs.find, run_id):
                events, may_have_ended = await in_thread(feed.read, row), row.status.finished
            elif not follow:
                await status_of(backend, run_id)  # Raises, unless the run is only yet to be opened.
        except StoreUnavailable:
            if not follow:
                raise
            feed, status = Feed(backend.store, before), None
        has_ended = status is not None and status.finished and (not row or row.status.finished or not events)
        for event in [*events, *(feed.end(status) if status and has_ended else [])]:
            yield event
        if has_ended or not follow:
            return
        await asyncio.sleep(pause := _FIRST_PAUSE_SECONDS if events else min(pause * 1.5, _MAX_PAUSE_SECONDS))
