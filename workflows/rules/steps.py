"""The life of a step: it opens with a reply, gathers results, and is judged when its last call is settled."""

from perdure.protocol import prompts
from perdure.protocol.activities import AskResult, CallOutcome
from perdure.protocol.budget import Usage
from perdure.protocol.captions import call_label
from perdure.protocol.limits import MAX_UNKNOWN_NAME_STEPS
from perdure.protocol.state import CODE_TOOL, Call, Ending, Hold, Read, RunState, Tally
from perdure.protocol.status import Finished
from perdure.protocol.text import count, preview
from perdure.protocol.transcript import LIMIT_TRIED, WOULD_ASK, Happening, Outcome, Plan, Result, Said, with_files

from . import budget

_REMEMBERED_PROGRESS_KEYS = 500
_REMEMBERED_READS = 32
_TOLD_ANSWER_CHARS = 1500


def open_step(state: RunState, asked: AskResult) -> None:
    state.step += 1
    budget.charge(state, Usage(steps=1))
    calls = asked.calls
    state.tally = Tally(
        thinking=preview(asked.text),
        context_tokens=asked.context_tokens,
        usd=asked.usage.usd,
        actions=[call_label(call.tool, call.arguments) for call in calls],
        only_unknown_names=bool(calls) and all(call.refusal == "name" for call in calls),
        only_code=bool(calls) and all(call.is_control(CODE_TOOL) for call in calls),
    )
    if asked.verdict == "answer":
        state.answer, state.answer_is_unfinished = asked.text, asked.is_unfinished
    state.calls += calls
    admit(state, calls)


def admit(state: RunState, calls: list[Call]) -> None:
    """Act on the gate's verdicts."""
    for call in calls:
        if call.refusal:
            answer(state, call, call.text, "not_run")
        elif call.state == "approval" and state.rules.mode == "rehearsal":
            call.state, why = "ready", "; ".join(filter(None, call.asks))
            text = f"{call.id} {call.tool}" + (why and f": {why}")
            state.record(Happening(what=WOULD_ASK, text=text, call=call.id, tool=call.tool, reasons=call.asks))
        elif call.state == "approval" and is_allowed(state, call):
            allowers = (state.allowed_by.get(f"{call.tool}: {ask}") for ask in reversed(call.asks))
            call.state, call.approver = "ready", next(allowers, None)
    if blocked := next((call for call in calls if call.refusal == "blocked" and not call.by_person), None):
        end(state, "blocked", blocked.text)


def turn_away(state: RunState, call: Call, typed_name: str) -> None:
    """A person's call for which they lack the role. Only the gate could tell, so their command is refused now."""
    for verdict in [each for each in state.verdicts if (each.who, each.gist) == (call.who, typed_name)][-1:]:
        verdict.refusal = call.text
    text = f"{call.id} {call.tool}: {call.text}"
    state.record(Happening(what="deny", text=text, call=call.id, tool=call.tool, remark=call.text))
    answer(state, call, call.text, "denied")


def is_allowed(state: RunState, call: Call) -> bool:
    return not call.approvers and all(f"{call.tool}: {ask}" in state.allowed for ask in call.asks)


def take_outcome(state: RunState, call: Call, outcome: CallOutcome) -> None:
    is_timed = outcome.verdict in ("later", "sleep") or (outcome.verdict == "limit" and outcome.delay_seconds)
    call.not_before = state.now + outcome.delay_seconds if is_timed else 0
    if outcome.event:  # An event is taken once, so its result is never reused.
        call.event, call.reuse_key, call.doubted, state.uses_events = outcome.event, "", False, True
    match outcome.verdict:
        case "result" if outcome.result:
            _take_result(state, call, outcome, outcome.result)
        case "unknown" if state.rules.on_unknown_effect == "tell_model":
            answer(state, call, prompts.UNKNOWN_EFFECT, "unknown")
        case "unknown":
            call.state, call.doubted = "unknown", True
        case "approval":
            call.state, call.asks = "approval", list(dict.fromkeys([*call.asks, *outcome.asks]))
            if shown := outcome.call:
                call.arguments, call.whole, call.tool_version = shown.arguments, shown.whole, shown.tool_version
                call.approvers, call.barred = shown.approvers, list(dict.fromkeys([*call.barred, *shown.barred]))
            admit(state, [call])
        case "limit":
            call.state, call.text = "limit", outcome.text
            state.record(Happening(what="limit", text=outcome.text))
        case "question":
            call.state, call.text = "question", outcome.text
        case "sleep":
            call.state = "sleeping"
        case "event":
            call.state = "awaiting"
        case "delegate":
            call.state, call.text, call.queue = "queued", outcome.text, outcome.queue
        case "script" if outcome.call:
            call.state, call.script = "scripting", outcome.script
            state.calls.insert(state.calls.index(call), outcome.call)
            admit(state, [outcome.call])


def _take_result(state: RunState, call: Call, outcome: CallOutcome, result: Result) -> None:
    if outcome.entry:
        state.record(outcome.entry)
    if isinstance(outcome.entry, Plan):
        state.plan = outcome.entry.stages
    state.files = with_files(state.files, result.files)
    is_new = bool(outcome.news) and outcome.news not in state.seen
    if is_new:
        state.seen = [*state.seen[-_REMEMBERED_PROGRESS_KEYS:], outcome.news]
    if call.reuse_key and result.ok:
        state.reads = dict(list(state.reads.items())[-_REMEMBERED_READS:])
        state.reads[call.reuse_key] = Read(at=state.now, result=result)
    settle(state, call, result, outcome.text, progress=is_new or outcome.paused)


def reuse(state: RunState, call: Call) -> bool:
    """Settle a read with the result that it had a moment ago, if there is one."""
    read = state.reads.get(call.reuse_key)
    if not read or state.now - read.at > state.rules.timing.reuse or call.by_person or call.script_id:
        return False
    settle(state, call, _with_note(read.result, prompts.REUSED, repeat="reused"), prompts.REUSED)
    return True


def answer(state: RunState, call: Call, text: str, outcome: Outcome = "done", *, note: str = "") -> None:
    """Settle a call with text that did not come from its tool."""
    settle(state, call, Result(text=text, outcome=outcome, note=note))


def settle(state: RunState, call: Call, result: Result, shown: str = "", progress: bool = False) -> None:
    state.calls.remove(call)
    if call.effect != "read":
        state.reads = {}
    if call.by_person:
        state.person_acted |= call.effect != "read" and state.taken_over
    elif state.tally:
        state.tally.progressed |= progress
        if not call.script_id:
            state.tally.succeeded |= result.ok
            state.tally.observations.append(preview(shown or result.text))
            state.tally.early.append((call, result))
            _count_in_order(state, state.tally)
            return
    _record_result(state, call, result)


def _count_in_order(state: RunState, tally: Tally) -> None:
    """A call that is refused or reused is settled at once, ahead of those that the model made before it."""
    settled, tally.early = sorted(tally.early, key=lambda pair: _position(pair[0])), []
    for call, result in settled:
        is_ahead = any(_precedes(other, call) for other in state.calls)
        if is_ahead and (call.refusal == "arguments" or result.repeat == "reused") and not state.ending:
            tally.early.append((call, result))
        else:
            _record_result(state, call, _count_failure(state, call, result))


def _position(call: Call) -> int:
    return int(call.id.rpartition(".")[2])


def _precedes(other: Call, call: Call) -> bool:
    return other.tool == call.tool and not (other.by_person or other.script_id) and _position(other) < _position(call)


def _record_result(state: RunState, call: Call, result: Result) -> None:
    state.record(result.model_copy(update={"call": call.id}))
    for twin in call.twins:
        state.record(_with_note(result, prompts.TWIN, call=twin, repeat="twin"))
    for script in state.calls_in("scripting"):
        if script.id == call.script_id and script.script:
            script.state, script.script.feed = "ready", result


def _count_failure(state: RunState, call: Call, result: Result) -> Result:
    failures = state.streaks.tool_failures
    times = failures.pop(call.tool, 0) + 1
    # A call that a person denied or dropped did not fail, and the model must not look for a way around them.
    if result.ok or not (result.ran or call.refusal == "arguments"):
        return result
    failures[call.tool] = times
    return _with_note(result, prompts.TRY_ANOTHER_WAY.format(tool=call.tool, times=times)) if times > 1 else result


def _with_note(result: Result, note: str, **changes: str) -> Result:
    return result.model_copy(update={"note": f"{result.note} {note}".strip(), **changes})


def drop_calls(state: RunState, why: str, *, also_questions: bool = True) -> None:
    """Answer the calls that have not started. One that may have had its effect stays until that is known."""
    for call in list(state.calls):
        kept = call.doubted or call.state == "delegated" or (call.state == "question" and not also_questions)
        if kept or (call.by_person and not state.ending):
            continue
        if call.event:
            answer(state, call, prompts.STOPPED_WAITING, "interrupted")
        elif call.script:
            answer(state, call, prompts.INTERRUPTED, "partly_done", note=prompts.PARTLY_DONE)
        elif call.state == "sleeping":
            answer(state, call, prompts.INTERRUPTED, "interrupted")
        else:
            answer(state, call, prompts.NOT_RUN.format(why=why), "not_run")
        state.streaks.tool_failures.pop(call.tool, None)


def end(state: RunState, status: Finished, cause: str, answer: str | None = None) -> None:
    """End the run. Unless a person ended it or there is an answer, a summary takes the answer's place."""
    state.ending = Ending(status=status, cause=cause, answer=answer)
    state.ending.needs_summary = answer is None and status != "stopped"
    state.taken_over, state.hold, state.answer = False, None, None
    drop_calls(state, "the run ended first")
    if state.tally:
        _count_in_order(state, state.tally)
    if status == "completed" and answer:
        text = prompts.FINISHED.format(answer=prompts.shortened(answer, _TOLD_ANSWER_CHARS))
        state.record(Said(text=text, source="perdure", lasting="note"))


def hold_up(state: RunState, hold: Hold) -> None:
    """A batch's total does not come back by itself, so it is not waited for."""
    state.record(Happening(what=hold.reason, text=hold.cause))
    if hold.cap != "batch":
        state.hold = hold
        return
    end(state, "budget_exhausted", hold.cause)
    assert state.ending
    state.ending.cap = hold.cap


def wake(state: RunState) -> None:
    """Let the calls whose time has come go on."""
    for call in state.calls_in("limit"):
        if 0 < call.not_before <= state.now:
            look_for_room(state, call)
    for call in state.calls_in("sleeping", "awaiting"):
        if call.state == "sleeping" and call.not_before <= state.now:
            settle(state, call, Result(text=prompts.SLEPT), progress=True)
        elif call.event and call.event.until and call.event.until <= state.now:
            call.state = "ready"  # The store knows whether the event came first.


def look_for_room(state: RunState, call: Call) -> None:
    """Try again a call that waits for its limit. An application first looks at the rehearsal's reads again."""
    call.state, call.text, call.not_before, call.answers = "ready", "", 0, call.answers + 1
    if state.rules.mode == "application" and not call.doubted:
        state.record(Happening(what=LIMIT_TRIED, text=f"{call.id} {call.tool}"))
        answer(state, call, prompts.PUT_OFF, "put_off")


def close_step(state: RunState) -> Tally | None:
    """If the open step has no calls left, judge it and return its tally."""
    tally = state.tally
    if not tally or any(not call.by_person for call in state.calls):
        return None
    state.tally = None
    if tally.only_code:
        budget.refund_step(state)
    if tally.actions and not state.ending and state.rules.mode != "application":
        _judge(state, tally)
    return tally


def _judge(state: RunState, tally: Tally) -> None:
    streaks, rules = state.streaks, state.rules
    streaks.unknown_name_steps = streaks.unknown_name_steps + 1 if tally.only_unknown_names else 0
    streaks.failed_steps = 0 if tally.succeeded else streaks.failed_steps + 1
    streaks.idle_steps = 0 if tally.progressed else streaks.idle_steps + 1
    if streaks.unknown_name_steps >= MAX_UNKNOWN_NAME_STEPS:
        end(state, "failed", f"the model called only tools that do not exist, {MAX_UNKNOWN_NAME_STEPS} steps in a row")
    elif streaks.failed_steps >= rules.max_failed_steps:
        end(state, "failed", f"every call failed for {count(streaks.failed_steps, 'step')} in a row")
    elif streaks.idle_steps >= rules.stall_steps:
        cause = f"the run stalled: {count(streaks.idle_steps, 'step')} brought nothing new"
        state.record(Happening(what="stall", text=cause))
        if rules.on_stall == "wait":
            state.hold = Hold(reason="stall", cause=cause)
        else:
            end(state, "blocked", cause)
    elif streaks.idle_steps >= max(1, rules.stall_steps - 2):
        _note_last_result(state, prompts.STALL_WARNING.format(steps=streaks.idle_steps))


def _note_last_result(state: RunState, note: str) -> None:
    for index, entry in reversed(list(enumerate(state.unsaved))):
        if isinstance(entry, Result):
            state.unsaved[index] = _with_note(entry, note)
            return
