"""A worker's slots for requests and calls. Temporal cannot tell a full worker from none, so a full one says so."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import activity
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from perdure.errors import PerdureError
from perdure.store import Store
from perdure.threads import in_thread

_MARK_SECONDS = 2


class Slots(Interceptor):
    def __init__(self, size: int, store: Store, queue: str) -> None:
        self.size, self.queue, self._store = size, queue, store
        self._taken = 0
        self._marking: asyncio.Task[None] | None = None

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Counted(next, self)

    def count(self, change: int) -> None:
        self._taken += change
        if self._taken >= self.size and (not self._marking or self._marking.done()):
            self._marking = asyncio.create_task(self._mark_while_full())

    def close(self) -> None:
        if self._marking:
            self._marking.cancel()

    async def _mark_while_full(self) -> None:
        while self._taken >= self.size:
            with suppress(PerdureError):
                await in_thread(self._store.rates.mark_busy, self.queue, 3 * _MARK_SECONDS)
            await asyncio.sleep(_MARK_SECONDS)


class _Counted(ActivityInboundInterceptor):
    def __init__(self, inner: ActivityInboundInterceptor, slots: Slots) -> None:
        super().__init__(inner)
        self._slots = slots

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        takes_slot = not activity.info().is_local
        self._slots.count(takes_slot)
        try:
            return await super().execute_activity(input)
        finally:
            self._slots.count(-takes_slot)
