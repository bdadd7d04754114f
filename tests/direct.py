"""The level between the rules and the whole stack: a run's activities, called in the order that the rules give.

The store, the tools and the model's server are real, and there is no Temporal. So nothing is tried again, no timer
fires and no child starts. `submit` and each command return when the run waits or has ended, so nothing races
either. A promise about any of those needs `stack`.
"""

import asyncio
import time
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest
from temporalio.testing import ActivityEnvironment

from perdure import Agent, Client, Run, load_agent
from perdure.activities import AgentActivities
from perdure.client.backend import Backend
from perdure.engine.open_run import open_run
from perdure.engine.runtime import AgentRuntime
from perdure.engine.runtime.own_files import OwnFiles
from perdure.protocol.activities import OpenInput, Saved, SaveInput
from perdure.store import Store
from perdure.store.commands import Command
from perdure.workflows import jobs
from perdure.workflows.dispatcher import Dispatcher
from perdure.workflows.rules import budget, moves, signals, steps
from perdure.workflows.rules.status import status_of


class DirectDispatcher(Dispatcher):
    def __init__(self, state, backend):
        super().__init__(state, [])
        self._backend = backend
        self.tick()

    def tick(self):
        before, self.state.now = self.state.now, time.time()
        return self.state.now - before

    def start(self, name, job, returns, summary):
        environment = ActivityEnvironment()
        environment.info = replace(environment.info, is_local=True, heartbeat_timeout=None)  # No retry will adopt it.

        async def attempt():
            """Both values go through JSON, as they do through Temporal."""
            sent = type(job).model_validate_json(job.to_json())
            done = await environment.run(getattr(AgentActivities(self._backend.runtime, searchable=False), name), sent)
            return returns.model_validate_json(done.to_json())

        return asyncio.create_task(attempt())

    async def supervise(self, handles, cancel_on):
        self.apply_results(results := await asyncio.gather(*handles))
        return results

    async def come_to_rest(self):
        state = self.state
        while await self._move():
            assert not self.inbox, "A halt needs the whole stack."
        job = SaveInput(at=self.cursor(), state=state.model_copy(update={"unsaved": []}), status=status_of(state))
        await self.run("save", job, Saved, "")

    async def _move(self):
        """Returns whether there was a move to make."""
        state = self.state
        for call in state.calls_in("unvetted"):
            await jobs.vet(self, call)
        steps.close_step(state)
        match move := moves.next_move(state):
            case moves.AskModel():
                await jobs.ask_model(self)
            case moves.RunCalls(batch):
                await jobs.run_calls(self, batch)
            case moves.Compact():
                await jobs.compact(self)
            case moves.Review():
                await jobs.review(self)
            case moves.Exhaust(limit):
                steps.end(state, "budget_exhausted", budget.describe_spent(state, limit))
            case moves.Summarise():
                await jobs.summarise(self)
            case _:
                assert state.ending or status_of(state).needs_person, f"{move} needs the whole stack."
                return False
        return True


class DirectBackend(Backend):
    runtime: AgentRuntime
    """That of the agent which was served last."""

    def __init__(self, store):
        super().__init__(store)
        self.dispatchers = {}

    async def connection(self, *, start=True):
        """There is none, so whatever would use it fails."""

    async def start(self, row, signal=None):
        job = OpenInput(input=self.store.runs.input_of(row.uid), execution=row.uid, order=1)
        state = await open_run(self.runtime, job, row.id, row.queue, False)
        self.dispatchers[row.id] = DirectDispatcher(state, self)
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
        backend.runtime = await self._cleanup.enter_async_context(AgentRuntime.open(agent, backend.store))
        backend.runtime.toolbox.own_files = OwnFiles([agent])

    async def submit(self, task="Do the task.", **options):
        return DirectRun(self.client.backend, (await self.client.submit(task, agent=self.name, **options)).id)

    async def run(self, task="Do the task.", **options):
        return await (await self.submit(task, **options)).wait()


@pytest.fixture
async def engine(quick_home, model, tmp_path):
    async with Client(DirectBackend(Store())) as client, AsyncExitStack() as cleanup:
        yield Engine(tmp_path, model, client, cleanup)
