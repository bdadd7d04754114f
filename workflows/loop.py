"""The agent loop."""

from contextlib import suppress

from temporalio import workflow

from perdure.protocol.budget import Usage
from perdure.protocol.patches import Patch
from perdure.protocol.state import RunState
from perdure.protocol.status import RunStatus
from perdure.protocol.waits import WAITS

from . import jobs
from .children import Children
from .dispatcher import Dispatcher
from .publisher import Publisher, log, log_step
from .rules import budget, deadlines, signals, steps
from .rules.moves import AskModel, Compact, Delegate, End, Exhaust, Pick, Review, RunCalls, Summarise, Wait, next_move
from .rules.signals import ReceivedSignal
from .rules.status import status_of

_MAX_UNSAVED_BYTES = 30_000
_ENTRY_BYTES = 100
_MAX_HISTORY_BYTES = 8_000_000


class Loop:
    def __init__(self, state: RunState, inbox: list[ReceivedSignal]) -> None:
        self._state, self._inbox = state, inbox
        self._unsaved_bytes = 0
        self._dispatcher = Dispatcher(state, inbox)
        self._dispatcher.tick()
        self._children = Children(self._dispatcher)
        self._publisher = Publisher(self._dispatcher)
        self._publisher.index(status_of(state))

    async def run(self) -> RunStatus | None:
        """Run to the end. Returns `None` when it is time to continue as new. The inbox is empty either way."""
        state, dispatcher = self._state, self._dispatcher
        while True:
            await self._catch_up()
            if self._history_is_long() and not self._children and not self._publisher.announcer.is_busy():
                return None
            match next_move(state):
                case AskModel():
                    await jobs.ask_model(dispatcher)
                case Pick():
                    await jobs.pick_call(dispatcher)
                case RunCalls(batch):
                    await jobs.run_calls(dispatcher, batch)
                case Delegate(call):
                    await self._children.start(call)
                case Compact():
                    await jobs.compact(dispatcher)
                case Review():
                    await jobs.review(dispatcher)
                case Wait() as wait:
                    await self._wait(wait)
                case Exhaust(limit):
                    steps.end(state, "budget_exhausted", budget.describe_spent(state, limit))
                case Summarise():
                    await jobs.summarise(dispatcher)
                case End():
                    return status_of(state)

    async def _catch_up(self) -> None:
        """Take in what came from outside, and publish, until nothing is left. Nothing is awaited after that."""
        state = self._state
        while True:
            if any(each.is_unchecked for each in self._inbox[:1]):
                await workflow.wait_condition(lambda: not self._inbox[0].is_unchecked)
            self._apply_signals()
            if tally := steps.close_step(state):
                log_step(state, tally)
            await self._children.pass_on()
            move = next_move(state)
            resting = isinstance(move, End) or (isinstance(move, Wait) and not _is_queueing(state, move))
            if call := self._children.finished():
                await self._children.collect(call)
            elif unvetted := state.calls_in("unvetted"):
                await jobs.vet(self._dispatcher, unvetted[0])
            elif not self._inbox and deadlines.is_overdue(state):
                deadlines.expire(state)
            elif self._publisher.is_behind(resting) or self._is_full():
                await self._publisher.save()
            elif not self._inbox and (number := deadlines.due_reminder(state)):
                state.reminded_at = state.now
                await self._publisher.remind(number)
            elif not self._inbox:
                return

    def _apply_signals(self) -> None:
        while self._inbox and not self._inbox[0].is_unchecked and not self._is_full():
            received = self._inbox.pop(0)
            self._unsaved_bytes += len(received.signal.to_json()) + _ENTRY_BYTES
            self._apply(received)

    def _apply(self, received: ReceivedSignal) -> None:
        state, signal = self._state, received.signal
        if signal.id not in state.heard and signals.is_repeat(state, signal) and workflow.patched(Patch.VERDICTS):
            return
        if signals.crosses_a_stop(state, signal) and workflow.patched(Patch.VERDICTS):
            received.problem = "a person ended the run first. To go on all the same, resume it again"
        if signals.passes_over_questions(state, signal) and workflow.patched(Patch.QUESTIONS_WAIT):
            received.awaited = []
        try:
            signals.apply_signal(state, received)
            self._dispatcher.must_save = True
        except signals.SignalRejected as why:
            log("signal ignored", signal=signal.kind, why=str(why))
            if state.verdicts and workflow.patched(Patch.VERDICTS):
                self._dispatcher.must_save = True

    def _is_full(self) -> bool:
        """A flood of messages is saved in parts, since each call of a batch carries what is unsaved."""
        if not self._state.unsaved:
            self._unsaved_bytes = 0
        return self._unsaved_bytes > _MAX_UNSAVED_BYTES

    async def _wait(self, wait: Wait) -> None:
        state = self._state
        alarm = deadlines.next_alarm(state, wait.reason)
        is_alarm = alarm is not None and (wait.until is None or alarm < wait.until)
        until = alarm if is_alarm else wait.until
        seconds = None if until is None else until - state.now
        if seconds is not None and not wait.reason:
            seconds = min(seconds, budget.left(state).get("time", seconds))
        timer, timed_out = WAITS[wait.reason].timer if wait.reason else "sleep or rate limit", True
        with suppress(TimeoutError):
            await workflow.wait_condition(
                lambda: bool(self._inbox or self._children.finished()),
                timeout=None if seconds is None else max(seconds, 0.001),
                timeout_summary="deadline or reminder" if is_alarm else timer,
            )
            timed_out = False
        waited = self._dispatcher.tick()
        if seconds is not None and not wait.reason:
            budget.charge(state, Usage(seconds=min(waited, max(seconds, 0.001))))
        if timed_out and not is_alarm and state.hold and state.hold.reason == wait.reason:
            state.hold, state.route.not_before = None, 0
        steps.wake(state)

    def _history_is_long(self) -> bool:
        info = workflow.info()
        long = info.get_current_history_length() > self._state.rules.timing.continue_after_events
        return (long or info.get_current_history_size() > _MAX_HISTORY_BYTES) and not self._state.ending


def _is_queueing(state: RunState, wait: Wait) -> bool:
    """A pause for a rate limit is too short and too common to be worth a save."""
    return wait.until is not None and not wait.reason and not state.calls_in("sleeping")
