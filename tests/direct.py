"""The level between the rules and the whole stack: a run's activities, called in the order that the rules give.

The store, the tools and the model's server are real, and there is no Temporal. So nothing is tried again, no timer
fires and no child or fork starts. `submit` and each command return when the run waits or has ended, so nothing races
either. A promise about any of those needs `stack`.
"""

import asyncio
import time
import uuid
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

import pytest
from temporalio.testing import ActivityEnvironment

from perdure import Agent, Client, Run, load_agent
from perdure.activities import AgentActivities
from perdure.client.attachments import read_files
from perdure.client.starting import checked_input, keep_attachments
from perdure.engine.open_run import open_run
from perdure.engine.runtime import AgentRuntime
from perdure.engine.runtime.own_files import OwnFiles
from perdure.protocol.activities import OpenInput, Saved, SaveInput
from perdure.store.commands import Command
from perdure.store.runs import family_of
from perdure.workflows import jobs
from perdure.workflows.dispatcher import Dispatcher
from perdure.workflows.rules import budget, moves, signals, steps
from perdure.workflows.rules.status import status_of


class DirectDispatcher(Dispatcher):
    def __init__(self, state, runtime):
        super().__init__(state, [])
        self._activities = AgentActivities(runtime, searchable=False)

    def tick(self):
        before, self.state.now = self.state.now, time.time()
        return self.state.now - before

    def start(self, name, job, returns, summary):
        environment = ActivityEnvironment()
        environment.info = replace(environment.info, is_local=True, heartbeat_timeout=None)  # No retry will adopt it.

        async def attempt():
            """Both values go through JSON, as they do through Temporal."""
            sent = type(job).model_validate_json(job.to_json())
            done = await environment.run(getattr(self._activities, name), sent)
            return returns.model_validate_json(done.to_json())

        return asyncio.create_task(attempt())

    async def supervise(self, handles, cancel_on):
        self.apply_results(results := await asyncio.gather(*handles))
        return results


class DirectRun(Run):
    def __init__(self, backend, state, runtime):
        super().__init__(backend, state.id)
        self._state, self._dispatcher = state, DirectDispatcher(state, runtime)
        self._dispatcher.tick()

    async def status(self):
        return await self.last_saved()

    async def wait(self, timeout=None):
        return await self.last_saved()

    async def _deliver(self, signal, shown=None):
        signal.fit(await self.status())
        signals.apply_signal(self._state, signals.ReceivedSignal(signal))
        await self.come_to_rest()
        return Command(signal.id, signal.kind, signal.who, signal.call_id)

    async def come_to_rest(self):
        state, dispatcher = self._state, self._dispatcher
        while await self._move():
            assert not dispatcher.inbox, "A halt needs the whole stack."
        job = SaveInput(at=dispatcher.cursor(), state=state.model_copy(update={"unsaved": []}), status=status_of(state))
        await dispatcher.run("save", job, Saved, "")

    async def _move(self):
        """Returns whether there was a move to make."""
        state, dispatcher = self._state, self._dispatcher
        for call in state.calls_in("unvetted"):
            await jobs.vet(dispatcher, call)
        steps.close_step(state)
        match move := moves.next_move(state):
            case moves.AskModel():
                await jobs.ask_model(dispatcher)
            case moves.RunCalls(batch):
                await jobs.run_calls(dispatcher, batch)
            case moves.Compact():
                await jobs.compact(dispatcher)
            case moves.Review():
                await jobs.review(dispatcher)
            case moves.Exhaust(limit):
                steps.end(state, "budget_exhausted", budget.describe_spent(state, limit))
            case moves.Summarise():
                await jobs.summarise(dispatcher)
            case _:
                assert state.ending or status_of(state).needs_person, f"{move} needs the whole stack."
                return False
        return True


class Engine:
    """Has `serve`, `submit` and `run`, as `Stack` does."""

    name = "agent"

    def __init__(self, folder, model, client, cleanup):
        self.folder, self.model, self.client, self._cleanup = folder, model, client, cleanup

    async def serve(self, agent=None, **settings):
        agent = load_agent(agent) if isinstance(agent, Path) else Agent(folder=self.folder)
        agent = Agent(**{key: getattr(agent, key) for key in agent.model_fields_set} | settings | {"name": self.name})
        self._runtime = await self._cleanup.enter_async_context(AgentRuntime.open(agent, self.client.backend.store))
        self._runtime.own_files = OwnFiles([agent])

    async def submit(self, task="Do the task.", **options):
        backend, given = self.client.backend, checked_input(options, task=task, uid=uuid.uuid4().hex)
        if "attach" in options:
            given.attachments = keep_attachments(backend.store, family_of(given.uid), read_files(options["attach"]))
        job = OpenInput(input=given, execution=given.uid, order=1)
        state = await open_run(self._runtime, job, f"run-{given.uid[:8]}", self.name, False)
        await (run := DirectRun(backend, state, self._runtime)).come_to_rest()
        return run

    async def run(self, task="Do the task.", **options):
        return await (await self.submit(task, **options)).wait()


@pytest.fixture
async def engine(quick_home, model, tmp_path):
    async with await Client.connect() as client, AsyncExitStack() as cleanup:
        client.backend.connection = lambda **_: pytest.fail("That needs the whole stack.")
        yield Engine(tmp_path, model, client, cleanup)
