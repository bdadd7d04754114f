"""Calling a tool's function or its `reconcile` hook, and keeping what comes of that."""

import asyncio
import inspect
import math
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from perdure.errors import NotHappened, OutcomeUnknown
from perdure.masking import masked_preview
from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.state import Call
from perdure.protocol.values import Json, digest
from perdure.store.effect_keys import EffectKey
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.progress import progress_key
from perdure.tools.results import Output, as_output
from perdure.tools.targets import no_targets
from perdure.tools.tool import DEFAULT_TIMEOUT_SECONDS, Tool
from perdure.tools.waiting import WaitFor

from ..attempt import Attempt
from ..runtime import AgentRuntime
from .checks import Upcoming
from .failures import is_own_word, is_transient, message_of


@dataclass
class Invocation:
    runtime: AgentRuntime
    run: RunContext
    call: Call
    attempt: Attempt
    tool: Tool
    arguments: Json
    seconds_left: float | None

    def __post_init__(self) -> None:
        run, call = self.run, self.call
        self.context = self.runtime.toolbox.context(run, call, self.arguments)
        self.context.attempt, self.context.internals.seconds_left = self.attempt.number, self.seconds_left
        if (original := self.context.internals.original) and self.tool.targets is no_targets:  # For the file tools.
            path = Path(str(self.arguments.get("path")))
            if path.is_relative_to(original):
                self.arguments = self.arguments | {"path": str(path.relative_to(original))}
        # A deploy may have changed the tool since the call was made. The more careful of the two effects counts.
        self.effect = "once" if call.effect == "once" else self.tool.effect
        self.is_claimed = self.effect in ("once", "idempotent")
        self.upcoming = Upcoming(self.runtime, run, self.tool, call, self.arguments)

    async def perform(self, shared: EffectKey | None = None) -> CallOutcome:
        if shared and (note := await in_thread(self.runtime.store.claims.keys.freed, shared.hash)):
            await self.runtime.note(self.run, self.run.step, "key freed", f"{self.call.id}: {note}")
        value = await self._invoke()
        if isinstance(value, Output) and self.effect == "once" and value.outcome == "unknown":
            try:
                return await self.reconcile() or await self._keep(value)
            except NotHappened:
                value = Output(value.text, "failed", had_no_effect=True)
        return await self._keep(value)

    async def _invoke(self) -> Any:
        """The tool's value, or its failure as an `Output`. Raises `NotHappened` to be tried again."""
        tool, may_repeat = self.tool, self.effect != "once"
        limits = [tool.timeout_seconds, self.seconds_left] if may_repeat else []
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
            seconds_left = self.seconds_left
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
        if not self.is_claimed or is_own_word(error, self.tool):
            return Output(message_of(error), "failed", had_no_effect=bool(self.tool.key))
        return Output.in_doubt(message_of(error))

    async def reconcile(self) -> CallOutcome | None:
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

    async def after_record(self, was_doubted: bool) -> None:
        if self.tool.runs_detached:
            await in_thread(shutil.rmtree, self.context.internals.scratch, ignore_errors=True)
        if was_doubted and self.runtime.on_late_result:
            await self.runtime.on_late_result(self.run.id, self.call.id)

    async def _keep(self, value: Any) -> CallOutcome:
        if isinstance(value, CallOutcome):
            return value
        call = self.call

        def store() -> CallOutcome:
            try:
                output = as_output(value, self.tool, digest(call.tool, self.arguments))
            except ValueError as error:
                failure = Output.in_doubt if self.effect == "once" else Output.failure
                output = failure(f"The tool ran, but its result cannot be written as JSON: {error}")
            output.progress_key = progress_key(output, self.tool, self.arguments, self.run, self.runtime.secrets.scrub)
            if call.who and not call.by_person:
                edited = prompts.EDITED.format(who=call.who, arguments=masked_preview(str(self.arguments), 1000))
                output.note = f"{output.note} {edited}".strip()
            output.seen, output.untrusted = self.context.internals.seen, self.tool.untrusted
            outcome = self.runtime.keep_output(self.run, call.id, output)
            if outcome.result and self.is_claimed and not self.tool.is_built_in:
                outcome.result.defaults = self.tool.defaults_for(self.arguments)
            outcome.may_have_crashed = output.may_have_crashed and self.effect == "once"
            return outcome

        return await in_thread(store)
