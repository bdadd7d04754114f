"""Waking the calls that wait for a tool's limit, once it has been raised or a failed call has given its share back."""

from collections.abc import Callable
from contextlib import suppress
from decimal import Decimal

from temporalio.client import Client

from perdure.protocol.commands import Recheck
from perdure.protocol.waits import Pending
from perdure.store import Store
from perdure.store.reservations import Demand
from perdure.threads import in_thread

from .connection import send_signal, unless_gone

_RUNS_A_LOOK = 200


class Room:
    """For one queue. Waking promises nothing: the call reserves its amounts as any other, or waits again."""

    def __init__(self, store: Store, queue: str, demand_of: Callable[[Pending, str], Demand | None]) -> None:
        """`demand_of` takes a call and its run's family. It gives nothing for a tool that this worker lacks."""
        self._store, self._queue, self._demand_of = store, queue, demand_of
        self._woken: dict[tuple[str, str], list[Decimal]] = {}
        """The room that each call was last woken for. Another worker may have a lower limit, and keep refusing."""

    async def look(self, temporal: Client) -> None:
        for run_id, call in await in_thread(self._fitting):
            with unless_gone():
                await send_signal(temporal, run_id, Recheck(call=call))

    def _fitting(self) -> list[tuple[str, str]]:
        """Those that have waited longest come first."""
        rooms: dict[object, Decimal] = {}
        fitting, woken = [], {}
        for row in self._store.runs.waiting_on(self._queue, "limit", _RUNS_A_LOOK):
            call = next(each for each in row.status.pending if each.waiting_for == "limit")
            if not (demand := self._demand_of(call, row.family)):
                continue
            needs = {}
            for quota in demand.quotas:
                if (pool := (call.tool, quota, row.family * (quota.per == "run"))) not in rooms:
                    rooms[pool] = self._store.claims.reservations.room(demand, quota)
                with suppress(ValueError):  # It has no such amount, and is woken to be refused.
                    needs[pool] = demand.amount(quota)
            if all(amount <= rooms[pool] for pool, amount in needs.items()):
                woken[row.uid, call.call] = room = [rooms[pool] for pool in needs]
                if self._woken.get((row.uid, call.call)) != room:
                    fitting.append((row.id, call.call))
                    rooms |= {pool: rooms[pool] - amount for pool, amount in needs.items()}
        self._woken = woken
        return fitting
