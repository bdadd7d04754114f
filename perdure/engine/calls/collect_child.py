"""A child run's answer, as the result of the call that started it."""

from perdure.protocol import prompts
from perdure.protocol.activities import CallInput, CallOutcome
from perdure.protocol.state import child_uid
from perdure.protocol.transcript import Result
from perdure.store.runs import UnknownRun
from perdure.threads import in_thread
from perdure.tools.results import Output

from ..runtime import AgentRuntime


async def collect_child(runtime: AgentRuntime, job: CallInput) -> CallOutcome:
    run = await runtime.enter(job.at)
    try:
        child = (await in_thread(runtime.store.runs.get, child_uid(run.uid, job.call))).status
    except UnknownRun:
        return CallOutcome(head=run.head, result=Result(outcome="failed", text="The child run did not start."))
    if child.status == "completed":
        output = Output(text := child.answer or "", progress_key=f"{job.call.arguments}{text}")
        output.note = prompts.UNVERIFIED * (child.verified is False)
    else:
        said = child.answer or child.cause or child.detail
        text = f"The child run ended as {child.status if child.finished else 'terminated'}.\n{said}".strip()
        output = Output.failure(text, is_partly_done=child.usage.steps > 0)
    output.files = child.files
    if child.files:
        output.note = f"{output.note} {prompts.DELIVERED.format(names=', '.join(f.name for f in child.files))}".strip()
    outcome = await in_thread(runtime.keep_output, run, job.call.id, output)
    outcome.head, outcome.usage = run.head, child.usage.model_copy(update={"seconds": 0})
    outcome.child_seconds = child.usage.seconds
    return outcome
