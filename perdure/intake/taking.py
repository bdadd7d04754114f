"""Taking deliveries from the store, one of each conversation at a time."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

from perdure.errors import Unavailable
from perdure.log import logger
from perdure.store.deliveries import Deliveries, DeliveryRow
from perdure.threads import in_thread

Handler = Callable[[DeliveryRow], Awaitable[DeliveryRow | None]]
"""Gives the delivery as it is to be kept, if at all. It may get the same one twice, even at once."""
_AT_ONCE = 8
_POLL_SECONDS = 0.5
_PAUSE_SECONDS = 3


def later(delivery: DeliveryRow, seconds: float, cause: str = "") -> DeliveryRow:
    return replace(delivery, due_at=time.time() + seconds, cause=cause)


def while_queued(sent_at: float) -> float:
    """How long to leave a command that its run has yet to apply."""
    return min(5, 0.05 + (time.time() - sent_at) / 4)


class Intake:
    def __init__(self, deliveries: Deliveries) -> None:
        self.handlers: dict[str, Handler] = {}
        """By lane."""
        self._deliveries, self._woken = deliveries, asyncio.Event()
        self._under_way: dict[asyncio.Task[None], str] = {}

    def wake(self) -> None:
        self._woken.set()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        taking = asyncio.create_task(self._keep_taking())
        try:
            yield
        finally:
            for task in (tasks := [taking, *self._under_way]):
                task.cancel()
            await asyncio.wait(tasks)

    async def _keep_taking(self) -> None:
        while True:
            self._woken.clear()
            for delivery in await self._take():
                self._under_way[task := asyncio.create_task(self._see_to(delivery))] = delivery.key
                task.add_done_callback(self._end)
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await self._woken.wait()

    async def _take(self) -> list[DeliveryRow]:
        if not (self.handlers and (room := _AT_ONCE - len(self._under_way))):
            return []
        try:
            return await in_thread(self._deliveries.take, list(self.handlers), room, set(self._under_way.values()))
        except Exception as error:  # It costs this round, not all later ones.
            logger.error("Could not look for deliveries.", cause=str(error))
            await asyncio.sleep(_PAUSE_SECONDS)
            return []

    def _end(self, task: asyncio.Task[None]) -> None:
        del self._under_way[task]
        self.wake()

    async def _see_to(self, delivery: DeliveryRow) -> None:
        handled = await self._handle(delivery)
        with suppress(Unavailable):  # It is taken again when its lease has passed.
            if handled:
                await in_thread(self._deliveries.change, delivery, handled)
            else:
                await in_thread(self._deliveries.forget, delivery)

    async def _handle(self, delivery: DeliveryRow) -> DeliveryRow | None:
        try:
            return await self.handlers[delivery.lane](delivery)
        except Unavailable:
            return later(delivery, _PAUSE_SECONDS, "Temporal or the store cannot be reached")
        except Exception as error:
            logger.error("A delivery could not be handled, and is kept.", delivery=delivery.key, exc_info=True)
            return later(delivery, 10 * _PAUSE_SECONDS, f"its worker failed with {type(error).__name__}. See its log")
