"""Summing up a run that ends without an answer."""

import time
from collections import Counter
from contextlib import suppress
from itertools import islice

from perdure.context import turns
from perdure.context.view import Context
from perdure.masking import mask, masked_preview
from perdure.models.faults import Fault
from perdure.protocol import prompts
from perdure.protocol.activities import SummariseInput, SummaryResult
from perdure.protocol.captions import call_label, plan_lines
from perdure.protocol.text import count
from perdure.protocol.transcript import Reply, Result, Said, calls_as_run
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.toolsets.control import plan_at

from ..attempt import Attempt
from ..runtime import AgentRuntime
from ..runtime.caps import CapReached
from .ask_model import draft
from .model_request import ModelRequest, OutOfTime
from .reply_reader import fit_answer

_CLOSING_SECONDS = 120
_RECENT_RESULTS = 5


async def summarise(runtime: AgentRuntime, job: SummariseInput, attempt: Attempt) -> SummaryResult:
    """The model's account of the run, if it is wanted and can be had. Else the record's."""
    run = await runtime.enter(job.at)
    if job.ask_model and run.may_ask and attempt.number == 1:
        with suppress(Fault, OutOfTime, CapReached):
            if reply := await _closing_reply(runtime, run, job, attempt):
                head = await in_thread(run.transcripts.append, run.head, [reply])
                return SummaryResult(head=head, text=fit_answer(reply.text.strip()))
    return SummaryResult(head=run.head, text=await in_thread(_from_record, run, job.cause))


async def _closing_reply(runtime: AgentRuntime, run: RunContext, job: SummariseInput, attempt: Attempt) -> Reply | None:
    endpoint = runtime.model(job.model)
    model_request = ModelRequest(runtime, run, attempt, endpoint, job.left | {"time": _CLOSING_SECONDS})
    asking = Said(step=run.step, text=prompts.CLOSING.format(cause=job.cause), source="perdure")
    context = await in_thread(Context.load, run.transcripts, run.head)
    request = await in_thread(draft, runtime, endpoint, context, [], asking.text)
    if model_request.short_of(request.tokens) or (endpoint.info.window_tokens or request.tokens) < request.tokens:
        return None
    await model_request.queue(stays=True)
    settings, done, usage = await model_request.complete([], request.messages, request.tokens)
    if not done.text or done.problem or done.finish == "refused":
        return None
    reply = Reply(use="closing", step=run.step, at=time.time(), text=done.text, model=settings.model, usage=usage)
    reply.shape = await in_thread(run.transcripts.put_text, settings.to_json().decode())
    reply.prompt = asking.text
    return reply


def _from_record(run: RunContext, cause: str) -> str:
    entries = turns.current_turn(run.transcripts.entries(run.head))
    replies = [entry for entry in entries if isinstance(entry, Reply) and entry.use in ("step", "partial")]
    as_run = calls_as_run(entries)
    calls = {call.id: as_run[call.id] for reply in replies for call in reply.calls}
    results = (entry for entry in reversed(entries) if isinstance(entry, Result) and entry.call in calls)
    uses = Counter(call.tool for call in calls.values()).most_common(8)
    lines = [f"The run ended after {count(run.step, 'step')}, without an answer: {cause.rstrip('.')}."]
    if uses:
        lines += [f"Calls: {', '.join(f'{tool} ×{times}' for tool, times in uses)}. The last results:"]
    for result in reversed(list(islice(results, _RECENT_RESULTS))):
        call, text = calls[result.call], masked_preview(run.transcripts.shown(result) or result.note, 200)
        how = "was rehearsed" if result.outcome == "rehearsed" else "gave" if result.ok else "failed"
        lines.append(f"- {call_label(call.tool, call.arguments)} {how}: {text}")
    if plan := plan_at(run.transcripts, run.head):
        lines += ["The plan:", *plan_lines(plan)]
    if said := next((reply.text for reply in reversed(replies) if reply.text), None):
        lines.append(f"The model last said: {masked_preview(said, 1000)}")
    return mask("\n".join(lines))
