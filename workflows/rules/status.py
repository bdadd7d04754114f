"""Where a run stands, and what moves it on, in words for the commands and for the Temporal UI."""

import json
import re

from perdure.protocol.captions import plan_lines
from perdure.protocol.signals import name_wait
from perdure.protocol.state import APPLICATION, Call, Ending, Hold, RunState
from perdure.protocol.status import RunStatus, add_not_done, describe_wait, moment
from perdure.protocol.text import command_line, sentence, visible
from perdure.protocol.waits import CALL_REASONS, MORE, WAITS, Pending, Reason

from . import budget
from .moves import Wait, agent_move, held_until

_EMBEDDED = "On the embedded server only `stop` and `takeover` count from here. For the rest, use `perdure`."
_WHILE_RUNNING = "`steer` with a text, `takeover` or `stop`"


def waiting_for(state: RunState) -> Reason | None:
    if state.ending:
        return None
    if own := [call for call in state.calls_in(*CALL_REASONS) if call.by_person]:
        return CALL_REASONS[own[0].state]
    move = agent_move(state)
    return move.reason if isinstance(move, Wait) else None


def wait_id(state: RunState, call_id: str = "") -> str:
    """The name of that call's wait or, with no call, of the run's wait or ending. Empty if there is none."""
    reason = waiting_for(state)
    for call in state.calls_in(*CALL_REASONS):
        if call.id == call_id or (not call_id and CALL_REASONS[call.state] == reason):
            asked = call.tool, call.whole or call.arguments
            return name_wait(state.uid, call.id, call.state, call.generation, call.answers, *asked)
    if call_id or not (reason or state.ending):
        return ""
    if reason == "takeover":
        return (state.takeover and state.takeover.wait_id) or name_wait(state.uid, reason, state.answers)
    return name_wait(state.uid, state.ending.status if state.ending else reason, state.step, state.answers)


def child_id(state: RunState, call: Call) -> str:
    return f"{state.id}.{call.id}"


def status_of(state: RunState) -> RunStatus:
    reason = waiting_for(state)
    hold = state.hold if state.hold and state.hold.reason == reason else None
    pending = [] if state.ending else state.calls_in(*CALL_REASONS)
    status = RunStatus(
        id=state.id,
        agent=state.rules.agent,
        status="waiting" if reason else "running",
        waiting_for=reason,
        wait_id=wait_id(state) if reason else "",
        pending=[_pending(call, wait_id(state, call.id)) for call in pending],
        takeover=state.takeover if state.taken_over else None,
        usage=state.spent,
        needs_person=bool(reason and WAITS[reason].is_for_a_person and not (hold and hold.may_pass)),
        task=state.task,
        budget=state.budget,
        plan=state.plan,
        files=state.files,
        rehearsal=state.rules.mode == "rehearsal",
        children=[child_id(state, call) for call in state.calls_in("delegated")],
    )
    status.labels, status.started_at = state.labels, moment(state.started_at) if state.started_at else None
    status.applies = state.id.removesuffix(APPLICATION) if state.rules.mode == "application" else None
    status.submitter, status.submitter_verified = state.rules.submitter.who or None, state.rules.submitter.is_verified
    status.agent_version = state.rules.agent_version or None
    _add_facts(status, state, hold)
    status.deadline = moment(deadline) if (deadline := deadline_of(state, status)) else None
    status.detail = describe_wait(status)
    if (ending := state.ending) and not ending.needs_summary and not status.children:
        status.status, status.detail = ending.status, _ending_detail(state, ending)
        status.answer, status.output, status.verified = ending.answer, ending.output, ending.verified
        status.cause, status.cap, status.wait_id = ending.cause or None, ending.cap, wait_id(state)
        add_not_done(status, ending.not_done)
    since = moment(began_waiting(state, status))
    status.ended_at, status.waiting_since = since if status.finished else None, since if reason else None
    return status


def began_waiting(state: RunState, status: RunStatus) -> float:
    """When the wait or the ending began. An outage is one wait, however often the model is tried."""
    if status.waiting_for == "provider" and state.route.down_since:
        return state.route.down_since
    return state.since if state.occasion == occasion_of(status) else state.now


def deadline_of(state: RunState, status: RunStatus) -> float | None:
    is_for_a_person = status.waiting_for and WAITS[status.waiting_for].is_for_a_person
    if state.rules.wait_timeout is None or state.taken_over or not is_for_a_person:
        return None
    return began_waiting(state, status) + state.rules.wait_timeout


def occasion_of(status: RunStatus) -> str:
    """Changes when a wait or an ending begins."""
    if status.status == "running":
        return ""
    return " ".join([status.waiting_for or status.status, *(pending.call for pending in status.pending[-1:])])


def _pending(call: Call, name: str) -> Pending:
    reasons = list(filter(None, [*call.asks, call.text])) if call.state == "approval" else []
    pending = Pending(call=call.id, tool=call.tool, arguments=call.arguments, reasons=reasons, wait_id=name)
    pending.waiting_for, pending.origins = CALL_REASONS[call.state], call.origins if call.state == "approval" else {}
    pending.approvers, pending.barred = call.approvers, call.barred
    return pending


def _add_facts(status: RunStatus, state: RunState, hold: Hold | None) -> None:
    """What the wait is about."""
    match status.waiting_for:
        case "question":
            status.question = state.calls_in("question")[0].text
        case "budget":
            status.limit = "time" if budget.out_of_time(state) else budget.spent_limit(state) or "steps"
            status.cause = budget.describe_spent(state, status.limit)
        case "limit":
            call = state.calls_in("limit")[0]
            status.cause, status.until = call.text, moment(call.not_before) if call.not_before else None
        case _ if hold:
            status.cause, status.cap = hold.cause, hold.cap
            status.until = moment(until) if (until := held_until(state, hold)) else None
        case "event" if event := state.calls_in("awaiting")[0].event:
            status.event_key, status.until = event.key, moment(event.until) if event.until else None
        case None if sleeping := state.calls_in("sleeping"):
            status.delay, status.until = "sleep", moment(sleeping[0].not_before)


def _ending_detail(state: RunState, ending: Ending) -> str:
    is_worded = state.rules.mode == "application" and ending.status == "blocked"  # It ends with a diff.
    parts = [ending.cause if is_worded else sentence(ending.cause)] if ending.cause else []
    parts += [f"It is not known whether {call.tool} ({call.id}) took effect." for call in state.calls if call.doubted]
    if ending.status != "completed" and state.rules.mode != "application":
        limit = budget.spent_limit(state)
        parts.append(f"To go on: {command_line('resume', state.id, MORE[limit] if limit else '')}")
    return " ".join(parts)


def details_page(status: RunStatus) -> str:
    """Markdown for the Temporal UI."""
    spent = [status.usage.out_of(limit, amount) for limit, amount in status.budget.items()]
    signals = WAITS[status.waiting_for].signals if status.waiting_for else _WHILE_RUNNING
    lines = [
        "**Rehearsal:** its effects are only noted." * status.rehearsal,
        f"**State:** {status.status}" + (f" for {status.waiting_for}" if status.waiting_for else ""),
        _quoted([status.detail, *(f"{p.call} {p.tool} {json.dumps(p.arguments)}" for p in status.pending)]),
        "" if status.finished else f"**Send the signal** {signals}. {_EMBEDDED}",
        f"**Budget:** {', '.join(spent)}",
        "**Task**\n" + _quoted([status.task]),
        "**Plan**\n" + _quoted(plan_lines(status.plan)) if status.plan else "",
        "**Child runs**\n" + _quoted(status.children) if status.children else "",
    ]
    return "\n\n".join(filter(None, lines))


def _quoted(lines: list[str]) -> str:
    """A code block that the text cannot break out of, so that it stays text."""
    text = visible("\n".join(filter(None, lines)))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}" if text else ""
