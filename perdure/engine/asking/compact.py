"""Compacting a run's context between steps, with the utility model paid from its budget."""

import time

from perdure.context.compaction import Compactor
from perdure.context.view import Context
from perdure.models import counting
from perdure.protocol.activities import ActivityResult, CompactInput
from perdure.threads import in_thread

from ..attempt import Attempt
from ..runtime import AgentRuntime
from .model_request import utility_model


async def compact(runtime: AgentRuntime, job: CompactInput, attempt: Attempt) -> ActivityResult:
    run, endpoint = await runtime.enter(job.at), runtime.model(job.model)
    context = await in_thread(Context.load, run.transcripts, run.head)
    tools, last = runtime.toolbox.gate(run).specs, context.last_reply(endpoint.request_settings([]).origin)

    def measure(candidate: Context) -> int:
        return counting.corrected(runtime.counter.request(candidate.messages(), tools), last)

    window = runtime.window(job)
    utility = utility_model(runtime, run, job, attempt, job.model, min(measure(context), window.threshold_tokens))
    if not runtime.utility:
        utility.window_tokens = window.tokens
    compaction = await Compactor(context, window, measure, utility).compact(job.overflowed)
    if run.halt:
        return ActivityResult(head=run.head, halt=run.halt)
    compaction.step, compaction.at, compaction.usage = run.step, time.time(), attempt.details.paid
    head = await in_thread(run.transcripts.append, run.head, [compaction])
    await in_thread(run.transcripts.release, run.head)
    return ActivityResult(head=head)
