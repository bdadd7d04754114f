"""The moves that need an activity. Each sends the job, and hands the verdict to a pure rule."""

from perdure.protocol import prompts
from perdure.protocol.activities import Asked, Called, Compact, Done, Review, Reviewed, RunCall, Summarise, Summarised
from perdure.protocol.budget import Amounts
from perdure.protocol.labels import call_label
from perdure.protocol.signals import Signal
from perdure.protocol.state import Call
from perdure.protocol.transcript import Event

from .dispatcher import Link, start
from .rules import budget, replies, steps


def _ends(signal: Signal) -> bool:
    return signal.kind in ("stop", "finish")


def _interrupts(signal: Signal) -> bool:
    return _ends(signal) or signal.now


def _outdates_request(signal: Signal) -> bool:
    """A takeover alone lets a reply arrive, since it is paid for. Once the person acts, it is of no use."""
    return _interrupts(signal) or signal.kind == "call" or (signal.kind == "resume" and bool(signal.text))


async def ask_model(link: Link) -> None:
    state = link.state
    job = replies.next_ask(state, link.cursor())
    summary = f"{state.step + 1} · ask the model" + "".join(f", after {label}" for label in link.unlabelled[-2:])
    link.unlabelled.clear()
    if asked := await link.race("ask_model", job, Asked, summary, _outdates_request):
        replies.take_reply(state, asked)


async def compact(link: Link) -> None:
    state, route = link.state, link.state.route
    job = Compact(
        at=link.cursor(),
        left=budget.left(state),
        model=route.model,
        window_tokens=route.windows.get(route.model),
        overflowed=state.streaks.overflows > 0,
    )
    done = await link.race("compact", job, Done, f"{state.step + 1} · compact the context", _outdates_request)
    if done and done.head and not done.halt:
        state.compaction = "done"


async def review(link: Link) -> None:
    state, streaks = link.state, link.state.streaks
    if not state.rules.reviews:
        replies.take_review(state, Reviewed(verdict="accept"))
        return
    job = Review(
        at=link.cursor(),
        left=budget.left(state),
        answer=state.answer or "",
        objections=streaks.objections,
        reflected=streaks.reflected,
    )
    reviewed = await link.race("review", job, Reviewed, f"{state.step} · review the answer", _outdates_request)
    # A letter that came meanwhile must find the run still open, so the answer is reviewed again after it.
    if reviewed and not (link.inbox and reviewed.verdict == "accept"):
        replies.take_review(state, reviewed)


async def summarise(link: Link) -> None:
    state, route = link.state, link.state.route
    assert state.ending
    job = Summarise(
        at=link.cursor(),
        left=budget.left(state),
        model=route.model,
        cause=state.ending.cause,
        ask_model=state.ending.status == "budget_exhausted",
    )
    done = await link.race("summarise", job, Summarised, "sum up", _ends)
    if not done or not done.text:
        job = Summarise(at=link.cursor(), cause=job.cause)
        done = await link.run("summarise", job, Summarised, "sum up from the record")
    state.ending.answer, state.ending.needs_summary = done.text, False


async def vet(link: Link, call: Call) -> None:
    """Pass arguments that a person wrote through the gate."""
    job = RunCall(at=link.cursor(), call=call)
    vetted = (await link.run("vet_call", job, Called, f"{call.id} · check {call.tool}")).call
    assert vetted
    link.state.calls[link.state.calls.index(call)] = vetted
    if vetted.state == "approval":
        link.state.record(Event(what="not approved", text=f"{call.id} {call.tool}: {vetted.text}"))
    else:
        steps.admit(link.state, [vetted])


async def run_calls(link: Link, batch: list[Call]) -> None:
    state = link.state
    if not (batch := [call for call in batch if not steps.reuse(state, call)]):
        return
    left: Amounts = {"time": budget.left(state)["time"]} if "time" in state.budget else {}
    if len(batch) == 1 and batch[0].quick:
        job = RunCall(at=link.cursor(), left=left, call=batch[0])
        if (quick := await link.try_locally("quick_read", job, Called, _label(job.call))) and quick.result:
            steps.take_outcome(state, job.call, quick)
            link.unlabelled.append(call_label(job.call.tool, job.call.arguments))
            return
    at = link.cursor()
    jobs = [RunCall(at=at, left=left, call=call) for call in batch]
    handles = [start("run_call", job, Called, _label(job.call), state.rules.timing) for job in jobs]
    outcomes = await link.supervise(handles, _interrupts if batch[0].interruptible else _ends)
    for call, called in zip(batch, outcomes, strict=True):
        if not called and call.effect in ("once", "idempotent"):
            called = await link.run("end_call", RunCall(at=link.cursor(), call=call), Called, f"{call.id} · end it")
        if called:
            steps.take_outcome(state, call, called)
        else:
            steps.answer(state, call, prompts.INTERRUPTED, ok=False)


def _label(call: Call) -> str:
    return f"{call.id.partition('.')[0]} · {call_label(call.tool, call.arguments)}"
