"""Asking the model for the next step: the checks before the request, and what a failure leads to."""

from dataclasses import dataclass

from perdure.context.view import Context
from perdure.errors import PerdureError
from perdure.models import counting
from perdure.models.endpoint import Endpoint
from perdure.models.faults import Fault
from perdure.models.messages import Completion, ModelMessage, ToolSpec
from perdure.protocol.activities import AskInput, AskResult
from perdure.protocol.limits import MAX_ATTEMPTS, MAX_PAID_FAULTS
from perdure.protocol.text import count
from perdure.protocol.transcript import Reply
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.origins.texts import REREADING_TOOL

from ..attempt import Attempt
from ..runtime import AgentRuntime
from ..runtime.quarantine import SUSPECT_AFTER_LOSSES
from .briefing import date_note
from .model_request import REPLY_TOKENS, ModelRequest, OutOfTime
from .reply_reader import ReplyReader

_MIN_WINDOW_TOKENS = 2000


@dataclass
class Draft:
    """A request that is ready to go."""

    context: Context
    messages: list[ModelMessage]
    tools: list[ToolSpec]
    counted_tokens: int
    tokens: int


def draft(
    runtime: AgentRuntime, endpoint: Endpoint, context: Context, tools: list[ToolSpec], closing: str = ""
) -> Draft:
    messages = context.messages(closing)
    counted = runtime.counter.request(messages, tools)
    last = context.last_reply(endpoint.request_settings([]).origin)
    return Draft(context, messages, tools, counted, counting.corrected(counted, last))


def _offered(tools: list[ToolSpec], endpoint: Endpoint, context: Context) -> list[ToolSpec]:
    """A small model takes `read_result` for a lookup. For others the list stays the same, as prompt caches need."""
    if endpoint.request_settings(tools).has_rails and not context.hides_text:
        return [each for each in tools if each.name != REREADING_TOOL]
    return tools


async def ask_model(runtime: AgentRuntime, job: AskInput, attempt: Attempt) -> AskResult:
    endpoint = runtime.model(job.model)

    def prepare() -> tuple[RunContext, Draft]:
        run = runtime.store.runs.advance(job.at)
        context = Context.load(run.transcripts, run.head)
        if not job.reasks and (note := date_note(runtime, run, context)):
            run.head, context.since = run.transcripts.append(run.head, note), context.since + note
        return run, draft(runtime, endpoint, context, _offered(runtime.toolbox.gate(run).specs, endpoint, context))

    run, request = await in_thread(prepare)
    model_request = ModelRequest(runtime, run, attempt, endpoint, job.left)
    if attempt.number > SUSPECT_AFTER_LOSSES:
        runtime.quarantine.shelter()
    await model_request.pay_for_lost(request.tokens)
    asked = await _reason_not_to_ask(model_request, job, request) or await _ask(model_request, job, request)
    asked.head, asked.context_tokens = asked.head or run.head, asked.context_tokens or request.tokens
    return asked


async def _reason_not_to_ask(model_request: ModelRequest, job: AskInput, request: Draft) -> AskResult | None:
    runtime, run, endpoint = model_request.runtime, model_request.run, model_request.endpoint
    window = runtime.window(job)
    if not run.may_ask:
        return AskResult(verdict="nothing", halt=run.halt)
    if model_request.attempt.is_past_limit:
        return AskResult(verdict="unavailable", text=f"the worker was lost during {MAX_ATTEMPTS} requests in a row")
    if not job.compacted and window.is_due(request.context, request.tokens):
        return AskResult(verdict="compact")
    # A window that is only assumed is no reason to hold a request back.
    if endpoint.info.window_tokens and request.tokens > window.tokens:
        return AskResult(
            verdict="overflow", text=f"It has about {request.tokens:,} tokens, for a window of {window.tokens:,}."
        )
    closing_tokens = request.tokens - runtime.counter.request([], request.tools) + REPLY_TOKENS
    if limit := model_request.short_of(input_tokens := request.tokens + max(closing_tokens, REPLY_TOKENS)):
        return AskResult(verdict="unaffordable", limit=limit, needs=model_request.needs(input_tokens).of(limit))
    if endpoint.settings.rate:
        if delay := await model_request.queue(stays=model_request.attempt.number > 1):
            return AskResult(verdict="later", delay_seconds=delay)
        if halt := await in_thread(runtime.store.runs.halt_of, run.uid):
            return AskResult(verdict="nothing", halt=halt)
    return None


async def _ask(model_request: ModelRequest, job: AskInput, request: Draft) -> AskResult:
    runtime, run, endpoint = model_request.runtime, model_request.run, model_request.endpoint
    try:
        with runtime.live_text.showing(job.at) as on_text:
            settings, done, usage = await model_request.complete(
                request.tools, request.messages, request.tokens, on_text
            )
    except OutOfTime:
        return AskResult(verdict="unaffordable", limit="time")
    except Fault as fault:
        if fault.kind != "mistake":
            return await _after_fault(model_request, job, request, fault)
        settings, usage = endpoint.request_settings(request.tools), model_request.estimate(request.tokens)
        done = Completion(problem="its tool call was malformed")
        await model_request.pay(usage)
    reply = Reply(
        step=run.step + 1, model=settings.model, origin=settings.origin, usage=usage, withheld=settings.withheld
    )
    reply.forgets_reasoning = settings.forgets_reasoning
    reply.counted_tokens, reply.reported_tokens = request.counted_tokens, done.usage.input_tokens if done.usage else 0
    last = request.context.last_reply(settings.origin)
    if _seems_cut(reply) and not (last and _seems_cut(last)):
        warning = f"The server read {reply.reported_tokens:,} of about {reply.counted_tokens:,} tokens. It may have cut"
        await runtime.note(run, reply.step, "warning", f"{warning} the request: set context_window to its own.")
    if unsent := set(settings.withheld) - set(last.withheld if last else ()):
        await runtime.note(run, reply.step, "warning", f"{settings.model} does not take {count(len(unsent), 'image')}.")
    reader = ReplyReader(runtime, run, request.context, job.reasks, settings)
    try:
        return await in_thread(reader.read, done, reply)
    except PerdureError:
        raise
    except Exception as error:  # Asking again would be paid for, and would most likely end the same way.
        return AskResult(
            verdict="failed", text=runtime.secrets.scrub(f"the model's reply could not be read: {error!r}"[:500])
        )


def _seems_cut(reply: Reply) -> bool:
    is_large = reply.counted_tokens > _MIN_WINDOW_TOKENS and not reply.withheld
    return is_large and counting.looks_truncated(reply.counted_tokens, reply.reported_tokens)


async def _after_fault(model_request: ModelRequest, job: AskInput, request: Draft, fault: Fault) -> AskResult:
    runtime, run = model_request.runtime, model_request.run
    cause = runtime.secrets.scrub(str(fault))
    if fault.kind == "overflow":
        window = fault.window_tokens or request.tokens * 4 // 5
        return AskResult(verdict="overflow", text=cause, window_tokens=max(window, _MIN_WINDOW_TOKENS))
    if fault.kind == "filtered":
        return AskResult(verdict="failed", text=cause)
    wrong_address = fault.kind == "unreachable" and runtime.in_foreground and not job.answered
    if model_request.may_retry(fault, 1 if job.probing or wrong_address else MAX_ATTEMPTS):
        await runtime.note(run, run.step + 1, "retry", cause)
        raise model_request.attempt.retry(cause, fault.delay_seconds)
    # An outage costs nothing, and is waited out. Replies that keep breaking off are billed, and count as no step.
    if model_request.attempt.details.paid.tokens and job.paid_faults >= MAX_PAID_FAULTS * len(runtime.models):
        return AskResult(verdict="failed", text=f"the model's replies keep breaking off, and each is paid for. {cause}")
    return AskResult(
        verdict="unavailable", text=cause, delay_seconds=fault.delay_seconds, denied=not fault.is_transient
    )
