"""The way of one call: its turn under a rate limit, the checks, a snapshot and a claim, and then the tool."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any

from perdure.errors import NotHappened
from perdure.masking import masked_preview
from perdure.processes import this_process
from perdure.protocol import prompts
from perdure.protocol.activities import CallInput, CallOutcome
from perdure.protocol.state import Call
from perdure.protocol.transcript import Result
from perdure.protocol.values import Json
from perdure.store.claims import ClaimRequest
from perdure.store.runs import RunContext
from perdure.telemetry import Attributes
from perdure.threads import in_thread
from perdure.tools.gate import arguments_of
from perdure.tools.running import call_any
from perdure.tools.tool import Tool

from ..attempt import Attempt
from ..runtime import AgentRuntime
from ..runtime.claimed_calls import ClaimedCall, Detached
from ..runtime.quarantine import MAX_TRIES_ALONE, SUSPECT_AFTER_LOSSES
from .deeds import deed_to_enter
from .events import take_event
from .failures import message_of
from .invocation import Invocation
from .keys import effect_key, tell_taken
from .rehearsing import hold, is_held
from .snapshots import between_snapshots

_THREAD_PATIENCE_SECONDS = 60
_STOP_PATIENCE_SECONDS = 2


async def run_call(runtime: AgentRuntime, job: CallInput, attempt: Attempt) -> CallOutcome:
    return await _settle(runtime, job, attempt, _run)


async def end_call(runtime: AgentRuntime, job: CallInput, attempt: Attempt) -> CallOutcome:
    """Start nothing: stop the call if it is running, and find out what became of it."""
    return await _settle(runtime, job, attempt, _end)


async def _settle(
    runtime: AgentRuntime, job: CallInput, attempt: Attempt, way: Callable[[Invocation], Awaitable[CallOutcome]]
) -> CallOutcome:
    call = job.call

    def prepare() -> tuple[RunContext, Json]:
        run = runtime.store.runs.advance(job.at)
        return run, arguments_of(call, run.transcripts)

    run, arguments = await in_thread(prepare)
    if run.is_late:
        return CallOutcome(verdict="nothing")
    if run.mode == "rehearsal" and (problem := await call_any(runtime.toolbox.prepare_copy, run)):
        return CallOutcome(head=run.head, result=Result(outcome="not_run", text=problem))
    own = runtime.undo if call.is_undo else runtime.carry
    tool = own if call.restores_files else runtime.toolbox.gate(run).tools.get(call.tool) or _missing(call)
    seconds_left = max(1, job.left["time"]) if "time" in job.left and not call.by_person else None
    invocation = Invocation(runtime, run, call, attempt, tool, arguments, seconds_left)
    about: Attributes = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.id}
    with runtime.telemetry.span(run.uid, "execute_tool", call.tool, about):
        try:
            outcome = await way(invocation)
        except Detached:
            raise attempt.pass_on("The worker is draining. The next one attaches to the command.", 0.1) from None
        except NotHappened as error:
            cause = masked_preview(runtime.secrets.scrub(f"{call.tool}: {message_of(error)}"), 300)
            await runtime.note(run, run.step, "retry", cause)
            raise attempt.retry(cause) from None
        about |= {"error.type": "tool_error"} if outcome.result and not outcome.result.ok else {}
    if outcome.verdict == "unknown" and outcome.text:
        await runtime.note(run, run.step, "warning", f"{call.id} {call.tool}: {outcome.text}")
    outcome.head, outcome.usage = outcome.head or run.head, invocation.context.internals.spent
    return outcome


def _missing(call: Call) -> Tool:
    """Stands in for a tool that a deploy has removed. An earlier worker may have started it, which its claim tells."""

    async def refuse(**_: Any) -> CallOutcome:
        return CallOutcome(result=Result(outcome="not_run", text=f"This worker has no tool {call.tool}."))

    return Tool(call.tool, "", {}, refuse, call.effect)


async def _run(it: Invocation) -> CallOutcome:
    outcome = CallOutcome(verdict="event", event=it.call.event) if it.call.event else await _in_its_turn(it)
    if outcome.event and it.run.mode == "rehearsal":  # The event is for a real run to take.
        return await hold(it)
    if outcome.event:
        return await in_thread(take_event, it.runtime, it.run, it.call, it.context.call_key, outcome.event)
    return outcome


async def _end(it: Invocation) -> CallOutcome:
    if it.call.event:
        return CallOutcome(verdict="event", event=it.call.event)
    if not it.is_claimed or is_held(it):  # It cannot have had an effect.
        return CallOutcome(result=Result(outcome="interrupted", text=prompts.INTERRUPTED))
    settle = partial(_claimed, it, may_start=not (it.tool.runs_detached and it.attempt.is_past_limit), stop=True)
    return await between_snapshots(it.upcoming, it.context, settle, may_start=False)


async def _in_its_turn(it: Invocation) -> CallOutcome:
    runtime, run, call, attempt = it.runtime, it.run, it.call, it.attempt
    if it.tool.rate and not is_held(it):
        stays = attempt.number > 1 or call.doubted
        if delay := await runtime.queue_for(f"tool {call.tool}", it.tool.rate, run, call.id, stays=stays):
            return CallOutcome(verdict="later", delay_seconds=delay)
        run.halt = await in_thread(runtime.store.runs.halt_of, run.uid)
    if it.tool.runs_detached or attempt.lost_in_a_row < SUSPECT_AFTER_LOSSES:
        return await _start(it, may_start=not (it.tool.runs_detached and attempt.is_past_limit))
    async with runtime.quarantine.alone():
        tries = await _count_try_alone(it)
        if it.is_claimed and tries > 2 * MAX_TRIES_ALONE:
            return CallOutcome(verdict="unknown")  # Its reconcile hook kills the worker too.
        return await _start(it, may_start=tries < MAX_TRIES_ALONE)


async def _count_try_alone(it: Invocation) -> int:
    """Gives how many came before. Each is noted in the store first, since its worker may not live to tell."""
    runs, run, call = it.runtime.store.runs, it.run, it.call
    tries = sum((each.what, each.call) == ("retry", call.id) for each in await in_thread(runs.side_notes, run.uid))
    why = "it has lost its worker twice, so it runs apart from other such calls"
    await it.runtime.note(
        run, run.step, "retry", f"{call.id} {call.tool}: {why}", call=call.id, tool=call.tool, remark=why
    )
    run.halt = await in_thread(runs.halt_of, run.uid)
    return tries


async def _start(it: Invocation, *, may_start: bool) -> CallOutcome:
    """Unless it `may_start`, only the outcome of an earlier try is looked for."""
    halt = None if it.call.by_person else it.run.halt
    if may_start and not halt and (verdict := await _check(it)):
        return verdict
    held = is_held(it)
    if it.is_claimed and not held:
        settle = partial(_claimed, it, may_start=may_start)
        return await between_snapshots(it.upcoming, it.context, settle, may_start=may_start and not halt)
    if halt:
        return CallOutcome(verdict="nothing", halt=halt)
    if not may_start:
        return CallOutcome(result=Result(outcome="failed", text=prompts.KILLS_WORKER))
    return await (hold(it) if held else it.perform())


async def _check(it: Invocation) -> CallOutcome | None:
    """A call that has started is past all checks, and only its outcome is left to find."""
    if it.call.tool not in it.runtime.toolbox.tools or not (it.call.tool_version or it.is_claimed or it.tool.approvers):
        return None
    verdict = await in_thread(it.upcoming.verdict)
    return None if verdict and await _has_begun(it) else verdict


async def _has_begun(it: Invocation) -> bool:
    return await in_thread(it.runtime.store.claims.watched_at, it.context.call_key, it.call.generation) is not None


async def _claimed(it: Invocation, *, may_start: bool, stop: bool = False) -> CallOutcome:
    runtime, run, call, key = it.runtime, it.run, it.call, it.context.call_key
    lease, shared = runtime.agent.timing.heartbeat, None
    try:
        shared = await effect_key(runtime, it.tool, it.context, it.arguments)
    except Exception as error:
        if not await _has_begun(it):
            text = runtime.secrets.scrub(prompts.NO_KEY.format(error=message_of(error)))
            return CallOutcome(result=Result(outcome="not_run", text=masked_preview(text, 500)))
        may_start = False
    request = ClaimRequest(key, run.uid, run.order, run.transcripts.family, call.generation, "", this_process(), lease)
    request = replace(request, effect_key=shared, call=call.id, tool=call.tool, deed=await in_thread(deed_to_enter, it))
    if it.tool.quotas:
        await in_thread(runtime.store.ledger.catch_up)
        request = replace(request, demand=runtime.demand_of(it.tool, it.arguments, run.transcripts.family))
    tool = replace(it.tool, effect=it.effect)
    claimed = ClaimedCall(request, tool, it.context, partial(it.perform, shared), it.reconcile, it.after_record)
    claimed.may_start, claimed.heed_halt, claimed.stop = may_start, not call.by_person, stop
    claimed.when_taken = partial(tell_taken, runtime, run, shared) if shared else None
    patience = tool.timeout_seconds
    if patience and it.effect == "idempotent":  # It is timed itself, but its thread may not end.
        patience += max(patience, _THREAD_PATIENCE_SECONDS)
    # A later attempt may first have to sit out the lease of one that died.
    patience = patience and patience + lease * (it.attempt.number > 1)
    try:
        return await runtime.claimed_calls.settle(claimed, lease + _STOP_PATIENCE_SECONDS if stop else patience)
    except asyncio.CancelledError:
        if it.attempt.is_interrupted:
            runtime.claimed_calls.interrupt(key)
        raise
