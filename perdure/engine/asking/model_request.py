"""One request to a model, paid for however it ends."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from perdure.context.utility import NoUtilityReply, Utility
from perdure.models.endpoint import Endpoint
from perdure.models.faults import Fault
from perdure.models.messages import Completion, ModelMessage, RequestSettings, ToolSpec
from perdure.protocol.activities import Job
from perdure.protocol.budget import Amounts, Limit, Usage
from perdure.protocol.text import map_text
from perdure.store.runs import RunContext
from perdure.telemetry import Attributes
from perdure.threads import in_thread

from ..attempt import Attempt
from ..runtime import AgentRuntime

REPLY_TOKENS = 500
"""What is set aside for a reply, whose length nobody knows beforehand."""
_MAX_PAUSE_SECONDS = 60
_UTILITY_ATTEMPTS = 3


class OutOfTime(Exception):
    pass


@dataclass
class ModelRequest:
    runtime: AgentRuntime
    run: RunContext
    attempt: Attempt
    endpoint: Endpoint
    left: Amounts

    def estimate(self, input_tokens: int, output_tokens: int = 0) -> Usage:
        usage = Usage(input_tokens=input_tokens, output_tokens=output_tokens, estimated=True)
        return self.endpoint.info.priced(usage)

    def needs(self, input_tokens: int) -> Usage:
        return self.estimate(input_tokens, REPLY_TOKENS)

    def short_of(self, input_tokens: int) -> Limit | None:
        """The limit that cannot pay for this much input and a reply."""
        cost = self.attempt.details.paid + self.needs(input_tokens)
        limits: tuple[Limit, ...] = ("tokens", "usd")
        return next((limit for limit in limits if limit in self.left and cost.of(limit) > self.left[limit]), None)

    async def pay(self, usage: Usage) -> None:
        self.attempt.pay(usage)
        await self.runtime.caps.charge(self.run, usage.usd)

    async def pay_for_lost(self, input_tokens: int) -> None:
        """A request that was lost with its worker was billed all the same."""
        for _ in range(self.attempt.account_for_lost()):
            await self.pay(self.estimate(input_tokens))

    async def queue(self, *, stays: bool) -> float:
        endpoint = self.endpoint
        name = f"model {endpoint.name} at {endpoint.server}"
        return await self.runtime.queue_for(name, endpoint.settings.rate, self.run, "request", stays=stays)

    def may_retry(self, fault: Fault, most: int) -> bool:
        return fault.is_transient and self.attempt.number < most and fault.delay_seconds <= _MAX_PAUSE_SECONDS

    async def complete(
        self,
        tools: list[ToolSpec],
        messages: list[ModelMessage],
        input_tokens: int,
        on_text: Callable[[str], None] = lambda _: None,
    ) -> tuple[RequestSettings, Completion, Usage]:
        """Raises `Fault`, `OutOfTime` or `CapReached`."""
        await self.runtime.caps.check(self.run)
        done = Completion()

        def on_progress(partial: Completion) -> None:
            nonlocal done
            done = partial
            on_text(partial.text or partial.reasoning)

        seconds = self.left["time"] - self.attempt.details.seconds if "time" in self.left else None
        about: Attributes = {"gen_ai.request.model": self.endpoint.name, "gen_ai.conversation.id": self.run.id}
        with self.runtime.telemetry.span(self.run.uid, "chat", self.endpoint.name, about):
            try:
                async with asyncio.timeout(seconds):
                    settings, done = await self.endpoint.complete(tools, messages, on_progress)
            except BaseException as error:
                # A server that answers with an error bills nothing. One that we hang up on does.
                if done.size or not isinstance(error, Fault) or error.is_billed:
                    await self.pay(self._cost(done, input_tokens))
                if isinstance(error, TimeoutError):
                    raise OutOfTime from None
                raise
            await self.pay(usage := self._cost(done, input_tokens))
            about |= {
                "gen_ai.usage.input_tokens": usage.input_tokens,
                "gen_ai.usage.output_tokens": usage.output_tokens,
            }
            about["gen_ai.provider.name"] = "anthropic" if settings.api == "anthropic" else "openai"
        scrub = self.runtime.secrets.scrub
        done.text, done.reasoning, done.extra = scrub(done.text), scrub(done.reasoning), map_text(done.extra, scrub)
        return settings, done, usage

    def _cost(self, done: Completion, input_tokens: int) -> Usage:
        """What the server reported. Of a reply that broke off, it has reported the input at most."""
        usage = done.usage or Usage(input_tokens=input_tokens, estimated=True)
        if not done.usage or not done.finish:
            written = done.text + done.reasoning + "".join(f"{call.name}{call.arguments}" for call in done.calls)
            if (output_tokens := max(1, self.runtime.counter.text(written))) > usage.output_tokens:
                usage = usage.model_copy(update={"output_tokens": output_tokens, "estimated": True})
        return self.endpoint.info.priced(usage, done.tariff)


def utility_model(
    runtime: AgentRuntime, run: RunContext, job: Job, attempt: Attempt, model: int, reserve_tokens: int
) -> Utility:
    """`reserve_tokens` of input are kept back for what the run needs afterwards."""
    model_request = ModelRequest(runtime, run, attempt, runtime.utility or runtime.model(model), job.left)

    async def ask(instructions: str, text: str) -> str:
        messages = [ModelMessage("system", instructions), ModelMessage("user", text)]
        tokens = runtime.counter.request(messages, [])
        if attempt.is_past_limit or model_request.short_of(tokens + reserve_tokens):
            raise NoUtilityReply("the budget cannot pay for it" if not attempt.is_past_limit else "its worker was lost")
        await model_request.pay_for_lost(tokens)
        await model_request.queue(stays=True)
        run.halt = await in_thread(runtime.store.runs.halt_of, run.uid)
        if not run.may_ask:
            raise NoUtilityReply("the run was halted, or has moved on")
        try:
            _, done, _ = await model_request.complete([], messages, tokens)
        except OutOfTime:
            raise NoUtilityReply("the time budget ran out") from None
        except Fault as fault:
            if model_request.may_retry(fault, _UTILITY_ATTEMPTS):
                await runtime.note(run, run.step, "retry", str(fault))
                raise attempt.retry(runtime.secrets.scrub(str(fault)), fault.delay_seconds) from None
            raise NoUtilityReply(runtime.secrets.scrub(str(fault))) from None
        if not done.text or done.finish == "refused":
            raise NoUtilityReply("its reply was empty or a refusal")
        return done.text.strip()

    return Utility(ask, model_request.endpoint.window_tokens)
