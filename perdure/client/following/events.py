"""Following a run's events. Followers that have got equally far share each read."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from copy import copy
from dataclasses import dataclass
from functools import partial

from perdure.protocol.status import RunStatus
from perdure.record.events import RunEvent
from perdure.record.feed import Feed
from perdure.store.database import StoreUnavailable
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from ..backend import Backend
from ..status import status_of
from ..watching import Round


@dataclass(eq=False)
class News:
    """What one read has found."""

    events: list[RunEvent]
    feed: Feed
    """Where the next read begins."""
    live: str
    may_have_ended: bool
    has_ended: bool
    row: RunRow | None


async def follow_events(
    backend: Backend, run_id: str, after: str | None, follow: bool
) -> AsyncGenerator[RunEvent, None]:
    if not follow:
        for event in await _events_so_far(backend, run_id, Feed(backend.store, after)):
            yield event
        return
    async with aclosing(follow_news(backend, run_id, after)) as each_read:
        async for news in each_read:
            for event in news.events:
                yield event.model_copy(deep=True)  # Other followers get it too.


async def follow_news(backend: Backend, run_id: str, after: str | None) -> AsyncGenerator[News, None]:
    """Until the run has ended, through waits and outages."""
    feed, live, shared = Feed(backend.store, after), "", backend.acting_for(None)
    if backend.scope:
        await backend.row(run_id)
    with backend.watcher.watching(run_id) as watched:
        current = Round(asks_temporal=True)  # One of its own, since the shared one may be from before a `resume`.
        while True:
            try:
                news = await current.once((str(feed.cursor), live), partial(_read, shared, run_id, current, feed))
            except StoreUnavailable:
                watched.wants_round = True
            else:
                if backend.scope and not (news.row and backend.sees(news.row)):  # Another's run has the id by now.
                    raise await backend.unknown(run_id)
                if news.events:
                    yield news
                if news.has_ended:
                    return
                feed, live = news.feed, news.live
                watched.wants_round |= news.may_have_ended
            current = await watched.round_after(current)


async def _read(backend: Backend, run_id: str, current: Round, shared: Feed) -> News:
    status, row = await current.once("run", partial(_find, backend, run_id, current.asks_temporal))
    feed = copy(shared)
    feed.cursor = copy(shared.cursor)
    events = await in_thread(feed.read, row) if row else []
    has_ended = status is not None and status.finished and (not row or row.status.finished or not events)
    events += feed.end(status) if status and has_ended else []
    may_have_ended = bool((status and status.finished) or (row and row.status.finished))
    return News(events, feed, row.live if row else "", may_have_ended, has_ended, row)


async def _find(backend: Backend, run_id: str, asks_temporal: bool) -> tuple[RunStatus | None, RunRow | None]:
    # The status comes first: once it says that the run has ended, all its events are there to be read.
    status = await status_of(backend, run_id) if asks_temporal else None
    return status, await in_thread(backend.store.runs.find, run_id)


async def _events_so_far(backend: Backend, run_id: str, feed: Feed) -> list[RunEvent]:
    if row := await backend.find(run_id):
        return await in_thread(feed.read, row)
    await status_of(backend, run_id)  # Raises, unless the run is only yet to be opened.
    return []
