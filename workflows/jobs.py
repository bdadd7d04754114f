"""The moves that need an activity. Each sends the job, and hands the verdict to a pure rule."""

from operator import attrgetter

from perdure.protocol import prompts
from perdure.protocol.activities import (
    ActivityResult,
    AskResult,
    CallInput,
    CallOutcome,
    CompactInput,
    Picked,
    PickInput,
    ReviewInput,
    ReviewResult,
    SummariseInput,
    SummaryResult,
)
from perdure.protocol.budget import Amounts
from perdure.protocol.captions import call_label
from perdure.protocol.state import Call
from perdure.protocol.transcript import Happening

from .dispatcher import Dispatcher
from .rules import budget, picks, replies, steps

_ends, _interrupts, _outdates_request = map(attrgetter, ("ends_the_run", "interrupts", "outdates_request"))


async def ask_model(dispatcher: Dispatcher) -> None:
    state = dispatcher.state
    job = replies.next_ask(state, dispatcher.cursor())
    summary = f"{state.step + 1} · ask the model"
    if asked := await dispatcher.race("ask_model", job, AskResult, summary, _outdates_request):
        replies.take_reply(state, asked)


async def pick_call(dispatcher: Dispatcher) -> None:
    state = dispatcher.state
    job = PickInput(at=dispatcher.cursor(), specialist=state.specialist)
    if picked := await dispatcher.race("pick_call", job, Picked, f"{state.step + 1} · pick from the rehearsal", _ends):
        picks.take_pick(state, picked)


async def compact(dispatcher: Dispatcher) -> None:
    state, route = dispatcher.state, dispatcher.state.route
    job = CompactInput(
        at=dispatcher.cursor(),
        left=budget.left(state),
        model=route.model,
        window_tokens=route.windows.get(route.model),
        overflowed=state.streaks.overflows > 0,
    )
    done = await dispatcher.race(
        "compact", job, ActivityResult, f"{state.step + 1} · compact the context", _outdates_request
    )
    if done and done.head and not done.halt:
        state.compaction = "done"


async def review(dispatcher: Dispatcher) -> None:
    state, streaks = dispatcher.state, dispatcher.state.streaks
    if not (state.rules.reviews or (state.rules.nudges and state.answer_is_unfinished)):
        replies.take_review(state, ReviewResult(verdict="accept"))
        return
    job = ReviewInput(
        at=dispatcher.cursor(),
        left=budget.left(state),
        answer=state.answer or "",
        objections=streaks.objections,
        reflected=streaks.reflected,
    )
    reviewed = await dispatcher.race(
        "review", job, ReviewResult, f"{state.step} · review the answer", _outdates_request
    )
    # A signal that came meanwhile must find the run still open, so the answer is reviewed again after it.
    if reviewed and not (dispatcher.received() and reviewed.verdict == "accept"):
        replies.take_review(state, reviewed)


async def summarise(dispatcher: Dispatcher) -> None:
    state, route = dispatcher.state, dispatcher.state.route
    assert state.ending
    job = SummariseInput(
        at=dispatcher.cursor(),
        left=budget.left(state),
        model=route.model,
        cause=state.ending.cause,
        ask_model=state.ending.status == "budget_exhausted",
    )
    done = await dispatcher.race("summarise", job, SummaryResult, "sum up", _ends)
    if not done or not done.text:
        job = SummariseInput(at=dispatcher.cursor(), cause=job.cause)
        done = await dispatcher.run("summarise", job, SummaryResult, "sum up from the record")
    state.ending.answer, state.ending.needs_summary = done.text, False


async def vet(dispatcher: Dispatcher, call: Call) -> None:
    """Pass arguments that a person wrote through the gate."""
    job = CallInput(at=dispatcher.cursor(), call=call)
    vetted = (await dispatcher.run("vet_call", job, CallOutcome, f"{call.id} · check {call.tool}")).call
    assert vetted
    vetted.answers = call.answers
    dispatcher.state.calls[dispatcher.state.calls.index(call)] = vetted
    if vetted.state == "approval" and vetted.text:
        text = f"{call.id} {call.tool}: {vetted.text}"
        dispatcher.state.record(
            Happening(what="not approved", text=text, call=call.id, tool=call.tool, remark=vetted.text)
        )
    elif vetted.refusal == "role":
        steps.turn_away(dispatcher.state, vetted, call.tool)
    else:
        steps.admit(dispatcher.state, [vetted])


async def run_calls(dispatcher: Dispatcher, batch: list[Call]) -> None:
    state = dispatcher.state
    if not (batch := [call for call in batch if not steps.reuse(state, call)]):
        return
    left: Amounts = {"time": budget.left(state)["time"]} if "time" in state.budget else {}
    if len(batch) == 1 and batch[0].quick:  # For replay. A new try is declined at once.
        job = CallInput(at=dispatcher.cursor(), left=left, call=batch[0])
        if (quick := await dispatcher.try_locally("quick_read", job, CallOutcome, _label(job.call))) and quick.result:
            steps.take_outcome(state, job.call, quick)
            return
    at = dispatcher.cursor()
    jobs = [CallInput(at=at, left=left, call=call) for call in batch]
    handles = [dispatcher.start("run_call", job, CallOutcome, _label(job.call)) for job in jobs]
    outcomes = await dispatcher.supervise(handles, _interrupts if batch[0].interruptible else _ends)
    for call, outcome in zip(batch, outcomes, strict=True):
        if not outcome and call.effect in ("once", "idempotent"):
            outcome = await dispatcher.run(
                "end_call", CallInput(at=dispatcher.cursor(), call=call), CallOutcome, f"{call.id} · end it"
            )
        if outcome:
            steps.take_outcome(state, call, outcome)
        else:
            steps.answer(state, call, prompts.INTERRUPTED, "interrupted")


def _label(call: Call) -> str:
    return f"{call.id.partition('.')[0]} · {call_label(call.tool, call.arguments)}"
