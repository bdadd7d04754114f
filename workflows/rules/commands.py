"""What each command does to the state. One that does not fit raises `SignalRejected`, and changes nothing."""

from typing import assert_never

from perdure.protocol import prompts
from perdure.protocol.commands import (
    BEING_APPLIED,
    AnyCommand,
    Apply,
    Approve,
    CallTool,
    Deny,
    Finish,
    Recheck,
    Release,
    Resolve,
    Resume,
    Send,
    Signal,
    Steer,
    Stop,
    TakeOver,
    Undo,
)
from perdure.protocol.people import ANONYMOUS, Sender, may_not_approve
from perdure.protocol.signals import release_by, takeover_by
from perdure.protocol.state import UNDO_TOOL, Call, RunState, Streaks
from perdure.protocol.text import preview
from perdure.protocol.transcript import EDIT, Action, Happening, Order, Pin, Said, ToolCall
from perdure.protocol.values import Json

from . import budget, steps
from .status import waiting_for

_ENDS_OF_A_TURN = ("completed", "budget_exhausted", "failed")


class SignalRejected(Exception):
    pass


class AlreadySo(SignalRejected):
    """Its sender has what they asked for, so it counts as applied."""


def obey(state: RunState, signal: AnyCommand, awaited: list[str] | None) -> None:
    """It can answer only the `awaited` calls, if those are given."""
    match signal:
        case Stop() | Finish():
            _end(state, signal)
        case TakeOver():
            _take_over(state, signal)
        case Release():
            _release(state, signal)
        case Resume():
            _resume(state, signal, _awaiting(state, awaited, "question"))
        case Send():
            _send(state, signal, was_asked=bool(_awaiting(state, awaited, "question")))
        case Steer():
            _steer(state, signal)
        case Approve():
            _approve(state, signal, _target(state, signal, awaited, "approval"))
        case Deny():
            _deny(state, signal, _target(state, signal, awaited, "approval", "limit"))
        case Resolve():
            _resolve(state, signal, _target(state, signal, awaited, "unknown"))
        case Recheck():
            _recheck(state, signal)
        case CallTool():
            _call(state, signal)
        case Undo():
            _undo(state, signal)
        case Apply():
            _apply(state, signal)
        case _:
            assert_never(signal)


def _who(signal: Signal) -> str:
    return signal.who or ANONYMOUS


def _signed(signal: Signal) -> Json:
    """The fields that say who sent it. A stop or a takeover does not wait for the store to vouch for its roles."""
    return {"who": _who(signal), "roles": signal.roles if signal.needs_seal else None}


def _note(state: RunState, signal: Signal, text: str = "") -> None:
    state.record(Happening(what=signal.kind, text=text, **_signed(signal)))


def _note_answer(state: RunState, signal: Signal, call: Call, remark: str, joint: str, **more: str) -> None:
    text = f"{call.id} {call.tool}" + (remark and joint + remark)
    facts = {"call": call.id, "tool": call.tool, "remark": remark, "arguments": getattr(signal, "arguments", None)}
    facts["reasons"] = [] if isinstance(signal, Resolve) else list(call.asks)
    state.record(Happening(what=signal.kind, text=text, **_signed(signal)).model_copy(update=facts | more))


def _fresh_start(state: RunState) -> None:
    """The world may have changed, and what went wrong before is no longer the model's doing."""
    state.streaks, state.reads = Streaks(), {}
    if state.tally:
        state.tally.succeeded = state.tally.progressed = True


def _say(state: RunState, signal: Send | Steer | Resume) -> None:
    said = Said(text=signal.text, **_signed(signal))
    if isinstance(signal, Send):
        said.attachments, said.holes = signal.attachments, signal.holes
    state.record(Pin(text=signal.text, **_signed(signal)) if isinstance(signal, Steer) and signal.pin else said)
    if state.ending and state.ending.status in _ENDS_OF_A_TURN:
        budget.start_turn(state)
    state.answer = None
    for call in state.calls_in("sleeping"):
        steps.answer(state, call, prompts.WOKEN)


def _awaiting(state: RunState, awaited: list[str] | None, *call_states: str) -> list[Call]:
    return [call for call in state.calls_in(*call_states) if awaited is None or call.id in awaited]


def _target(state: RunState, signal: Signal, awaited: list[str] | None, *call_states: str) -> Call:
    calls = [call for call in _awaiting(state, awaited, *call_states) if signal.call_id in ("", call.id)]
    if len(calls) != 1:
        raise SignalRejected("it must name one of the pending calls" if calls else "no such call is pending")
    if signal.needs_approver and (why := may_not_approve(signal.sender, calls[0].approvers, calls[0].barred)):
        raise SignalRejected(why)
    calls[0].answers += 1
    return calls[0]


def _end(state: RunState, signal: Stop | Finish) -> None:
    _note(state, signal, signal.text)
    if isinstance(signal, Finish):
        steps.end(state, "completed", f"{_who(signal)} gave the answer", signal.text)
    else:
        steps.end(state, "stopped", f"{_who(signal)} stopped the run" + (f": {signal.text}" if signal.text else ""))
    assert state.ending
    state.ending.signal = signal.id
    state.for_children.append(Stop(id=signal.id, who=signal.who))


def _take_over(state: RunState, signal: TakeOver) -> None:
    if signal.id or not state.taken_over:  # A second one from the client takes the place of the first.
        state.takeover = takeover_by(signal, state.uid)
    if state.taken_over:
        raise AlreadySo("the run is taken over already")
    state.taken_over = True
    _note(state, signal, signal.text)
    state.for_children.append(signal)


def _release(state: RunState, signal: Signal) -> None:
    if state.taken_over:
        state.taken_over = state.person_acted = False
        state.for_children.append(release_by(signal))


def _resume(state: RunState, signal: Resume, questions: list[Call]) -> None:
    ending, text = state.ending, signal.text.strip()
    if ending and ending.status == "completed" and not text:
        raise SignalRejected("a completed run needs a follow-up")
    if signal.call and signal.call not in [call.id for call in questions]:
        raise SignalRejected("that question is not waiting for an answer")
    halted = ending or questions or waiting_for(state) not in (None, "approval", "question")
    # The client sends `resume` to a run that is merely left without a worker, and that one must not be lost.
    if not halted and not signal.id:
        raise SignalRejected("the run is not waiting for that")
    _note(state, signal, ", ".join(f"{limit} +{amount:g}" for limit, amount in signal.amounts().items()))
    if state.taken_over and (text or state.person_acted or any(call.by_person for call in state.calls)):
        # What the model asked for before the person stepped in may now be wrong, or done already.
        steps.drop_calls(state, "a person took over first. Ask again if it is still needed", also_questions=False)
        state.answer = None
    if questions and (text or not state.taken_over):
        _answer_question(state, questions[0], signal)
    elif text:
        _say(state, signal)
    for call in state.calls_in("ready") if state.rules.mode == "application" else ():
        if not (call.doubted or call.event or call.by_person):
            steps.answer(state, call, prompts.PUT_OFF, "put_off")
    for call in state.calls_in("unknown", "awaiting"):
        call.state = "ready"
    for call in state.calls_in("limit"):
        steps.look_for_room(state, call)
    _release(state, signal)
    budget.top_up(state, signal.amounts())
    is_still_stalled = ending and ending.timed_out and state.hold and state.hold.reason == "stall" and not text
    was_only_capped = (ending.cap if ending else waiting_for(state) == "cap") and not text
    state.ending, state.hold = None, state.hold if is_still_stalled else None
    state.route.not_before = state.route.outages = 0
    if not was_only_capped:  # Or a review that needs two requests would begin again each time.
        _fresh_start(state)


def _steer(state: RunState, signal: Steer) -> None:
    _say(state, signal)
    state.person_acted |= state.taken_over
    if signal.now:
        steps.drop_calls(state, "a person interrupted")
    if state.ending and state.ending.status == "completed":
        state.ending = None
    if state.hold and state.hold.reason == "stall":
        state.hold = None
    _fresh_start(state)


def _send(state: RunState, signal: Send, was_asked: bool) -> None:
    ending, questions = state.ending, state.calls_in("question")
    if ending and ending.status not in _ENDS_OF_A_TURN:
        raise SignalRejected(f"the run is {ending.status}, and only `resume` goes on from that")
    if ending and budget.spent_limit(state) and not state.rules.turn_budget:
        raise SignalRejected("the run's budget is spent. `resume` can add to it")
    if signal.holes:
        _say(state, signal)
        if not ending:  # It is no person's word, so it ends no wait for one, and clears no streak.
            state.reads = {}
            return
    elif was_asked and not signal.attachments:
        _answer_question(state, questions[0], signal)
    else:
        for question in questions[:1]:
            steps.answer(state, question, prompts.ANSWER_FOLLOWS if was_asked else prompts.CROSSED)
        _say(state, signal)
    state.ending = None
    if state.hold and state.hold.reason == "stall":
        state.hold = None
    _fresh_start(state)


def _answer_question(state: RunState, question: Call, signal: Send | Resume) -> None:
    steps.answer(state, question, (text := signal.text.strip()) or prompts.NO_ANSWER)
    if text:
        state.record(Said(text=text, question=preview(question.text, 300), **_signed(signal)))


def _approve(state: RunState, signal: Approve, call: Call) -> None:
    always, why = signal.always and not call.approvers, signal.text.strip()
    only_edits = bool(call.approvers) and signal.arguments is not None  # Whoever changes it is not its approver.
    what = EDIT if only_edits else signal.kind
    _note_answer(state, signal, call, "for the rest of the run" * always, ", ", what=what, why=why)
    call.approver = Sender(**_signed(signal))
    if only_edits:
        state.occasion = EDIT  # The next wait has a notice and a deadline of its own.
    is_checked_again = state.rules.mode == "application" and call.effect != "read" and not call.by_person
    if is_checked_again and not (call.doubted or only_edits):
        steps.answer(state, call, prompts.PUT_OFF, "put_off")
    elif signal.arguments is None:
        call.state = "ready"
    else:
        call.state, call.edit = "unvetted", signal.arguments
    if always:
        state.allowed += (allowed := [f"{call.tool}: {ask}" for ask in call.asks])
        state.allowed_by |= dict.fromkeys(allowed, call.approver)
        steps.admit(state, state.calls_in("approval"))
    state.reads = {}


def _deny(state: RunState, signal: Deny, call: Call) -> None:
    _note_answer(state, signal, call, signal.text.strip(), " ")
    if call.doubted:  # Only its next try is denied.
        steps.answer(state, call, f"{prompts.SKIPPED.format(who=_who(signal))} {signal.text}".strip(), "unknown")
    else:
        steps.answer(state, call, prompts.DENIED.format(who=_who(signal), reason=signal.text).strip(), "denied")
    _fresh_start(state)


def _resolve(state: RunState, signal: Resolve, call: Call) -> None:
    _note_answer(state, signal, call, signal.gist, ": ")
    if signal.retry:
        call.approver = signal.sender if call.approvers else call.approver
        call.state, call.generation = "ready", call.generation + 1
    elif signal.skip:
        steps.answer(state, call, prompts.SKIPPED.format(who=_who(signal)), "unknown")
    else:
        steps.answer(state, call, signal.happened or prompts.DONE, note=prompts.RESOLVED.format(who=_who(signal)))
    _fresh_start(state)


def _recheck(state: RunState, signal: Recheck) -> None:
    for call in state.calls_in("unknown", "awaiting", "limit"):
        if call.id == signal.call and call.state == "limit":
            steps.look_for_room(state, call)
        elif call.id == signal.call:
            call.state = "ready"


def _call(state: RunState, signal: CallTool) -> None:
    if not waiting_for(state):
        raise SignalRejected("the run is not waiting")
    call = _add_call(state, signal, signal.tool, signal.arguments or {})
    call.state, call.edit = "unvetted", signal.arguments or {}


def _undo(state: RunState, signal: Undo) -> None:
    if not (waiting_for(state) or state.ending):
        raise SignalRejected("the run is neither waiting nor finished")
    arguments: Json = {"only": signal.only} if signal.only else {"to": signal.to}
    call = _add_call(state, signal, UNDO_TOOL, arguments)
    call.arguments, call.effect, call.interruptible = arguments, "idempotent", False


def _apply(state: RunState, signal: Apply) -> None:
    if state.rules.mode != "application" or not state.ending:
        raise SignalRejected(BEING_APPLIED if state.rules.mode == "application" else "it applies nothing")
    state.record(
        Order(why=signal.text.strip(), **signal.model_dump(include=signal.asked_fields() - {"text"}) | _signed(signal))
    )
    for call in state.calls_in("unknown"):
        call.state = "ready"
    state.ending, state.hold, state.specialist = None, None, state.specialist * bool(state.calls)
    _fresh_start(state)


def _add_call(state: RunState, signal: Signal, tool: str, arguments: Json) -> Call:
    """A person's call goes before the model's."""
    state.person_calls += 1
    request = ToolCall(id=f"p{state.person_calls}", tool=tool, arguments=arguments)
    state.record(Action(call=request, signal=signal.id, **_signed(signal)))
    call = Call(id=request.id, tool=tool, who=_who(signal), caller=Sender(**_signed(signal)))
    state.calls.insert(sum(other.by_person for other in state.calls), call)
    return call
