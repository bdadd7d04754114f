"""A run in this process, with no Temporal: its activities, called in the order that the rules give.

Nothing here outlives the process, races, or sends a notice. A `sleep` takes no time, and children work in turn.
"""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from temporalio.exceptions import ApplicationError
from temporalio.testing import ActivityEnvironment

from perdure.activities.agent import AgentActivities
from perdure.engine.open_run import open_run
from perdure.engine.runtime import AgentRuntime
from perdure.errors import PerdureError
from perdure.protocol.activities import OpenInput, Saved, SaveInput
from perdure.protocol.commands import Signal
from perdure.protocol.state import Call, RunInput, RunState
from perdure.protocol.values import Value
from perdure.workflows import jobs
from perdure.workflows.children import Children
from perdure.workflows.dispatcher import Dispatcher
from perdure.workflows.rules import budget, moves, steps
from perdure.workflows.rules.status import child_id, status_of


class DirectDispatcher(Dispatcher):
    def __init__(self, state: RunState, queue: str, runtimes: Mapping[str, AgentRuntime]) -> None:
        """`runtimes` has that of each agent of the team, by its queue."""
        super().__init__(state, [])
        self.queue, self.runtimes = queue, runtimes
        self._children = _DirectChildren(self)
        self.tick()

    @property
    def runtime(self) -> AgentRuntime:
        return self.runtimes[self.queue]

    def for_child(self, state: RunState, queue: str) -> Self:
        return type(self)(state, queue, self.runtimes)

    def step_in(self) -> None:
        """The place to act for a person. It is called before each move."""

    async def come_to_rest(self) -> None:
        """Go on until the run has ended, or waits for anything but its own timers and children."""
        state = self.state
        while await self._move():
            assert not self.inbox, "A halt needs Temporal."
        job = SaveInput(at=self.cursor(), state=state.model_copy(update={"unsaved": []}), status=status_of(state))
        await self.run("save", job, Saved, "")

    async def _move(self) -> bool:
        """Returns whether there was a move to make."""
        state = self.state
        for call in state.calls_in("unvetted"):
            await jobs.vet(self, call)
        steps.close_step(state)
        self.step_in()
        match moves.next_move(state):
            case moves.AskModel():
                await jobs.ask_model(self)
            case moves.RunCalls(batch):
                await jobs.run_calls(self, batch)
            case moves.Delegate(call):
                await self._children.start(call)
            case moves.Compact():
                await jobs.compact(self)
            case moves.Review():
                await jobs.review(self)
            case moves.Wait(None, until):
                await self._wait(until)
            case moves.Exhaust(limit):
                steps.end(state, "budget_exhausted", budget.describe_spent(state, limit))
            case moves.Summarise():
                await jobs.summarise(self)
            case moves.Wait() | moves.End() | moves.Pick():
                return False
        return True

    async def _wait(self, until: float | None) -> None:
        state = self.state
        if child := self._children.finished():
            await self._children.collect(child)
        elif sleeping := state.calls_in("sleeping"):
            sleeping[0].not_before = 0
            steps.wake(state)
        else:  # A rate limit is another party's, so it holds.
            await asyncio.sleep((until or 0) - time.time())
            self.tick()

    def tick(self) -> float:
        before, self.state.now = self.state.now, time.time()
        return self.state.now - before

    def start(self, name: str, job: Value, returns: type[Any], summary: str) -> Any:
        return asyncio.create_task(self._attempts(name, job, returns))

    async def supervise(self, handles: Sequence[Any], cancel_on: Callable[[Signal], bool]) -> list[Any]:
        self.apply_results(results := await asyncio.gather(*handles))
        return results

    async def _attempts(self, name: str, job: Value, returns: type[Value]) -> Value:
        """Both values go through JSON, as they do through Temporal. A fault of Perdure's own is not tried again."""
        activity, environment = getattr(AgentActivities(self.runtime, searchable=False), name), ActivityEnvironment()
        environment.info = replace(environment.info, is_local=True, heartbeat_timeout=None)  # No retry will adopt it.
        beats: list[Any] = []
        environment.on_heartbeat = beats.append
        while True:
            try:
                done = await environment.run(activity, type(job).model_validate_json(job.to_json()))
                return returns.model_validate_json(done.to_json())
            except ApplicationError as error:
                number = environment.info.attempt
                if not (error.next_retry_delay and beats and beats[-1].accounted == number):
                    raise PerdureError(error.message) from None
                await asyncio.sleep(error.next_retry_delay.total_seconds())
                environment.info = replace(environment.info, attempt=number + 1, heartbeat_details=beats[-1:])


async def opened(runtime: AgentRuntime, given: RunInput, run_id: str, queue: str) -> RunState:
    return await open_run(runtime, OpenInput(input=given, execution=given.uid, order=1), run_id, queue, False)


class _DirectChildren(Children):
    def __init__(self, parent: DirectDispatcher) -> None:
        super().__init__(parent)
        self._parent = parent

    async def _launch(self, call: Call, given: RunInput) -> Any:
        parent, queue = self._parent, call.queue or self._parent.queue
        state = await opened(parent.runtimes[queue], given, child_id(parent.state, call), queue)
        await (working := asyncio.create_task(parent.for_child(state, queue).come_to_rest()))
        assert state.ending, "A child that waits needs Temporal."
        return working
