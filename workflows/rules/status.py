"""Where a run stands, and what moves it on, in words for the commands and for the Temporal UI."""

import json
import re
from datetime import UTC, datetime

from perdure.protocol.labels import command, plan_lines
from perdure.protocol.state import Call, Ending, RunState
from perdure.protocol.status import Pending, Reason, RunStatus

from . import budget
from .moves import CALL_REASONS, Wait, agent_move

_MORE = {"steps": "--steps 30", "tokens": "--tokens 100000", "usd": "--usd 1", "time": "--time 30m"}
_SIGNALS: dict[Reason | None, str] = {
    None: "`steer` with a text, `takeover` or `stop`",
    "takeover": "`resume` (a text is a note to the model), `finish` with the answer, or `stop`",
    "approval": "`approve` or `deny`, with the call's id as a text if several are pending",
    "question": "`resume` with the answer as a text",
    "stall": "`resume` with advice as a text, or `stop`",
    "budget": '`resume` with more budget, such as `{"steps": 30}`, or `stop`',
    "unknown_effect": '`resolve` with `{"happened": "the result"}`, `"retry"` or `"skip"`',
    "provider": "`resume` to try at once, or `stop`",
}


def waiting_for(state: RunState) -> Reason | None:
    if state.ending:
        return None
    if any(call.by_person for call in state.calls_in("unknown")):
        return "unknown_effect"
    move = agent_move(state)
    return move.reason if isinstance(move, Wait) else None


def child_id(state: RunState, call: Call) -> str:
    return f"{state.id}.{call.id}"


def status_of(state: RunState) -> RunStatus:
    reason = waiting_for(state)
    pending = state.calls_in(*CALL_REASONS) if reason else []
    status = RunStatus(
        id=state.id,
        agent=state.rules.agent,
        status="waiting" if reason else "running",
        waiting_for=reason,
        pending=[
            Pending(call=c.id, tool=c.tool, arguments=c.arguments, waiting_for=CALL_REASONS[c.state]) for c in pending
        ],
        detail=_detail(state, reason),
        usage=state.spent,
        needs_person=bool(reason) and not (reason == "provider" and state.hold and state.hold.may_pass),
        task=state.task,
        budget=state.budget,
        plan=state.plan,
        children=[child_id(state, call) for call in state.calls_in("delegated")],
    )
    if (ending := state.ending) and not ending.needs_summary and not status.children:
        status.status, status.detail = ending.status, _ending_detail(state, ending)
        status.answer, status.output, status.verified = ending.answer, ending.output, ending.verified
    return status


def _detail(state: RunState, reason: Reason | None) -> str:
    resume = command("resume", state.id)
    match reason:
        case "takeover":
            return f"A person has taken over. To hand it back: {resume}"
        case "approval":
            return "\n".join(_approval_detail(state, call) for call in state.calls_in("approval"))
        case "question":
            return f'The agent asks: {state.calls_in("question")[0].text}\nTo answer: {resume} "your answer"'
        case "unknown_effect":
            call = state.calls_in("unknown")[0]
            resolve = command("resolve", state.id, f'{call.id} --happened "result"')
            return f"It is not known whether {call.tool} took effect. Check, then: {resolve} (or --retry, or --skip)"
        case "budget":
            limit = "time" if budget.out_of_time(state) else budget.spent_limit(state) or "steps"
            return f"{_sentence(budget.describe_spent(state, limit))} To go on: {resume} {_MORE[limit]}"
        case "stall" if state.hold:
            return f'{_sentence(state.hold.cause)} To go on: {resume} "your advice"'
        case "provider" if state.hold:
            advice = "The run keeps trying. To try now" if state.hold.may_pass else "Mend that, then"
            return f"{_sentence(state.hold.cause)}\n{advice}: {resume}"
    if sleeping := state.calls_in("sleeping"):
        return f"Sleeping until {datetime.fromtimestamp(sleeping[0].not_before, UTC):%Y-%m-%d %H:%M:%S} UTC."
    return ""


def _approval_detail(state: RunState, call: Call) -> str:
    why = "; ".join(filter(None, [*call.asks, call.text]))
    return f"{call.tool} needs approval{f' ({why})' if why else ''}: {command('approve', state.id, call.id)}"


def _ending_detail(state: RunState, ending: Ending) -> str:
    parts = [_sentence(ending.cause)] if ending.cause else []
    parts += [f"It is not known whether {call.tool} ({call.id}) took effect." for call in state.calls if call.doubted]
    if ending.status != "completed":
        limit = budget.spent_limit(state)
        parts.append(f"To go on: {command('resume', state.id, _MORE[limit] if limit else '')}")
    return " ".join(parts)


def _sentence(text: str) -> str:
    text = text[0].upper() + text[1:] if text.startswith(("the ", "every ")) else text
    return text if text.endswith((".", "?", "!")) else f"{text}."


def details_page(status: RunStatus) -> str:
    """Markdown for the Temporal UI."""
    spent = [status.usage.out_of(limit, amount) for limit, amount in status.budget.items()]
    lines = [
        f"**State:** {status.status}" + (f" for {status.waiting_for}" if status.waiting_for else ""),
        _quoted([status.detail, *(f"{p.call} {p.tool} {json.dumps(p.arguments)}" for p in status.pending)]),
        "" if status.finished else f"**Send the signal** {_SIGNALS[status.waiting_for]}.",
        f"**Budget:** {', '.join(spent)}",
        "**Task**\n" + _quoted([status.task]),
        "**Plan**\n" + _quoted(plan_lines(status.plan)) if status.plan else "",
        "**Child runs**\n" + _quoted(status.children) if status.children else "",
    ]
    return "\n\n".join(filter(None, lines))


def _quoted(lines: list[str]) -> str:
    """A code block that the text cannot break out of, so that it stays text."""
    text = "\n".join(filter(None, lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}\n{text}\n{fence}" if text else ""
