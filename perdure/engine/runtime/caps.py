"""Caps across runs. A request is checked against its pools before it is sent, and charged when it ends."""

from collections.abc import Iterable
from datetime import UTC, datetime, time, timedelta

from perdure.agent import Agent
from perdure.errors import PerdureError
from perdure.protocol.batch import BATCH_LABEL
from perdure.protocol.budget import describe
from perdure.protocol.state import Hold
from perdure.store import Store
from perdure.store.pools import batch_pool, day_pool
from perdure.store.runs import RunContext
from perdure.threads import in_thread


class CapReached(PerdureError):
    def __init__(self, hold: Hold) -> None:
        super().__init__(hold.cause)
        self.hold = hold


class Caps:
    def __init__(self, store: Store, agents: Iterable[Agent]) -> None:
        """A specialist also spends from the day's pool of the agent that leads its team."""
        self._store, self._agents = store, {agent.queue: agent for agent in agents}
        self.is_daily = any(agent.budget.usd_per_day for agent in self._agents.values())

    async def total_of(self, family: str, labels: dict[str, str]) -> float | None:
        """That of the run's batch."""
        batch = await self._batch_of(family, labels)
        return (await in_thread(self._store.pools.get, batch_pool(batch))).cap if batch else None

    async def check(self, run: RunContext) -> None:
        """Raises `CapReached`."""
        pools, today = self._store.pools, now().date()
        if batch := await self._batch_of(run.transcripts.family, run.labels):
            spent, cap = await in_thread(pools.get, batch_pool(batch))
            if cap is not None and spent >= cap:
                cause = f"the total of {describe('usd', cap)} for the batch {batch} is spent"
                raise CapReached(Hold(reason="cap", cap="batch", cause=cause))
        for queue, agent in self._agents.items():
            if (cap := agent.budget.usd_per_day) and (await in_thread(pools.get, day_pool(queue, today))).spent >= cap:
                cause = f"the cap of {describe('usd', cap)} a day for the agent {agent.name} is spent"
                midnight = datetime.combine(today + timedelta(days=1), time(), UTC)
                until = datetime.now(UTC) + (midnight - now())
                raise CapReached(Hold(reason="cap", cap="day", cause=cause, until=until.timestamp()))

    async def charge(self, run: RunContext, usd: float | None) -> None:
        """Also with no cap, so that one which is set at noon knows of the morning."""
        if usd:
            batch = await self._batch_of(run.transcripts.family, run.labels)
            names = [day_pool(queue, now().date()) for queue in self._agents] + ([batch_pool(batch)] if batch else [])
            await in_thread(self._store.pools.charge, names, usd)

    async def _batch_of(self, family: str, labels: dict[str, str]) -> str | None:
        """Anyone can set the label, so it only saves the other runs a look."""
        return await in_thread(self._store.batches.rows.batch_of, family) if BATCH_LABEL in labels else None


def now() -> datetime:
    """The clock by which days are told."""
    return datetime.now(UTC)
