"""Caps across runs. A request is checked against its pools before it is sent, and charged when it ends."""

from datetime import UTC, datetime, time, timedelta

from perdure.protocol.budget import describe
from perdure.protocol.state import Hold
from perdure.store.pools import Pools, batch_pool, day_pool
from perdure.store.runs import RunContext
from perdure.threads import in_thread


class CapReached(Exception):
    def __init__(self, hold: Hold) -> None:
        self.hold = hold


class Caps:
    def __init__(self, pools: Pools, usd_per_day: dict[str, float]) -> None:
        """`usd_per_day` is by agent. A specialist also spends from the cap of the agent that leads its team."""
        self._pools, self.usd_per_day = pools, usd_per_day

    async def total_of(self, labels: dict[str, str]) -> float | None:
        """That of the run's batch."""
        return (await in_thread(self._pools.get, batch_pool(labels["batch"]))).cap if "batch" in labels else None

    async def check(self, run: RunContext) -> None:
        """Raises `CapReached`."""
        if batch := run.labels.get("batch"):
            spent, cap = await in_thread(self._pools.get, batch_pool(batch))
            if cap is not None and spent >= cap:
                cause = f"the total of {describe('usd', cap)} for the batch {batch} is spent"
                raise CapReached(Hold(reason="cap", cap="batch", cause=cause))
        today = now().date()
        for agent, cap in self.usd_per_day.items():
            if (await in_thread(self._pools.get, day_pool(agent, today))).spent >= cap:
                cause = f"the cap of {describe('usd', cap)} a day for the agent {agent} is spent"
                midnight = datetime.combine(today + timedelta(days=1), time(), UTC)
                until = datetime.now(UTC) + (midnight - now())
                raise CapReached(Hold(reason="cap", cap="day", cause=cause, until=until.timestamp()))

    async def charge(self, run: RunContext, usd: float | None) -> None:
        names = [day_pool(agent, now().date()) for agent in self.usd_per_day]
        names += [batch_pool(run.labels["batch"])] if "batch" in run.labels else []
        if names and usd:
            await in_thread(self._pools.charge, names, usd)


def now() -> datetime:
    """The clock by which days are told."""
    return datetime.now(UTC)
