"""How much work a worker takes from one queue. The rest stays in Temporal, where another worker can get it."""

import asyncio
import resource
import threading
import time

from temporalio.worker import (
    CustomSlotSupplier,
    SlotMarkUsedContext,
    SlotPermit,
    SlotReleaseContext,
    SlotReserveContext,
)

from perdure.protocol.limits import MAX_SLOTS

_SURE_SLOTS = 200
"""Also the most calls, each of which may need a thread or a process. A request needs only a socket."""
_MAX_LAG_SECONDS = 0.5
_PAUSE_SECONDS = 0.02


class _Permit(SlotPermit):
    is_call = False


class Slots(CustomSlotSupplier):
    """Temporal calls these methods from threads of its own."""

    def __init__(self, size: int | None) -> None:
        """With no `size`, it takes more than it is sure of while the event loop keeps up."""
        open_files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._sure = size or _SURE_SLOTS
        self._most = size or min(MAX_SLOTS, open_files // 2 if open_files > 0 else MAX_SLOTS)
        self._loop, self._lock = asyncio.get_running_loop(), threading.Lock()
        self._reserved = self._used = self._calls = 0
        self._probed_at: float | None = None
        """When the event loop was asked for a turn that it has not yet given."""

    @property
    def is_full(self) -> bool:
        return not self._has_room(self._used)

    async def reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit:
        while not (permit := self.try_reserve_slot(ctx)):
            await asyncio.sleep(_PAUSE_SECONDS)
        return permit

    def try_reserve_slot(self, ctx: SlotReserveContext) -> SlotPermit | None:
        with self._lock:
            if not self._has_room(self._reserved):
                return None
            self._reserved += 1
            return _Permit()

    def mark_slot_used(self, ctx: SlotMarkUsedContext) -> None:
        assert isinstance(ctx.permit, _Permit)
        with self._lock:
            ctx.permit.is_call = getattr(ctx.slot_info, "activity_type", "") == "run_call"
            self._used, self._calls = self._used + 1, self._calls + ctx.permit.is_call

    def release_slot(self, ctx: SlotReleaseContext) -> None:
        assert isinstance(ctx.permit, _Permit)
        with self._lock:
            self._reserved -= 1
            self._used, self._calls = self._used - bool(ctx.slot_info), self._calls - ctx.permit.is_call

    def _has_room(self, taken: int) -> bool:
        return taken < self._sure or (taken < self._most and self._calls < self._sure and self._keeps_up())

    def _keeps_up(self) -> bool:
        if (probed_at := self._probed_at) is None:
            self._probed_at = probed_at = time.monotonic()
            self._loop.call_soon_threadsafe(setattr, self, "_probed_at", None)
        return time.monotonic() - probed_at < _MAX_LAG_SECONDS
