"""Quick reads, tried inside the workflow's own task, which saves a round trip through Temporal.

Such a try has no heartbeat and no durable count of attempts. So it is made once, and for a moment only. Whatever
is not a result by then, a fault included, is left for the ordinary activity to adopt as its first attempt.
"""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any

from perdure.protocol.activities import Called

Work = Callable[[], Coroutine[Any, Any, Called]]
QUICK_SECONDS = 0.5
_ADOPTION_SECONDS = 5


class QuickReads:
    def __init__(self) -> None:
        self._begun: dict[str, asyncio.Task[Called]] = {}

    async def attempt(self, key: str, work: Work) -> Called:
        task = self._begun[key] = asyncio.create_task(work())
        # The ordinary activity may go to another worker, or a stop may come first.
        expiry = asyncio.get_running_loop().call_later(_ADOPTION_SECONDS, self._abandon, key)
        if (await asyncio.wait([task], timeout=QUICK_SECONDS))[0] and not task.exception():
            expiry.cancel()
            return self._begun.pop(key).result()
        return Called(verdict="nothing")

    async def adopt_or_do(self, key: str, work: Work) -> Called:
        return await (self._begun.pop(key) if key in self._begun else work())

    def _abandon(self, key: str) -> None:
        if task := self._begun.pop(key, None):
            task.cancel()
