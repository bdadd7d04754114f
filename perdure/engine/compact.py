"""Compacting a run's context between steps, with the utility model paid from its budget."""

import asyncio
import time

from perdure.context.compaction import Compactor
from perdure.context.view import Context
from perdure.models import counting
from perdure.protocol.activities import Compact, Done

from .attempt import Attempt
from .model_request import utility_model
from .runtime import Runner


async def compact(runner: Runner, job: Compact, attempt: Attempt) -> Done:
    place, endpoint = await runner.arrive(job.at), runner.model(job.model)
    context = await asyncio.to_thread(Context.load, place.family, place.head)
    tools, last = runner.gate(place).specs, context.last_reply(endpoint.shape([]).origin)

    def measure(candidate: Context) -> int:
        return counting.corrected(runner.counter.request(candidate.messages(), tools), last)

    window = runner.window(job)
    utility = utility_model(runner, place, job, attempt, job.model, min(measure(context), window.threshold_tokens))
    if not runner.utility:
        utility.window_tokens = window.tokens
    compaction = await Compactor(context, window, measure, utility).compact(job.overflowed)
    if place.halt:
        return Done(head=place.head, halt=place.halt)
    compaction.step, compaction.at, compaction.usage = place.step, time.time(), attempt.handover.paid
    head = await asyncio.to_thread(place.family.append, place.head, [compaction])
    await asyncio.to_thread(place.family.release, place.head)
    return Done(head=head)
