"""Running one call."""

import asyncio
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import httpx2

from perdure.errors import NotHappened, OutcomeUnknown, ToolError, TryAgain
from perdure.home import scratch
from perdure.masking import masked_preview
from perdure.processes import this_process
from perdure.protocol import prompts
from perdure.protocol.activities import CallInput, CallOutcome
from perdure.protocol.limits import MAX_ATTEMPTS
from perdure.protocol.state import child_uid
from perdure.protocol.text import clean
from perdure.protocol.transcript import Result
from perdure.protocol.values import Json, digest
from perdure.store.claims import ClaimRequest, call_key
from perdure.store.runs import RunContext, UnknownRun
from perdure.telemetry import Attributes
from perdure.tools.gate import arguments_of
from perdure.tools.progress import progress_key
from perdure.tools.results import Output, as_output, store_output
from perdure.tools.tool import DEFAULT_TIMEOUT_SECONDS, Internals, Tool, ToolContext

from .attempt import Attempt
from .claimed_calls import Detached, Work
from .quick_read import NotQuick
from .runtime import AgentRuntime
from .snapshot_call import between_snapshots

_TRANSIENT = (TryAgain, NotHappened, OutcomeUnknown, TimeoutError, ConnectionError, httpx2.TransportError)
_TRANSIENT_NAMES = {"ConnectionError", "Timeout", "TransportError", "ClientConnectionError", "APIConnectionError"}
"""The same faults in requests, httpx, aiohttp and API clients, which share no base class with Python's."""
_STOP_PATIENCE_SECONDS = 2

Mode = Literal["run", "quick", "end"]


def _is_transient(error: BaseException | None) -> bool:
    if isinstance(error, OSError) and isinstance(reason := getattr(error, "reason", None), OSError):
        error = reason  # urllib wraps them.
    return isinstance(error, _TRANSIENT) or any(kind.__name__ in _TRANSIENT_NAMES for kind in type(error).__mro__)


def _message(error: BaseException) -> str:
    if isinstance(error, TimeoutError) and not str(error):
        return "The call timed out."
    return str(error) if isinstance(error, ToolError) and str(error) else f"{type(error).__name__}: {error}".strip(": ")


async def run_call(runtime: AgentRuntime, job: CallInput, attempt: Attempt, mode: Mode = "run") -> CallOutcome:
    """To `end` a call is to start nothing: stop it if it is running, and find out what became of it."""
    call = job.call

    def prepare() -> tuple[RunContext, Json]:
        run = runtime.store.runs.advance(job.at)
        return run, arguments_of(call, run.transcripts)

    run, arguments = await asyncio.to_thread(prepare)
    if run.is_late:
        return CallOutcome(verdict="nothing")
    if tool := runtime.undo if call.is_undo else runtime.toolbox.gate(run).tools.get(call.tool):
        about: Attributes = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.id}
        with runtime.telemetry.span(run.uid, "execute_tool", call.tool, about):
            call_attempt = _CallAttempt(runtime, run, job, attempt, tool, arguments)
            outcome = await (
                call_attempt.try_quickly() if mode == "quick" else call_attempt.execute(stop=mode == "end")
            )
            about |= {"error.type": "tool_error"} if outcome.result and not outcome.result.ok else {}
    else:
        outcome = CallOutcome(result=Result(ok=False, ran=False, text=f"This worker has no tool {call.tool}."))
        if call.effect == "once" and (call.doubted or attempt.number > 1):
            outcome = CallOutcome(verdict="unknown")
    outcome.head = outcome.head or run.head
    return outcome


@dataclass
class _CallAttempt:
    runtime: AgentRuntime
    run: RunContext
    job: CallInput
    attempt: Attempt
    tool: Tool
    arguments: Json

    def __post_init__(self) -> None:
        run, call, left = self.run, self.job.call, self.job.left
        key = call_key(run.uid, call.id, call.tool, self.arguments)
        seconds_left = max(1, left["time"]) if "time" in left and not call.by_person else None
        internals = Internals(run, call, scratch(key, call.generation), seconds_left)
        internals.max_result_tokens = self.runtime.toolbox.max_result_tokens
        self.context = ToolContext(
            key, call.id, run.id, self.runtime.toolbox.workspace(run), self.attempt.number, internals
        )
        # A deploy may have changed the tool since the call was made. The more careful of the two effects counts.
        self.effect = "once" if call.effect == "once" else self.tool.effect

    async def try_quickly(self) -> CallOutcome:
        # If a try has been here before, it may be what killed the worker. The head tells, unless it holds a time.
        is_first = self.run.is_new and not any(entry.at for entry in self.job.at.new)
        if is_first and not self.run.halt and self.effect == "read" and not self.tool.rate:
            with suppress(NotQuick):
                value = await self.runtime.quick_reads.attempt(self.tool.name, self.context.call_key, self._invoke)
                return await self._keep(value)
        return CallOutcome(verdict="nothing")

    async def execute(self, stop: bool) -> CallOutcome:
        call, attempt, halt = self.job.call, self.attempt, self.run.halt
        is_claimed = self.effect in ("once", "idempotent")
        if self.tool.rate and not stop:
            name, has_slot = f"tool {call.tool}", bool(call.not_before) or attempt.number > 1 or call.doubted
            if delay := await self.runtime.queue_for(name, self.tool.rate, has_slot=has_slot):
                return CallOutcome(verdict="later", delay_seconds=delay)
            halt = await asyncio.to_thread(self.runtime.store.runs.halt_of, self.run.uid)
        if halt and not is_claimed and not call.by_person:
            return CallOutcome(verdict="nothing", halt=halt)
        if attempt.is_past_limit and not is_claimed:
            return CallOutcome(result=Result(ok=False, text=prompts.KILLS_WORKER))
        try:
            if is_claimed:
                settle, may_start = partial(self._claimed, stop), not stop and (call.by_person or not halt)
                return await between_snapshots(
                    self.runtime, self.tool, self.context, self.arguments, settle, may_start=may_start
                )
            value = await self.runtime.quick_reads.adopt_or_do(call.tool, self.context.call_key, self._invoke)
            return await self._keep(value)
        except Detached:
            raise attempt.pass_on("The worker is draining. The next one attaches to the command.", 0.1) from None
        except NotHappened as error:
            cause = masked_preview(self.runtime.secrets.scrub(f"{call.tool}: {_message(error)}"), 300)
            await self.runtime.notice(self.run, self.run.step, "retry", cause)
            raise attempt.retry(cause) from None

    async def _claimed(self, stop: bool) -> CallOutcome:
        run, call, tool = self.run, self.job.call, self.tool
        lease = self.runtime.agent.timing.heartbeat
        if self.attempt.number > 4 * MAX_ATTEMPTS and not tool.runs_detached:
            return CallOutcome(verdict="unknown")  # Its reconcile hook kills the worker too.
        key, order = self.context.call_key, self.job.at.order
        request = ClaimRequest(key, run.uid, order, run.transcripts.family, call.generation, "", this_process(), lease)
        work = Work(
            request, replace(tool, effect=self.effect), self.context, self._perform, self._reconcile, self._after_record
        )
        work.may_start, work.heed_halt, work.stop = not self.attempt.is_past_limit, not call.by_person, stop
        patience = tool.timeout_seconds if self.effect == "once" else None
        # A later attempt may first have to sit out the lease of one that died.
        patience = patience and patience + lease * (self.attempt.number > 1)
        return await self.runtime.claimed_calls.settle(work, lease + _STOP_PATIENCE_SECONDS if stop else patience)

    async def _perform(self) -> CallOutcome:
        return await self._keep(await self._invoke())

    async def _invoke(self) -> Any:
        """The tool's value, or its failure as an `Output`. Raises `NotHappened` to be tried again."""
        tool, may_repeat = self.tool, self.effect != "once"
        limits = [tool.timeout_seconds, self.context.internals.seconds_left] if may_repeat else []
        try:
            async with asyncio.timeout(min(filter(None, limits), default=None)) as deadline:
                return await tool.invoke(tool.function, self.context, self.arguments)
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                self.context.stopped.set()
                raise
            return Output(_message(error), ok=False)  # The tool's own doing.
        except (Exception, SystemExit) as error:
            if isinstance(error, OutcomeUnknown) and not may_repeat:
                raise
            seconds_left = self.context.internals.seconds_left
            if deadline.expired():
                self.context.stopped.set()
            is_out_of_time = deadline.expired() and seconds_left and seconds_left <= (tool.timeout_seconds or math.inf)
            again = isinstance(error, NotHappened) or (may_repeat and _is_transient(error) and not is_out_of_time)
            if again and not self.attempt.is_last:
                raise NotHappened(_message(error)) from None
            doubt = prompts.MAY_HAVE_HAPPENED if _is_transient(error) and not again and self.effect != "read" else ""
            return Output(_message(error), ok=False, note=doubt)

    async def _reconcile(self) -> CallOutcome | None:
        tool = self.tool
        if not tool.reconciler:
            return None
        try:
            async with asyncio.timeout(None if tool.runs_detached else DEFAULT_TIMEOUT_SECONDS):
                value = await tool.invoke(tool.reconciler, self.context, self.arguments)
        except (NotHappened, OutcomeUnknown):
            raise
        except (Exception, SystemExit) as error:
            await self.runtime.notice(self.run, self.run.step, "warning", f"reconcile failed: {_message(error)}")
            return None
        return None if value is None else await self._keep(value)

    async def _after_record(self, was_doubted: bool) -> None:
        if self.tool.runs_detached:
            await asyncio.to_thread(shutil.rmtree, self.context.internals.scratch, ignore_errors=True)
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
            output.progress_key = progress_key(output, self.tool, self.arguments, self.run, self.runtime.secrets.scrub)
            if call.who and not call.by_person:
                edited = prompts.EDITED.format(who=call.who, arguments=masked_preview(str(self.arguments), 1000))
                output.note = f"{output.note} {edited}".strip()
            output.seen = self.context.internals.seen
            return keep_output(self.runtime, self.run, call.id, output)

        return await asyncio.to_thread(store)


def keep_output(runtime: AgentRuntime, run: RunContext, call_id: str, output: Output) -> CallOutcome:
    text, output.text = output.text, runtime.secrets.scrub(output.text)
    output.masked = output.text != clean(text)
    return store_output(run.transcripts, call_id, output, runtime.toolbox.max_result_tokens)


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
    ready = await asyncio.to_thread(vetted.as_call, run.transcripts)
    ready.who, ready.quick = call.who, False
    return CallOutcome(verdict="vetted", head=run.head, call=ready)


async def collect_child(runtime: AgentRuntime, job: CallInput) -> CallOutcome:
    run = await runtime.enter(job.at)
    try:
        child = (await asyncio.to_thread(runtime.store.runs.get, child_uid(run.uid, job.call))).status
    except UnknownRun:
        return CallOutcome(head=run.head, result=Result(ok=False, text="The child run did not start."))
    text = child.answer or ""
    if child.status != "completed":
        text = f"The child run ended as {child.status if child.finished else 'terminated'}.\n{text}".strip()
    output = Output(text, ok=child.status == "completed", progress_key=f"{job.call.arguments}{text}")
    outcome = await asyncio.to_thread(keep_output, runtime, run, job.call.id, output)
    outcome.head, outcome.usage = run.head, child.usage.model_copy(update={"seconds": 0})
    outcome.child_seconds = child.usage.seconds
    return outcome
