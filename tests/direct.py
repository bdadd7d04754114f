"""The level between the rules and the whole stack: a run's activities, called in the order that the rules give.

The store, the tools and the model's server are real, and there is no Temporal: see `perdure/replay/direct.py`. `submit`
and each command return when the run waits or has ended, so nothing races. A promise about a crash, a race, a deadline
or a child that waits needs `stack`.
"""

from contextlib import AsyncExitStack

import pytest

from perdure import Agent, Client, Run, load_agent
from perdure.agent.team import team_of
from perdure.client.backend import Backend
from perdure.engine.runtime import AgentRuntime
from perdure.engine.runtime.own_files import OwnFiles
from perdure.replay.direct import DirectDispatcher, opened
from perdure.store import Store
from perdure.store.commands import Command
from perdure.workflows.rules import signals


class DirectBackend(Backend):
    def __init__(self, store):
        super().__init__(store)
        self.dispatchers, self.runtimes = {}, {}

    async def connection(self, *, start=True):
        """There is none, so whatever would use it fails."""

    async def start(self, row, signal=None):
        state = await opened(self.runtimes[row.queue], self.store.runs.input_of(row.uid), row.id, row.queue)
        self.dispatchers[row.id] = DirectDispatcher(state, row.queue, self.runtimes)
        await self.dispatchers[row.id].come_to_rest()


class DirectRun(Run):
    async def status(self):
        return await self.last_saved()

    async def wait(self, timeout=None):
        return await self.last_saved()

    async def _deliver(self, signal, shown=None):
        signal.fit(await self.status())
        dispatcher = self._backend.dispatchers[self.id]
        signals.apply_signal(dispatcher.state, signals.ReceivedSignal(signal))
        await dispatcher.come_to_rest()
        return Command(signal.id, signal.kind, signal.who, signal.call_id)


class Engine:
    """Has `serve`, `submit` and `run`, as `Stack` does."""

    name = "agent"

    def __init__(self, folder, model, client, cleanup):
        self.folder, self.model, self.client, self._cleanup = folder, model, client, cleanup

    async def serve(self, agent=None, **settings):
        agent, backend = load_agent(agent) if agent else Agent(folder=self.folder), self.client.backend
        agent = Agent(**{key: getattr(agent, key) for key in agent.model_fields_set} | settings | {"name": self.name})
        for member in team_of(agent, agent.queue):
            opening = AgentRuntime.open(member.agent, backend.store, specialists=member.specialists, lead=agent)
            backend.runtimes[member.queue] = runtime = await self._cleanup.enter_async_context(opening)
            runtime.toolbox.own_files = OwnFiles([agent])
        self.agent, backend.runtime = agent, backend.runtimes[agent.queue]

    async def submit(self, task="Do the task.", **options):
        return DirectRun(self.client.backend, (await self.client.submit(task, agent=self.name, **options)).id)

    async def run(self, task="Do the task.", **options):
        return await (await self.submit(task, **options)).wait()


@pytest.fixture
async def engine(quick_home, model, tmp_path):
    async with Client(DirectBackend(Store())) as client, AsyncExitStack() as cleanup:
        yield Engine(tmp_path, model, client, cleanup)
