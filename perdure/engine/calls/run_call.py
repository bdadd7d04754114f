"""Running one call."""

import asyncio
import inspect
import math
import shutil
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from perdure.errors import NotHappened, OutcomeUnknown
from perdure.home import scratch
from perdure.masking import masked_preview
from perdure.processes import this_process
from perdure.protocol import prompts
from perdure.protocol.activities import CallInput, CallOutcome
from perdure.protocol.state import Call, child_uid
from perdure.protocol.transcript import Result
from perdure.protocol.values import Json, digest
from perdure.store.claims import ClaimRequest, call_key
from perdure.store.effect_keys import EffectKey
from perdure.store.runs import RunContext, UnknownRun
from perdure.telemetry import Attributes
from perdure.threads import in_thread
from perdure.tools.gate import arguments_of
from perdure.tools.progress import progress_key
from perdure.tools.results import Output, as_output
from perdure.tools.tool import DEFAULT_TIMEOUT_SECONDS, Internals, Tool, ToolContext
from perdure.tools.waiting import WaitFor

from ..attempt import Attempt
from ..runtime import AgentRuntime
from ..runtime.claimed_calls import ClaimedCall, Detached
from ..runtime.quarantine import MAX_TRIES_ALONE, SUSPECT_AFTER_LOSSES
from .checks import Upcoming
from .events import take_event
from .failures import is_own_word, is_transient, message_of
from .keys import effect_key, tell_taken
from .snapshots import between_snapshots

_THREAD_PATIENCE_SECONDS = 60
_STOP_PATIENCE_SECONDS = 2
_CLAIMED = ("once", "idempotent")


async def run_call(runtime: AgentRuntime, job: CallInput, attempt: Attempt, stop: bool = False) -> CallOutcome:
    """To `stop` a call is to start nothing: stop it if it is running, and find out what became of it."""
    call = job.call

    def prepare() -> tuple[RunContext, Json]:
        run = runtime.store.runs.advance(job.at)
        return run, arguments_of(call, run.transcripts)

    run, arguments = await in_thread(prepare)
    if run.is_late:
        return CallOutcome(verdict="nothing")
    tool = runtime.undo if call.is_undo else runtime.toolbox.gate(run).tools.get(call.tool)
    about: Attributes = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.id}
    with runtime.telemetry.span(run.uid, "execute_tool", call.tool, about):
        call_attempt = _CallAttempt(runtime, run, job, attempt, tool or _missing(call), arguments)
        if call.event:
            outcome = CallOutcome(verdict="event", event=call.event)
        else:
            outcome = await call_attempt.execute(stop)
        if outcome.event and not stop:
            outcome = await in_thread(take_event, runtime, run, call, call_attempt.context.call_key, outcome.event)
        about |= {"error.type": "tool_error"} if outcome.result and not outcome.result.ok else {}
    if outcome.verdict == "unknown" and outcome.text:
        await runtime.note(run, run.step, "warning", f"{call.id} {call.tool}: {outcome.text}")
    outcome.head, outcome.usage = outcome.head or run.head, call_attempt.context.internals.spent
    return outcome


def _missing(call: Call) -> Tool:
    """Stands in for a tool that a deploy has removed. An earlier worker may have started it, which its claim tells."""

    async def refuse(**_: Any) -> CallOutcome:
        return CallOutcome(result=Result(ok=False, ran=False, text=f"This worker has no tool {call.tool}."))

    return Tool(call.tool, "", {}, refuse, call.effect)


@dataclass
class _CallAttempt:
    runtime: AgentRuntime
    run: RunContext
    job: CallInput
    attempt: Attempt
    tool: Tool
    arguments: Json
    _tries_alone: int = 0

    def __post_init__(self) -> None:
        run, call, left = self.run, self.job.call, self.job.left
        key = call_key(run.uid, call.id, call.tool, self.arguments)
        seconds_left = max(1, left["time"]) if "time" in left and not call.by_person else None
        internals = Internals(run, call, scratch(key, call.generation), seconds_left)
        internals.max_result_tokens = self.runtime.toolbox.max_result_tokens
        self.context = ToolContext(
            key, call.id, run.id, self.runtime.toolbox.workspace(run), self.attempt.number, internals
        )
        self.context.labels, self.context.deps = run.labels, self.runtime.deps
        self.upcoming = Upcoming(self.runtime, run, self.tool, call.id, self.arguments)
        # A deploy may have changed the tool since the call was made. The more careful of the two effects counts.
        self.effect = "once" if call.effect == "once" else self.tool.effect

    async def execute(self, stop: bool) -> CallOutcome:
        call, attempt, runtime = self.job.call, self.attempt, self.runtime
        if self.tool.rate and not stop:
            name, stays = f"tool {call.tool}", attempt.number > 1 or call.doubted
            if delay := await runtime.queue_for(name, self.tool.rate, self.run, call.id, stays=stays):
                return CallOutcome(verdict="later", delay_seconds=delay)
            self.run.halt = await in_thread(runtime.store.runs.halt_of, self.run.uid)
        try:
            if stop or self.tool.runs_detached or attempt.lost_in_a_row < SUSPECT_AFTER_LOSSES:
                return await self._run(stop, may_start=not (self.tool.runs_detached and attempt.is_past_limit))
            async with runtime.quarantine.alone():
                return await self._run(stop, may_start=await self._may_try_alone())
        except Detached:
            raise attempt.pass_on("The worker is draining. The next one attaches to the command.", 0.1) from None
        except NotHappened as error:
            cause = masked_preview(runtime.secrets.scrub(f"{call.tool}: {message_of(error)}"), 300)
            await runtime.note(self.run, self.run.step, "retry", cause)
            raise attempt.retry(cause) from None

    async def _may_try_alone(self) -> bool:
        """Each try is noted in the store first, since its worker may not live to tell."""
        runs, call = self.runtime.store.runs, self.job.call
        text = f"{call.id} {call.tool} has lost its worker twice, so it runs apart from other such calls."
        self._tries_alone = [note.text for note in await in_thread(runs.side_notes, self.run.uid)].count(text)
        await self.runtime.note(self.run, self.run.step, "retry", text)
        self.run.halt = await in_thread(runs.halt_of, self.run.uid)
        return self._tries_alone < MAX_TRIES_ALONE

    async def _run(self, stop: bool, may_start: bool) -> CallOutcome:
        halt = None if self.job.call.by_person else self.run.halt
        starts = may_start and not stop and not halt
        if starts and (objection := await self._objection()):
            return objection
        if self.effect in _CLAIMED:
            settle = partial(self._claimed, stop, may_start)
            return await between_snapshots(self.upcoming, self.context, settle, may_start=starts)
        if halt:
            return CallOutcome(verdict="nothing", halt=halt)
        if not may_start:
            return CallOutcome(result=Result(ok=False, text=prompts.KILLS_WORKER))
        return await self._keep(await self._invoke())

    async def _objection(self) -> CallOutcome | None:
        """A call that has started is past all checks, and only its outcome is left to find."""
        call, claims = self.job.call, self.runtime.store.claims
        if call.tool not in self.runtime.toolbox.tools or not (call.tool_version or self.effect in _CLAIMED):
            return None
        found = await in_thread(self.upcoming.objection, call)
        is_begun = found and await in_thread(claims.watched_at, self.context.call_key, call.generation) is not None
        return None if is_begun else found

    async def _claimed(self, stop: bool, may_start: bool) -> CallOutcome:
        run, call, tool = self.run, self.job.call, self.tool
        lease = self.runtime.agent.timing.heartbeat
        if self._tries_alone > 2 * MAX_TRIES_ALONE:
            return CallOutcome(verdict="unknown")  # Its reconcile hook kills the worker too.
        key, order, shared = self.context.call_key, self.job.at.order, None
        try:
            shared = await effect_key(self.runtime, tool, self.context, self.arguments)
        except Exception as error:
            if await in_thread(self.runtime.store.claims.watched_at, key, call.generation) is None:
                text = self.runtime.secrets.scrub(prompts.NO_KEY.format(error=message_of(error)))
                return CallOutcome(result=Result(ok=False, ran=False, text=masked_preview(text, 500)))
            may_start = False
        family, process = run.transcripts.family, this_process()
        request = ClaimRequest(key, run.uid, order, family, call.generation, "", process, lease, shared)
        request = replace(request, call=call.id, tool=call.tool)
        work = ClaimedCall(
            request,
            replace(tool, effect=self.effect),
            self.context,
            partial(self._perform, shared),
            self._reconcile,
            self._after_record,
        )
        work.may_start, work.heed_halt, work.stop = may_start, not call.by_person, stop
        work.when_taken = partial(tell_taken, self.runtime, run, shared) if shared else None
        patience = tool.timeout_seconds
        if patience and self.effect == "idempotent":  # It is timed itself, but its thread may not end.
            patience += max(patience, _THREAD_PATIENCE_SECONDS)
        # A later attempt may first have to sit out the lease of one that died.
        patience = patience and patience + lease * (self.attempt.number > 1)
        try:
            return await self.runtime.claimed_calls.settle(work, lease + _STOP_PATIENCE_SECONDS if stop else patience)
        except asyncio.CancelledError:
            if self.attempt.is_interrupted:
                self.runtime.claimed_calls.interrupt(key)
            raise

    async def _perform(self, shared: EffectKey | None) -> CallOutcome:
        if shared and (note := await in_thread(self.runtime.store.claims.keys.freed, shared.hash)):
            await self.runtime.note(self.run, self.run.step, "key freed", f"{self.job.call.id}: {note}")
        value = await self._invoke()
        if isinstance(value, Output) and self.effect == "once" and value.is_in_doubt:
            try:
                return await self._reconcile() or await self._keep(value)
            except NotHappened:
                value = Output(value.text, ok=False, had_no_effect=True)
        return await self._keep(value)

    async def _invoke(self) -> Any:
        """The tool's value, or its failure as an `Output`. Raises `NotHappened` to be tried again."""
        tool, may_repeat = self.tool, self.effect != "once"
        limits = [tool.timeout_seconds, self.context.internals.seconds_left] if may_repeat else []
        # A thread cannot be cancelled, and its write must not land after a later one.
        outlives = self.effect == "idempotent" and not inspect.iscoroutinefunction(tool.function)
        thread = asyncio.create_task(self._call()) if outlives else None
        try:
            async with asyncio.timeout(min(filter(None, limits), default=None)) as deadline:
                return await (asyncio.shield(thread) if thread else self._call())
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                self.context.stopped.set()
                raise
            return self._failure(error)  # The tool's own doing.
        except Exception as error:
            if isinstance(error, OutcomeUnknown) and not may_repeat:
                raise
            seconds_left = self.context.internals.seconds_left
            if deadline.expired():
                self.context.stopped.set()
                await asyncio.gather(*filter(None, [thread]), return_exceptions=True)
            is_out_of_time = deadline.expired() and seconds_left and seconds_left <= (tool.timeout_seconds or math.inf)
            again = isinstance(error, NotHappened) or (may_repeat and is_transient(error) and not is_out_of_time)
            if again and not self.attempt.is_last:
                raise NotHappened(message_of(error)) from None
            return self._failure(error)

    async def _call(self) -> Any:
        try:
            return await self.tool.invoke(self.tool.function, self.context, self.arguments)
        except WaitFor as wait:
            return CallOutcome(verdict="event", event=wait.awaited)
        except SystemExit as error:  # Out of a task, it would end the event loop.
            return self._failure(error)

    def _failure(self, error: BaseException) -> Output:
        if self.effect not in _CLAIMED or is_own_word(error, self.tool):
            return Output(message_of(error), ok=False, had_no_effect=bool(self.tool.key))
        return Output.in_doubt(message_of(error))

    async def _reconcile(self) -> CallOutcome | None:
        tool = self.tool
        if not tool.reconciler:
            return None
        try:
            async with asyncio.timeout(None if tool.runs_detached else DEFAULT_TIMEOUT_SECONDS):
                value = await tool.invoke(tool.reconciler, self.context, self.arguments)
        except WaitFor as wait:
            return CallOutcome(verdict="event", event=wait.awaited)
        except (NotHappened, OutcomeUnknown):
            raise
        except (Exception, SystemExit) as error:
            await self.runtime.note(self.run, self.run.step, "warning", f"reconcile failed: {message_of(error)}")
            return None
        return None if value is None else await self._keep(value)

    async def _after_record(self, was_doubted: bool) -> None:
        if self.tool.runs_detached:
            await in_thread(shutil.rmtree, self.context.internals.scratch, ignore_errors=True)
        if was_doubted and self.runtime.on_late_result:
            await self.runtime.on_late_result(self.run.id, self.job.call.id)

    async def _keep(self, value: Any) -> CallOutcome:
        if isinstance(value, CallOutcome):
            return value
        call = self.job.call

        def store() -> CallOutcome:
            try:
                output = as_output(value, self.tool, digest(call.tool, self.arguments))
            except ValueError as error:
                output = Output(f"The tool ran, but its result cannot be written as JSON: {error}", ok=False)
                output.is_in_doubt = self.effect == "once"
            output.progress_key = progress_key(output, self.tool, self.arguments, self.run, self.runtime.secrets.scrub)
            if call.who and not call.by_person:
                edited = prompts.EDITED.format(who=call.who, arguments=masked_preview(str(self.arguments), 1000))
                output.note = f"{output.note} {edited}".strip()
            output.seen = self.context.internals.seen
            outcome = self.runtime.keep_output(self.run, call.id, output)
            outcome.may_have_crashed = output.may_have_crashed and self.effect == "once"
            return outcome

        return await in_thread(store)


async def vet_call(runtime: AgentRuntime, job: CallInput) -> CallOutcome:
    """A person's own call, or their edit of one that waits for approval."""
    run, call = await runtime.enter(job.at), job.call
    vetted = runtime.toolbox.gate(run).vet(call.id, call.tool, call.edit or {}, runtime.toolbox.workspace(run))
    if call.by_person and vetted.request.effect == "control":
        vetted.refusal, vetted.message = "name", f"{call.tool} directs the agent's loop, so only the model can call it."
    if vetted.refusal and not call.by_person:
        refused = {"state": "approval", "edit": None, "who": "", "text": f"the edit was refused. {vetted.message}"}
        return CallOutcome(verdict="vetted", head=run.head, call=call.model_copy(update=refused))
    vetted.asks, vetted.twins = [], call.twins
    ready = await in_thread(vetted.as_call, run.transcripts)
    ready.who = call.who
    if not call.by_person:  # The edit is an approval of what was shown.
        ready.asks, ready.answers, ready.tool_version = call.asks, call.answers, call.tool_version
    return CallOutcome(verdict="vetted", head=run.head, call=ready)


async def collect_child(runtime: AgentRuntime, job: CallInput) -> CallOutcome:
    run = await runtime.enter(job.at)
    try:
        child = (await in_thread(runtime.store.runs.get, child_uid(run.uid, job.call))).status
    except UnknownRun:
        return CallOutcome(head=run.head, result=Result(ok=False, text="The child run did not start."))
    text = child.answer or ""
    if child.status != "completed":
        said = text or child.cause or child.detail
        text = f"The child run ended as {child.status if child.finished else 'terminated'}.\n{said}".strip()
    output = Output(text, ok=child.status == "completed", progress_key=f"{job.call.arguments}{text}")
    output.note = prompts.PARTLY_DONE if child.status != "completed" and child.usage.steps else ""
    output.note += prompts.UNVERIFIED * (child.status == "completed" and child.verified is False)
    outcome = await in_thread(runtime.keep_output, run, job.call.id, output)
    outcome.head, outcome.usage = run.head, child.usage.model_copy(update={"seconds": 0})
    outcome.child_seconds = child.usage.seconds
    return outcome
