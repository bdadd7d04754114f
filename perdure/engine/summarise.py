"""Summing up a run that ends without an answer."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from itertools import islice

from perdure.context.view import Context
from perdure.masking import mask, masked_preview
from perdure.models.faults import Fault
from perdure.protocol import prompts
from perdure.protocol.activities import Summarise, Summarised
from perdure.protocol.labels import call_label, plan_lines
from perdure.protocol.text import count
from perdure.protocol.transcript import Reply, Result, Said
from perdure.store.runs import Place
from perdure.toolsets.control import plan_at

from .ask_model import draft
from .attempt import Attempt
from .model_request import Consultation, OutOfTime
from .reply_reader import fit_answer
from .runtime import Runner

_CLOSING_SECONDS = 120
_RECENT_RESULTS = 5


async def summarise(runner: Runner, job: Summarise, attempt: Attempt) -> Summarised:
    """The model's account of the run, if it is wanted and can be had. Else the record's."""
    place = await runner.arrive(job.at)
    if job.ask_model and place.may_ask and attempt.number == 1:
        with suppress(Fault, OutOfTime):
            if reply := await _closing_reply(runner, place, job, attempt):
                head = await asyncio.to_thread(place.family.append, place.head, [reply])
                return Summarised(head=head, text=fit_answer(reply.text.strip()))
    return Summarised(head=place.head, text=await asyncio.to_thread(_from_record, place, job.cause))


async def _closing_reply(runner: Runner, place: Place, job: Summarise, attempt: Attempt) -> Reply | None:
    endpoint = runner.model(job.model)
    consultation = Consultation(runner, place, attempt, endpoint, job.left | {"time": _CLOSING_SECONDS})
    asking = Said(step=place.step, text=prompts.CLOSING.format(cause=job.cause), source="perdure")
    context = await asyncio.to_thread(Context.load, place.family, place.head)
    request = await asyncio.to_thread(draft, runner, endpoint, context, [], asking.text)
    if consultation.short_of(request.tokens) or (endpoint.listing.window_tokens or request.tokens) < request.tokens:
        return None
    await consultation.queue(has_slot=True)
    shape, done, usage = await consultation.complete([], request.messages, request.tokens)
    if not done.text or done.problem or done.finish == "refused":
        return None
    reply = Reply(use="closing", step=place.step, at=time.time(), text=done.text, model=shape.model, usage=usage)
    reply.shape, reply.prompt = await asyncio.to_thread(place.family.put_text, shape.to_json().decode()), asking.text
    return reply


def _from_record(place: Place, cause: str) -> str:
    entries = place.family.entries(place.head)
    replies = [entry for entry in entries if isinstance(entry, Reply) and entry.use in ("step", "partial")]
    calls = {call.id: call for reply in replies for call in reply.calls}
    results = (entry for entry in reversed(entries) if isinstance(entry, Result) and entry.call in calls)
    uses = Counter(call.tool for call in calls.values()).most_common(8)
    lines = [f"The run ended after {count(place.step, 'step')}, without an answer: {cause.rstrip('.')}."]
    if uses:
        lines += [f"Calls: {', '.join(f'{tool} ×{times}' for tool, times in uses)}. The last results:"]
    for result in reversed(list(islice(results, _RECENT_RESULTS))):
        call, text = calls[result.call], masked_preview(place.family.shown(result) or result.note, 200)
        lines.append(f"- {call_label(call.tool, call.arguments)} {'gave' if result.ok else 'failed'}: {text}")
    if plan := plan_at(place.family, place.head):
        lines += ["The plan:", *plan_lines(plan)]
    if said := next((reply.text for reply in reversed(replies) if reply.text), None):
        lines.append(f"The model last said: {masked_preview(said, 1000)}")
    return mask("\n".join(lines))
