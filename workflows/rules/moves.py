"""What the loop does next, decided from the state alone."""

from dataclasses import dataclass
from itertools import takewhile

from perdure.protocol.budget import Limit
from perdure.protocol.state import DELEGATE_TOOL, Call, Hold, RunState
from perdure.protocol.waits import CALL_REASONS, Reason

from . import budget


@dataclass
class AskModel: ...


@dataclass
class Pick: ...


@dataclass
class Compact: ...


@dataclass
class Review: ...


@dataclass
class RunCalls:
    batch: list[Call]


@dataclass
class Delegate:
    call: Call


@dataclass
class Wait:
    reason: Reason | None = None
    """`None` while the run waits only for its own timers and children."""
    until: float | None = None


@dataclass
class Exhaust:
    limit: Limit


@dataclass
class Summarise: ...


@dataclass
class End: ...


Move = AskModel | Pick | Compact | Review | RunCalls | Delegate | Wait | Exhaust | Summarise | End


def next_move(state: RunState) -> Move:
    if state.ending:
        if state.calls_in("delegated"):
            return Wait()
        if undoing := [call for call in state.calls_in("ready") if call.is_undo]:
            return RunCalls(undoing[:1])
        return Summarise() if state.ending.needs_summary else End()
    if own := [call for call in state.calls if call.by_person]:
        # They may be checking what became of an earlier call.
        return _call_move(state, [call for call in own if call.state not in CALL_REASONS] or own)
    return agent_move(state)


def agent_move(state: RunState) -> Move:
    """The next move once a person's own calls are done."""
    if state.taken_over:
        return Wait("takeover")
    if state.hold:
        return Wait(state.hold.reason, held_until(state, state.hold))
    # Calls come first: they are paid for, and a server refuses a transcript with an unanswered call.
    if calls := [call for call in state.calls if not call.by_person]:
        if budget.out_of_time(state) and calls[0].state in ("ready", "sleeping") and not calls[0].doubted:
            return _exhaust(state, "time")
        return _call_move(state, calls)
    if state.rules.mode == "application":
        return Pick()
    if state.answer is not None:
        return Review()
    if limit := budget.spent_limit(state):
        return _exhaust(state, limit)
    if state.route.not_before > state.now:
        return Wait(until=state.route.not_before)
    return Compact() if state.compaction == "due" else AskModel()


def held_until(state: RunState, hold: Hold) -> float | None:
    return state.route.not_before if hold.reason == "provider" else hold.until


def _exhaust(state: RunState, limit: Limit) -> Move:
    return Wait("budget") if state.rules.on_exhausted == "wait" else Exhaust(limit)


def _call_move(state: RunState, calls: list[Call]) -> Move:
    first = calls[0]
    if first.state in ("queued", "delegated"):
        return _child_move(state, calls)
    if first.state in CALL_REASONS:
        return Wait(CALL_REASONS[first.state], first.not_before or None if first.state == "limit" else None)
    if first.state == "awaiting" and first.event:
        return Wait("event", first.event.until)
    if first.state == "sleeping" or first.not_before > state.now:
        return Wait(until=first.not_before)
    return RunCalls(next_batch(calls, state.now))


def next_batch(calls: list[Call], now: float) -> list[Call]:
    """Reads that stand side by side run together. Anything else runs alone, in the model's order."""
    reads = takewhile(
        lambda call: call.effect == "read" and call.state == "ready" and call.not_before <= now and not call.by_person,
        calls,
    )
    return list(reads) or calls[:1]


def _child_move(state: RunState, calls: list[Call]) -> Move:
    # Neighbouring delegations are all read before one starts, so that the budget is shared among them.
    following = [call for call in calls if call.state not in ("queued", "delegated")]
    if following and following[0].is_control(DELEGATE_TOOL):
        return _call_move(state, following)
    queued = state.calls_in("queued")
    if queued and len(state.calls_in("delegated")) < state.rules.max_children:
        return Delegate(queued[0])
    return Wait()
