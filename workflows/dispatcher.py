"""Starts a run's activities, interrupts them for signals, and applies their results to the state."""

import asyncio
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, FailureError

from perdure.protocol.activities import CONTROL, OF_A_CALL, ActivityResult, Cursor, MarkInput, control_queue
from perdure.protocol.budget import Usage
from perdure.protocol.captions import plain_markdown
from perdure.protocol.commands import AnyCommand, Release, Resume, Signal, TakeOver
from perdure.protocol.patches import Patch
from perdure.protocol.state import RunState, Timing
from perdure.protocol.values import Value

from .rules import budget, steps
from .rules.signals import ReceivedSignal

T = TypeVar("T")
D = TypeVar("D", bound=ActivityResult)

_NO_TIMEOUT = timedelta(days=365)
_LOCAL_TIMEOUT = timedelta(seconds=3)
_MARK_TIMEOUT = timedelta(minutes=1)
_OVERHEAD_SECONDS = 2

# This policy only governs a lost worker, where haste is right. For a transient fault an activity names its own
# pause, and it ends its attempts itself, with a result that says why.
_AFTER_A_CRASH = RetryPolicy(initial_interval=timedelta(seconds=0.2), backoff_coefficient=1)


def start(
    name: str, job: Value, returns: type[T], summary: str, timing: Timing, specialist: str = ""
) -> "workflow.ActivityHandle[T]":
    return workflow.start_activity(
        name,
        job,
        result_type=returns,
        summary=plain_markdown(summary),
        task_queue=queue_of(name, specialist),
        start_to_close_timeout=_NO_TIMEOUT,
        heartbeat_timeout=timedelta(seconds=timing.heartbeat if name in CONTROL else timing.last_resort),
        retry_policy=_AFTER_A_CRASH,
        cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
    )


def queue_of(activity: str, specialist: str = "") -> str:
    queue = workflow.info().task_queue + specialist * (activity in OF_A_CALL)
    return control_queue(queue) if activity in CONTROL else queue


async def start_locally(name: str, job: Value, returns: type[T], summary: str) -> T | None:
    """Try an activity once inside the workflow's own task. Gives `None` if it fails or is slow."""
    once, summary = RetryPolicy(maximum_attempts=1), plain_markdown(summary)
    try:
        done: T = await workflow.execute_local_activity(
            name, job, result_type=returns, summary=summary, start_to_close_timeout=_LOCAL_TIMEOUT, retry_policy=once
        )
    except FailureError:
        return None
    return done


def order_at(now: float) -> int:
    """The order of writes is led by the clock, so that it also rises across a Temporal reset."""
    return int(now * 1000)


class Dispatcher:
    def __init__(self, state: RunState, inbox: list[ReceivedSignal]) -> None:
        self.state, self.inbox = state, inbox
        self.must_save = False
        """Whether the store may hold what the state does not: a halt mark, or an ending that Temporal refused."""

    def tick(self) -> float:
        """Read the clock into the state. Returns the seconds since it was last read."""
        before, self.state.now = self.state.now, workflow.time()
        return self.state.now - before

    def received(self) -> list[AnyCommand]:
        """The signals in the inbox that count."""
        return [each.signal for each in self.inbox if not (each.problem or each.is_unchecked)]

    def cursor(self) -> Cursor:
        state = self.state
        state.order = max(state.order + 1, order_at(state.now))
        return Cursor(
            uid=state.uid, order=state.order, head=state.head, new=state.unsaved, step=state.step, spent=state.spent
        )

    def start(self, name: str, job: Value, returns: type[T], summary: str) -> "workflow.ActivityHandle[T]":
        return start(name, job, returns, summary, self.state.rules.timing, self.state.specialist)

    async def run(self, name: str, job: Value, returns: type[D], summary: str) -> D:
        """Run an activity that nothing interrupts."""
        done = await self.start(name, job, returns, summary)
        self.apply_results([done])
        return done

    async def try_locally(self, name: str, job: Value, returns: type[D], summary: str) -> D | None:
        if done := await start_locally(name, job, returns, summary):
            self.apply_results([done])
        return done

    async def race(
        self, name: str, job: Value, returns: type[D], summary: str, cancel_on: Callable[[Signal], bool]
    ) -> D | None:
        """Run an activity that a signal may interrupt. Gives `None` if that left no result."""
        [done] = await self.supervise([self.start(name, job, returns, summary)], cancel_on)
        return done

    async def supervise(
        self, handles: Sequence["workflow.ActivityHandle[D]"], cancel_on: Callable[[Signal], bool]
    ) -> list[D | None]:
        """Wait for activities, and meanwhile peek at the inbox. Only the loop takes signals out of it."""
        marked: TakeOver | None = None

        def finished() -> bool:
            return all(handle.done() for handle in handles)

        def interrupted() -> bool:
            return any(map(cancel_on, self.received()))

        while True:
            await workflow.wait_condition(lambda: finished() or interrupted() or self._takeover() is not marked)  # noqa: B023
            if finished() or interrupted():
                break
            marked = await self._mirror_takeover(marked)
        if not finished() and workflow.patched(Patch.MARK_INTERRUPTED):
            _mark_interrupted()
        for handle in handles:
            handle.cancel()
        results = [await _unless_cancelled(handle) for handle in handles]
        self.apply_results([done for done in results if done])
        return results

    def _takeover(self) -> TakeOver | None:
        """The takeover in the inbox, unless a later signal lifts it."""
        said = [signal for signal in self.received() if isinstance(signal, TakeOver | Resume | Release)]
        return said[-1] if said and isinstance(said[-1], TakeOver) else None

    async def _mirror_takeover(self, marked: TakeOver | None) -> TakeOver | None:
        """Put a takeover in the store while an activity runs on, so that it shows and no retry starts."""
        takeover = self._takeover()
        if signal := takeover or marked:
            signal.id = signal.id or workflow.uuid4().hex
            mark = MarkInput(uid=self.state.uid, signal=signal, lift=not takeover)
            await self.start("mark_halt", mark, type(None), "note the takeover")
        return takeover

    def apply_results(self, results: Sequence[ActivityResult]) -> None:
        state = self.state
        # Time with no worker is not the run's: charge the clock only as far as the activities vouch for it.
        worked = max((done.seconds for done in results), default=0) + _OVERHEAD_SECONDS
        budget.charge(state, Usage(seconds=min(self.tick(), worked)))
        for done in results:
            budget.charge(state, done.usage)
            if done.head:
                state.head, state.unsaved = done.head, []
            if done.hold:
                steps.hold_up(state, done.hold)
            if done.halt:
                # The mark stands in for its signal, which may be on its way or, if its sender died, never come.
                self.inbox.append(ReceivedSignal(done.halt))
                self.must_save = True


def _mark_interrupted() -> None:
    """Makes the workers hear of a cancellation now. It is not awaited: without it they hear at the next heartbeat."""
    workflow.start_activity(
        "mark_interrupted",
        summary="interrupt",
        task_queue=queue_of("mark_interrupted"),
        schedule_to_close_timeout=_MARK_TIMEOUT,
        retry_policy=RetryPolicy(maximum_attempts=1),
    ).add_done_callback(lambda marked: marked.cancelled() or marked.exception())


async def _unless_cancelled(handle: "workflow.ActivityHandle[Any]") -> Any:
    try:
        return await handle
    except (ActivityError, asyncio.CancelledError):
        # Retries have no limit, so only a cancel request gets here: honoured, or timed out with its worker.
        return None
