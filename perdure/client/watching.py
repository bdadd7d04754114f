"""One poll of the store for all the runs that a client follows or waits for, however many followers each has."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from perdure.store import Store
from perdure.store.database import StoreUnavailable
from perdure.store.versions import Version, read_versions
from perdure.threads import in_thread

T = TypeVar("T")
_FIRST_PAUSE_SECONDS = 0.05
_MAX_PAUSE_SECONDS = 0.5
_PAUSE_SECONDS_A_FOLLOWER = 0.005
"""A crowd gets its events in fewer, larger batches."""
_MAX_CROWD_PAUSE_SECONDS = 1
_LOOK_SECONDS = 5
"""How often Temporal is asked whether a run was ended from outside. Each poll asks about one run at most."""


@dataclass
class Round:
    """One turn of reading a run. Its followers share what is read in it."""

    asks_temporal: bool
    began: float = field(default_factory=time.monotonic)
    over: asyncio.Event = field(default_factory=asyncio.Event)
    _reads: dict[Hashable, asyncio.Future[Any]] = field(default_factory=dict)

    async def once(self, key: Hashable, read: Callable[[], Awaitable[T]]) -> T:
        if key not in self._reads:
            self._reads[key] = asyncio.ensure_future(read())
        shared: asyncio.Future[T] = self._reads[key]
        return await asyncio.shield(shared)


@dataclass
class Watched:
    followers: int = 0
    readers: int = 0
    """Those followers that read its feed. The others only wait."""
    version: Version | None = None
    looked_at: float = field(default_factory=time.monotonic)
    wants_round: bool = False
    """Set this for another round, even if the store has no news."""
    round: Round = field(default_factory=lambda: Round(asks_temporal=False))

    @property
    def is_plainly_running(self) -> bool:
        return not self.version or self.version.is_plainly_running

    async def round_after(self, earlier: Round) -> Round:
        while self.round.began <= earlier.began:
            await self.round.over.wait()
        return self.round

    def begin_round(self, *, asks_temporal: bool) -> None:
        self.round.over.set()
        self.round, self.wants_round = Round(asks_temporal or self.wants_round), False
        self.looked_at = self.round.began if self.round.asks_temporal else self.looked_at


class Watcher:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._watched: dict[str, Watched] = {}
        self._polling: asyncio.Task[None] | None = None

    @contextmanager
    def watching(self, run_id: str, *, reads_feed: bool = True) -> Iterator[Watched]:
        self._polling = self._polling or asyncio.create_task(self._poll())
        watched = self._watched.setdefault(run_id, Watched())
        watched.followers += 1
        watched.readers += reads_feed
        try:
            yield watched
        finally:
            watched.followers -= 1
            watched.readers -= reads_feed
            if not watched.followers:
                del self._watched[run_id]
            if not self._watched:
                self._polling.cancel()
                self._polling = None

    async def _poll(self) -> None:
        """Less often while nothing happens."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            followers = sum(each.followers for each in self._watched.values())
            await asyncio.sleep(max(pause, min(followers * _PAUSE_SECONDS_A_FOLLOWER, _MAX_CROWD_PAUSE_SECONDS)))
            pause = min(pause * 1.5, _MAX_PAUSE_SECONDS)
            with suppress(StoreUnavailable):
                pause = _FIRST_PAUSE_SECONDS if await self._begin_rounds() else pause

    async def _begin_rounds(self) -> bool:
        """Whether the store had news."""
        watched, had_news = dict(self._watched), False
        followed = [run_id for run_id, each in watched.items() if each.readers]
        versions = await in_thread(read_versions, self._store.database, followed, list(watched.keys() - followed))
        stalest = min(watched.values(), key=lambda each: each.looked_at)
        for run_id, each in watched.items():
            is_due = each is stalest and time.monotonic() - each.looked_at > _LOOK_SECONDS
            is_news, each.version = versions.get(run_id) != each.version, versions.get(run_id)
            if is_news or is_due or each.wants_round:
                each.begin_round(asks_temporal=is_due)
            had_news |= is_news
        return had_news
