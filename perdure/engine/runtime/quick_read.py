"""Quick reads, tried inside the workflow's own task, which saves a round trip through Temporal.

Such a try has no heartbeat and no durable count of attempts. So it is made once, and for a moment only. Whatever
is not a result by then, a fault included, is left for the ordinary activity to adopt as its first attempt.
"""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any

Read = Callable[[], Coroutine[Any, Any, Any]]
_QUICK_SECONDS = 0.5
_ADOPTION_SECONDS = 5


class NotQuick(Exception):
    pass


class QuickReads:
    def __init__(self) -> None:
        self.tools: set[str] = set()
        """The reads whose last call on this worker was over in a moment."""
        self._begun: dict[str, asyncio.Task[Any]] = {}

    async def attempt(self, tool: str, key: str, read: Read) -> Any:
        """The read's value. Raises `NotQuick`."""
        task = self._begun[key] = asyncio.create_task(self._timed(tool, read))
        # The ordinary activity may go to another worker, or a stop may come first.
        expiry = asyncio.get_running_loop().call_later(_ADOPTION_SECONDS, self._abandon, key)
        if not (await asyncio.wait([task], timeout=_QUICK_SECONDS))[0] or task.exception():
            raise NotQuick
        expiry.cancel()
        self._begun.pop(key, None)
        return task.result()

    async def adopt_or_do(self, tool: str, key: str, read: Read) -> Any:
        return await (self._begun.pop(key) if key in self._begun else self._timed(tool, read))

    async def _timed(self, tool: str, read: Read) -> Any:
        started = time.monotonic()
        try:
            return await read()
        finally:
            (self.tools.add if time.monotonic() - started < _QUICK_SECONDS else self.tools.discard)(tool)

    def _abandon(self, key: str) -> None:
        if task := self._begun.pop(key, None):
            task.cancel()
