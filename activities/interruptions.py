"""Temporal delivers a cancellation only in answer to a heartbeat, and each heartbeat is a write that may be billed.

So heartbeats are rare, and a run that cancels its work also leaves a mark in the store. One query finds the marks for
all of a worker's attempts, and those beat at once.
"""

import asyncio
from contextlib import suppress

from perdure.engine.runtime import AgentRuntime
from perdure.store.database import StoreUnavailable
from perdure.threads import in_thread

POLL_SECONDS = 0.25
_OUTAGE_POLL_SECONDS = 0.75


class Interruptions:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime
        self._sleepers: dict[asyncio.Event, str | None] = {}
        self._polling: asyncio.Task[None] | None = None

    async def sleep(self, execution: str | None, seconds: float) -> bool:
        """Returns early, and true, if there may be news for the attempts of this workflow execution."""
        self._sleepers[woken := asyncio.Event()] = execution
        if not self._polling or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await woken.wait()
        finally:
            del self._sleepers[woken]
        return woken.is_set()

    async def _poll(self) -> None:
        runtime, query = self._runtime, None
        while self._sleepers:
            await asyncio.sleep(POLL_SECONDS)
            query = query or asyncio.create_task(self._marked())
            await asyncio.wait([query], timeout=_OUTAGE_POLL_SECONDS)
            marked, query = (query.result(), None) if query.done() else (set(), query)
            wakes_all = runtime.store.database.outage or runtime.claimed_calls.draining
            for woken, execution in self._sleepers.items():
                if wakes_all or execution in marked:
                    woken.set()

    async def _marked(self) -> set[str]:
        with suppress(StoreUnavailable):
            return await in_thread(self._runtime.store.rates.interrupted)
        return set()
