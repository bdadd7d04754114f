"""Asking the model for the next step: the checks before the request, and what a failure leads to."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from perdure.context.view import Context
from perdure.errors import PerdureError
from perdure.models import counting
from perdure.models.endpoint import Endpoint
from perdure.models.faults import Fault
from perdure.models.messages import Completion, Message, ToolSpec
from perdure.protocol.activities import Ask, Asked, Cursor
from perdure.protocol.limits import MAX_ATTEMPTS
from perdure.protocol.transcript import Reply
from perdure.store.runs import Place

from .attempt import Attempt
from .model_request import REPLY_TOKENS, Consultation, OutOfTime
from .reply_reader import ReplyReader
from .runtime import Runner

_LIVE_SECONDS = 0.15
_LIVE_CHARS = 4000
_MIN_WINDOW_TOKENS = 2000


@dataclass
class Draft:
    """A request that is ready to go."""

    context: Context
    messages: list[Message]
    tools: list[ToolSpec]
    counted_tokens: int
    tokens: int


def draft(runner: Runner, endpoint: Endpoint, context: Context, tools: list[ToolSpec], closing: str = "") -> Draft:
    messages = context.messages(closing)
    counted = runner.counter.request(messages, tools)
    last = context.last_reply(endpoint.shape([]).origin)
    return Draft(context, messages, tools, counted, counting.corrected(counted, last))


async def ask_model(runner: Runner, job: Ask, attempt: Attempt) -> Asked:
    endpoint = runner.model(job.model)

    def prepare() -> tuple[Place, Draft]:
        place = runner.store.runs.advance(job.at)
        return place, draft(runner, endpoint, Context.load(place.family, place.head), runner.gate(place).specs)

    place, request = await asyncio.to_thread(prepare)
    consultation = Consultation(runner, place, attempt, endpoint, job.left)
    attempt.pay_for_lost(consultation.estimate(request.tokens))
    asked = await _reason_not_to_ask(consultation, job, request) or await _ask(consultation, job, request)
    asked.head, asked.context_tokens = asked.head or place.head, asked.context_tokens or request.tokens
    return asked


async def _reason_not_to_ask(consultation: Consultation, job: Ask, request: Draft) -> Asked | None:
    runner, place, endpoint = consultation.runner, consultation.place, consultation.endpoint
    window = runner.window(job)
    if not place.may_ask:
        return Asked(verdict="nothing", halt=place.halt)
    if consultation.attempt.is_spare:
        return Asked(verdict="unavailable", text=f"the worker was lost during {MAX_ATTEMPTS} requests in a row")
    if not job.compacted and window.is_due(request.context, request.tokens):
        return Asked(verdict="compact")
    # A window that is only assumed is no reason to hold a request back.
    if endpoint.listing.window_tokens and request.tokens > window.tokens:
        return Asked(
            verdict="overflow", text=f"It has about {request.tokens:,} tokens, for a window of {window.tokens:,}."
        )
    closing_tokens = request.tokens - runner.counter.request([], request.tools) + REPLY_TOKENS
    if limit := consultation.short_of(request.tokens + max(closing_tokens, REPLY_TOKENS)):
        return Asked(verdict="unaffordable", limit=limit)
    if endpoint.settings.rate:
        if delay := await consultation.queue(has_slot=job.has_slot or consultation.attempt.number > 1):
            return Asked(verdict="later", delay_seconds=delay)
        if halt := await asyncio.to_thread(runner.store.runs.halt_of, place.uid):
            return Asked(verdict="nothing", halt=halt)
    return None


async def _ask(consultation: Consultation, job: Ask, request: Draft) -> Asked:
    runner, place, endpoint = consultation.runner, consultation.place, consultation.endpoint
    try:
        async with _shown_live(runner, job.at) as on_text:
            shape, done, usage = await consultation.complete(request.tools, request.messages, request.tokens, on_text)
    except OutOfTime:
        return Asked(verdict="unaffordable", limit="time")
    except Fault as fault:
        if fault.kind != "mistake":
            return await _after_fault(consultation, job, request, fault)
        shape, usage = endpoint.shape(request.tools), consultation.estimate(request.tokens)
        done = Completion(problem="its tool call was malformed")
        consultation.attempt.pay(usage)
    reply = Reply(step=place.step + 1, model=shape.model, origin=shape.origin, usage=usage)
    reply.counted_tokens, reply.reported_tokens = request.counted_tokens, done.usage.input_tokens if done.usage else 0
    last = request.context.last_reply(shape.origin)
    if _seems_cut(reply) and not (last and _seems_cut(last)):
        warning = f"The server read {reply.reported_tokens:,} of about {reply.counted_tokens:,} tokens. It may have cut"
        await runner.notice(place, reply.step, "warning", f"{warning} the request: set context_window to its own.")
    reader = ReplyReader(runner, place, request.context, job.reasks)
    try:
        return await asyncio.to_thread(reader.read, shape, done, reply)
    except PerdureError:
        raise
    except Exception as error:  # Asking again would be paid for, and would most likely end the same way.
        return Asked(
            verdict="failed", text=runner.secrets.scrub(f"the model's reply could not be read: {error!r}"[:500])
        )


def _seems_cut(reply: Reply) -> bool:
    return reply.counted_tokens > _MIN_WINDOW_TOKENS and counting.looks_truncated(
        reply.counted_tokens, reply.reported_tokens
    )


async def _after_fault(consultation: Consultation, job: Ask, request: Draft, fault: Fault) -> Asked:
    runner, place = consultation.runner, consultation.place
    cause = runner.secrets.scrub(str(fault))
    if fault.kind == "overflow":
        window = fault.window_tokens or request.tokens * 4 // 5
        return Asked(verdict="overflow", text=cause, window_tokens=max(window, _MIN_WINDOW_TOKENS))
    if fault.kind == "filtered":
        return Asked(verdict="failed", text=cause)
    wrong_address = fault.kind == "unreachable" and runner.attended and not job.answered
    if consultation.may_retry(fault, 1 if job.probing or wrong_address else MAX_ATTEMPTS):
        await runner.notice(place, place.step + 1, "retry", cause)
        raise consultation.attempt.retry(cause, fault.delay_seconds)
    return Asked(verdict="unavailable", text=cause, delay_seconds=fault.delay_seconds, denied=not fault.passes)


@asynccontextmanager
async def _shown_live(runner: Runner, at: Cursor) -> AsyncIterator[Callable[[str], None]]:
    """Pass the reply's text to watchers through the store. It would swamp Temporal's history."""
    latest = [""]

    async def publish() -> None:
        shown = ""
        while True:
            await asyncio.sleep(_LIVE_SECONDS)
            if latest[0] != shown:
                shown = latest[0]
                await asyncio.to_thread(runner.store.runs.show_live, at, runner.secrets.scrub(shown)[-_LIVE_CHARS:])

    publishing = asyncio.create_task(publish())
    try:
        yield lambda text: latest.__setitem__(0, text)
    finally:
        publishing.cancel()
