"""Taking a signal in: once only, if it fits the run, and with a verdict. `commands.py` has what each one does."""

from dataclasses import dataclass

from perdure.protocol.commands import Answer, AnyCommand, Approve, Deny, Resolve, Resume, Send, Signal, Steer
from perdure.protocol.limits import MAX_REMEMBERED_SIGNALS
from perdure.protocol.signals import Verdict
from perdure.protocol.state import RunState
from perdure.protocol.values import digest
from perdure.protocol.waits import CALL_REASONS

from .commands import AlreadySo, obey
from .commands import SignalRejected as SignalRejected
from .status import wait_id

_REMEMBERED_SIGNALS = 100
_HASH_CHARS = 10
_MAX_UNSAVED_REFUSALS = 200


@dataclass
class ReceivedSignal:
    """A signal in the inbox."""

    signal: AnyCommand
    awaited: list[str] | None = None
    """The calls that waited for a person when it arrived. It can answer no others: its sender never saw them."""
    problem: str = ""
    """Why it is refused, whatever the state."""
    is_unchecked: bool = False
    """Whether the store has yet to vouch for it. Until then it counts for nothing."""


def awaited_calls(state: RunState) -> list[str]:
    return [call.id for call in state.calls_in(*CALL_REASONS)]


def apply_signal(state: RunState, received: ReceivedSignal) -> None:
    signal = received.signal
    if signal.id:
        if signal.id in state.heard:
            return
        state.heard_before += "".join(map(_hash, state.heard[:-_REMEMBERED_SIGNALS]))
        state.heard_before = state.heard_before[-_HASH_CHARS * MAX_REMEMBERED_SIGNALS :]
        state.heard = [*state.heard[-_REMEMBERED_SIGNALS:], signal.id]
    verdict = Verdict(id=signal.id, kind=signal.kind, who=signal.who, call=signal.call_id)
    verdict.gist = "" if received.problem else signal.gist  # A malformed signal has no fields.
    if not signal.is_internal and (signal.id or len(state.verdicts) < _MAX_UNSAVED_REFUSALS):
        state.verdicts.append(verdict)
    awaited, waited = awaited_calls(state), wait_id(state)
    try:
        _admit(state, received)
        obey(state, signal, received.awaited)
    except SignalRejected as why:
        verdict.refusal = "" if isinstance(why, AlreadySo) else str(why)
        raise
    state.answers += isinstance(signal, Resume) or wait_id(state) != waited
    if isinstance(signal, Approve | Deny | Resolve) and not verdict.call:
        verdict.call = next((call for call in awaited if call not in awaited_calls(state)), "")


def _admit(state: RunState, received: ReceivedSignal) -> None:
    signal = received.signal
    if received.problem:
        raise SignalRejected(received.problem)
    if state.ending and not signal.fits_an_ending:
        raise SignalRejected("the run has ended")
    if state.rules.mode == "application" and isinstance(signal, Send | Steer):
        raise SignalRejected("it applies a rehearsal, and has no model to tell")
    if isinstance(signal, Answer) and signal.seen:
        named = [call for call in awaited_calls(state) if wait_id(state, call) == signal.seen]
        if named and not signal.call and not isinstance(signal, Resume):
            signal.call = named[0]
        if wait_id(state, signal.call) != signal.seen:
            raise SignalRejected("the wait that it answers is over")


def is_repeat(state: RunState, signal: Signal) -> bool:
    return bool(signal.id) and (signal.id in state.heard or _hash(signal.id) in state.heard_before)


def crosses_a_stop(state: RunState, signal: Signal) -> bool:
    """Whether a `resume` was sent before its sender could know that a person was ending the run."""
    stop = state.ending and state.ending.signal
    return isinstance(signal, Resume) and stop is not None and not (signal.after and signal.after == stop)


def passes_over_questions(state: RunState, signal: Signal) -> bool:
    """Whether a `resume` was meant for something else than the questions that wait."""
    is_bare = isinstance(signal, Resume) and bool(signal.id) and not (signal.call or signal.text.strip())
    return is_bare and bool(state.calls_in("question"))


def _hash(signal_id: str) -> str:
    return digest(signal_id, chars=_HASH_CHARS)
