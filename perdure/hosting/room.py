"""Waking the calls that wait for a tool's limit, once it has been raised or a failed call has given its share back."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal

from temporalio.client import Client

from perdure.protocol.commands import Recheck
from perdure.protocol.values import digest
from perdure.protocol.waits import Pending
from perdure.store import Store
from perdure.store.reservations import Demand
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .connection import send_signal, unless_gone

_RUNS_A_LOOK = 200
_AGAIN_SECONDS = 600


class Room:
    """For one queue. Waking promises nothing: the call reserves its amounts as any other, or waits again."""

    def __init__(self, store: Store, queue: str, demand_of: Callable[[str, Pending, str], Demand | None]) -> None:
        """`demand_of` takes the queue of a call's agent, the call and its family."""
        self._store, self._queue, self._demand_of = store, queue, demand_of
        self._woken: dict[str, float] = {}
        """When each call was woken. The worker that gets it may have a lower limit, and must not be asked on and on."""

    async def look(self, temporal: Client) -> None:
        self._woken = {name: at for name, at in self._woken.items() if time.monotonic() - at < _AGAIN_SECONDS}
        for name, run_id, call in await in_thread(lambda: list(self._fitting())):
            with unless_gone():
                await send_signal(temporal, run_id, Recheck(call=call))
            self._woken[name] = time.monotonic()

    def _fitting(self) -> Iterator[tuple[str, str, str]]:
        """The oldest runs come first."""
        rooms: dict[object, Decimal] = {}
        for row in self._store.runs.waiting_on(self._queue, "limit", _RUNS_A_LOOK):
            call = next(each for each in row.status.pending if each.waiting_for == "limit")
            if not (demand := self._demand_of(self._queue_of(row), call, row.family)):
                continue
            name, needs = digest(row.uid, call.tool, call.arguments), {}  # An application makes it anew each time.
            for quota in demand.quotas:
                if (pool := (call.tool, quota, row.family * (quota.per == "run"))) not in rooms:
                    rooms[pool] = self._store.claims.reservations.room(demand, quota)
                with suppress(ValueError):  # It has no such amount, and is woken to be refused.
                    needs[pool] = demand.amount(quota)
            if any(amount > rooms[pool] for pool, amount in needs.items()):
                self._woken.pop(name, None)
            elif name not in self._woken:
                rooms |= {pool: rooms[pool] - amount for pool, amount in needs.items()}
                yield name, row.id, call.call

    def _queue_of(self, row: RunRow) -> str:
        """An application also makes the calls of its agent's specialists."""
        return row.queue + (self._store.runs.state_of(row.uid).specialist if row.mode == "application" else "")
