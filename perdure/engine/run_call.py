"""Running one call."""

import asyncio
import math
import shutil
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import httpx2

from perdure.errors import NotHappened, OutcomeUnknown, ToolError, TryAgain
from perdure.masking import masked_preview
from perdure.processes import this_process
from perdure.protocol import prompts
from perdure.protocol.activities import Called, RunCall
from perdure.protocol.limits import MAX_ATTEMPTS
from perdure.protocol.state import child_uid
from perdure.protocol.text import map_text
from perdure.protocol.transcript import Result
from perdure.protocol.values import Json, digest
from perdure.store.claims import Ticket, call_key
from perdure.store.runs import Place, UnknownRun
from perdure.telemetry import Attributes
from perdure.tools.gate import arguments_of
from perdure.tools.results import Output, as_output, store_output
from perdure.tools.tool import DEFAULT_TIMEOUT_SECONDS, Internals, Tool, ToolContext

from .attempt import Attempt
from .claimed_calls import Detached, Work
from .quick_read import NotQuick
from .runtime import Runner

_PASSING = (TryAgain, NotHappened, OutcomeUnknown, TimeoutError, ConnectionError, httpx2.TransportError)
_PASSING_NAMES = {"ConnectionError", "Timeout", "TransportError", "ClientConnectionError", "APIConnectionError"}
"""The same faults in requests, httpx, aiohttp and API clients, which share no base class with Python's."""
_STOP_PATIENCE_SECONDS = 2

Mode = Literal["run", "quick", "end"]


def _passes(error: BaseException | None) -> bool:
    if isinstance(error, OSError) and isinstance(reason := getattr(error, "reason", None), OSError):
        error = reason  # urllib wraps them.
    return isinstance(error, _PASSING) or any(kind.__name__ in _PASSING_NAMES for kind in type(error).__mro__)


def _message(error: BaseException) -> str:
    if isinstance(error, TimeoutError) and not str(error):
        return "The call timed out."
    return str(error) if isinstance(error, ToolError) and str(error) else f"{type(error).__name__}: {error}".strip(": ")


async def run_call(runner: Runner, job: RunCall, attempt: Attempt, mode: Mode = "run") -> Called:
    """To `end` a call is to start nothing: stop it if it is running, and find out what became of it."""
    call = job.call

    def prepare() -> tuple[Place, Json]:
        place = runner.store.runs.advance(job.at)
        return place, arguments_of(call, place.family)

    place, arguments = await asyncio.to_thread(prepare)
    if place.is_late:
        return Called(verdict="nothing")
    if tool := runner.gate(place).tools.get(call.tool):
        about: Attributes = {"gen_ai.tool.name": call.tool, "gen_ai.tool.call.id": call.id}
        with runner.telemetry.span(place.uid, "execute_tool", call.tool, about):
            calling = _Calling(runner, place, job, attempt, tool, arguments)
            called = await (calling.try_quickly() if mode == "quick" else calling.run(stop=mode == "end"))
            about |= {"error.type": "tool_error"} if called.result and not called.result.ok else {}
    else:
        called = Called(result=Result(ok=False, ran=False, text=f"This worker has no tool {call.tool}."))
        if call.effect == "once" and (call.doubted or attempt.number > 1):
            called = Called(verdict="unknown")
    called.head = called.head or place.head
    return called


@dataclass
class _Calling:
    runner: Runner
    place: Place
    job: RunCall
    attempt: Attempt
    tool: Tool
    arguments: Json

    def __post_init__(self) -> None:
        place, call, left = self.place, self.job.call, self.job.left
        key = call_key(place.uid, call.id, call.tool, self.arguments)
        seconds_left = max(1, left["time"]) if "time" in left and not call.by_person else None
        internals = Internals(place, call, self.runner.scratch / f"{key}-{call.generation}", seconds_left)
        self.context = ToolContext(key, call.id, place.id, self.runner.workspace(place), self.attempt.number, internals)
        # A deploy may have changed the tool since the call was made. The more careful of the two effects counts.
        self.effect = "once" if call.effect == "once" else self.tool.effect

    async def try_quickly(self) -> Called:
        # If a try has been here before, it may be what killed the worker. The head tells, unless it holds a time.
        is_first = self.place.is_new and not any(entry.at for entry in self.job.at.new)
        if is_first and not self.place.halt and self.effect == "read" and not self.tool.rate:
            with suppress(NotQuick):
                value = await self.runner.quick_reads.attempt(self.tool.name, self.context.call_key, self._invoke)
                return await self._keep(value)
        return Called(verdict="nothing")

    async def run(self, stop: bool) -> Called:
        call, attempt, halt = self.job.call, self.attempt, self.place.halt
        is_claimed = self.effect in ("once", "idempotent")
        if self.tool.rate and not stop:
            name, has_slot = f"tool {call.tool}", bool(call.not_before) or attempt.number > 1 or call.doubted
            if delay := await self.runner.queue_for(name, self.tool.rate, has_slot=has_slot):
                return Called(verdict="later", delay_seconds=delay)
            halt = await asyncio.to_thread(self.runner.store.runs.halt_of, self.place.uid)
        if halt and not is_claimed and not call.by_person:
            return Called(verdict="nothing", halt=halt)
        if attempt.is_spare and not is_claimed:
            return Called(result=Result(ok=False, text=prompts.KILLS_WORKER))
        try:
            if is_claimed:
                return await self._claimed(stop)
            value = await self.runner.quick_reads.adopt_or_do(call.tool, self.context.call_key, self._invoke)
            return await self._keep(value)
        except Detached:
            raise attempt.pass_on("The worker is draining. The next one attaches to the command.", 0.1) from None
        except NotHappened as error:
            cause = masked_preview(self.runner.secrets.scrub(f"{call.tool}: {_message(error)}"), 300)
            await self.runner.notice(self.place, self.place.step, "retry", cause)
            raise attempt.retry(cause) from None

    async def _claimed(self, stop: bool) -> Called:
        place, call, tool = self.place, self.job.call, self.tool
        lease = self.runner.agent.timing.heartbeat
        if self.attempt.number > 4 * MAX_ATTEMPTS and not tool.runs_detached:
            return Called(verdict="unknown")  # Its reconcile hook kills the worker too.
        key, order = self.context.call_key, self.job.at.order
        ticket = Ticket(key, place.uid, order, place.family.name, call.generation, "", this_process(), lease)
        work = Work(
            ticket, replace(tool, effect=self.effect), self.context, self._perform, self._reconcile, self._after_record
        )
        work.may_start, work.heed_halt, work.stop = not self.attempt.is_spare, not call.by_person, stop
        patience = tool.timeout_seconds if self.effect == "once" else None
        # A later attempt may first have to sit out the lease of one that died.
        patience = patience and patience + lease * (self.attempt.number > 1)
        return await self.runner.effects.settle(work, lease + _STOP_PATIENCE_SECONDS if stop else patience)

    async def _perform(self) -> Called:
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
            again = isinstance(error, NotHappened) or (may_repeat and _passes(error) and not is_out_of_time)
            if again and not self.attempt.is_last:
                raise NotHappened(_message(error)) from None
            doubt = prompts.MAY_HAVE_HAPPENED if _passes(error) and not again and self.effect != "read" else ""
            return Output(_message(error), ok=False, note=doubt)

    async def _reconcile(self) -> Called | None:
        tool = self.tool
        if not tool.reconciler:
            return None
        try:
            async with asyncio.timeout(None if tool.runs_detached else DEFAULT_TIMEOUT_SECONDS):
                value = await tool.invoke(tool.reconciler, self.context, self.arguments)
        except (NotHappened, OutcomeUnknown):
            raise
        except (Exception, SystemExit) as error:
            await self.runner.notice(self.place, self.place.step, "warning", f"reconcile failed: {_message(error)}")
            return None
        return None if value is None else await self._keep(value)

    async def _after_record(self, was_doubted: bool) -> None:
        if self.tool.runs_detached:
            await asyncio.to_thread(shutil.rmtree, self.context.internals.scratch, ignore_errors=True)
        if was_doubted and self.runner.on_late_result:
            await self.runner.on_late_result(self.place.id, self.job.call.id)

    async def _keep(self, value: Any) -> Called:
        if isinstance(value, Called):
            return value
        call = self.job.call

        def store() -> Called:
            try:
                output = as_output(value, self.tool, digest(call.tool, self.arguments))
            except ValueError as error:
                output = Output(f"The tool ran, but its result cannot be written as JSON: {error}", ok=False)
            if call.who and not call.by_person:
                edited = prompts.EDITED.format(who=call.who, arguments=masked_preview(str(self.arguments), 1000))
                output.note = f"{output.note} {edited}".strip()
            return keep_output(self.runner, self.place, call.id, output)

        return await asyncio.to_thread(store)


def keep_output(runner: Runner, place: Place, call_id: str, output: Output) -> Called:
    output.text = runner.secrets.scrub(output.text)
    return store_output(place.family, call_id, output, runner.max_result_tokens)


async def vet_call(runner: Runner, job: RunCall) -> Called:
    """A person's own call, or their edit of one that waits for approval."""
    place, call = await runner.arrive(job.at), job.call
    arguments = map_text(call.edit or {}, runner.secrets.scrub)
    vetted = runner.gate(place).vet(call.id, call.tool, arguments, runner.workspace(place))
    if call.by_person and vetted.request.effect == "control":
        vetted.refusal, vetted.message = "name", f"{call.tool} directs the agent's loop, so only the model can call it."
    if vetted.refusal and not call.by_person:
        refused = {"state": "approval", "edit": None, "who": "", "text": f"the edit was refused. {vetted.message}"}
        return Called(verdict="vetted", head=place.head, call=call.model_copy(update=refused))
    vetted.asks, vetted.twins = [], call.twins
    ready = await asyncio.to_thread(vetted.as_call, place.family)
    ready.who, ready.quick = call.who, False
    return Called(verdict="vetted", head=place.head, call=ready)


async def collect_child(runner: Runner, job: RunCall) -> Called:
    place = await runner.arrive(job.at)
    try:
        child = (await asyncio.to_thread(runner.store.runs.get, child_uid(place.uid, job.call))).status
    except UnknownRun:
        return Called(head=place.head, result=Result(ok=False, text="The child run did not start."))
    text = child.answer or ""
    if child.status != "completed":
        text = f"The child run ended as {child.status if child.finished else 'terminated'}.\n{text}".strip()
    output = Output(text, ok=child.status == "completed", news=f"{job.call.arguments}{text}")
    called = await asyncio.to_thread(keep_output, runner, place, job.call.id, output)
    called.head, called.usage = place.head, child.usage.model_copy(update={"seconds": 0})
    called.child_seconds = child.usage.seconds
    return called
