"""What follows from asking the model, and from reviewing its answer."""

from perdure.protocol.activities import AskInput, AskResult, Cursor, ReviewResult
from perdure.protocol.limits import MAX_OVERFLOWS
from perdure.protocol.state import Ending, Hold, RunState
from perdure.protocol.transcript import Happening

from . import budget, steps

_FALLBACK_OUTAGES = 4
"""A fallback model is used for this many times `timing.outage`, and then the first model is tried again."""
_MAX_DOUBLINGS = 4


def next_ask(state: RunState, at: Cursor) -> AskInput:
    route = state.route
    if route.model and state.now - route.since > _FALLBACK_OUTAGES * state.rules.timing.outage and route.since:
        route.model, route.since, route.probing, route.not_before = 0, 0, True, 0
    return AskInput(
        at=at,
        left={limit: amount for limit, amount in budget.left(state).items() if limit != "steps"},
        model=route.model,
        window_tokens=route.windows.get(route.model),
        probing=route.probing,
        answered=route.answered,
        compacted=state.compaction == "done",
        reasks=state.streaks.reasks,
        paid_faults=state.streaks.paid_faults,
    )


def take_reply(state: RunState, asked: AskResult) -> None:
    route, streaks = state.route, state.streaks
    route.not_before = 0
    match asked.verdict:
        case "calls" | "answer":
            _note_answered(state)
            streaks.reasks = streaks.overflows = 0
            steps.open_step(state, asked)
        case "again":
            _note_answered(state)
            streaks.reasks += 1
        case "compact":
            state.compaction = "due"
        case "overflow" if streaks.overflows >= MAX_OVERFLOWS:
            steps.end(state, "failed", f"the request does not fit the model's window, even compacted. {asked.text}")
        case "overflow":
            streaks.overflows += 1
            state.compaction = "due"
            if asked.window_tokens:
                route.windows[route.model] = asked.window_tokens
        case "later":
            route.not_before = state.now + asked.delay_seconds
        case "unavailable":
            streaks.paid_faults += asked.usage.tokens > 0
            _fall_back(state, asked)
        case "unaffordable":
            state.short_of, state.needs = asked.limit, asked.needs
        case "failed":
            steps.end(state, "failed", asked.text)


def _note_answered(state: RunState) -> None:
    route = state.route
    route.answered, route.probing, route.outages, state.compaction = True, False, 0, ""
    state.streaks.paid_faults = 0
    if route.model and not route.since:
        route.since = state.now


def _fall_back(state: RunState, asked: AskResult) -> None:
    route = state.route
    route.model, route.since, route.probing, state.compaction = route.model + 1, 0, route.outages > 0, ""
    if route.model < state.rules.models:
        if not route.outages:
            state.record(Happening(what="fallback", text=asked.text))
        return
    pause = state.rules.timing.outage * 2 ** min(route.outages, _MAX_DOUBLINGS)
    route.model, route.probing, route.outages = 0, True, route.outages + 1
    route.not_before = state.now + max(pause, asked.delay_seconds)
    state.hold = Hold(reason="provider", cause=asked.text, may_pass=route.answered and not asked.denied)
    if route.outages == 1:
        route.down_since = state.now
        state.record(Happening(what="outage", text=asked.text))


def take_review(state: RunState, reviewed: ReviewResult) -> None:
    match reviewed.verdict:
        case "accept":
            state.ending = Ending(
                status="completed",
                cause=reviewed.text,
                answer=state.answer,
                output=reviewed.output,
                verified=reviewed.verified,
            )
        case "invalid":
            steps.end(state, "failed", reviewed.text, state.answer)
        case "reflect":
            state.streaks.reflected = True
        case "object":
            state.streaks.objections += 1
        case "nothing":
            return
    state.answer = None
