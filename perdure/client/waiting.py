"""One look at the store for all the runs that a client waits for. One each would crowd out a worker beside it."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager

from perdure.store import Store
from perdure.store.versions import read_plainly_running
from perdure.threads import in_thread

_GATHER_SECONDS_A_WAITER = 0.002
_MAX_GATHER_SECONDS = 1


class Waiters:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.count = 0
        self._next: tuple[set[str], asyncio.Task[set[str]]] | None = None

    @contextmanager
    def counted(self) -> Iterator[None]:
        self.count += 1
        try:
            yield
        finally:
            self.count -= 1

    async def is_plainly_running(self, run_id: str) -> bool:
        """Whether the run is at work, with no halt mark and no child that might wait."""
        if not self._next:
            wanted = set[str]()
            self._next = wanted, asyncio.create_task(self._look(wanted))
        wanted, look = self._next
        wanted.add(run_id)
        return run_id in await asyncio.shield(look)

    async def _look(self, wanted: set[str]) -> set[str]:
        try:
            await asyncio.sleep(min((self.count - 1) * _GATHER_SECONDS_A_WAITER, _MAX_GATHER_SECONDS))
        finally:
            self._next = None
        return await in_thread(read_plainly_running, self._store.database, list(wanted))
