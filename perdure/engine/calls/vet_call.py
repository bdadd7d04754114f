"""Passing a person's own call, or their edit of one that waits for approval, through the gate."""

from perdure.protocol.activities import CallInput, CallOutcome
from perdure.threads import in_thread

from ..runtime import AgentRuntime


async def vet_call(runtime: AgentRuntime, job: CallInput) -> CallOutcome:
    run, call = await runtime.enter(job.at), job.call
    vetted = runtime.toolbox.gate(run).vet(call.id, call.tool, call.edit or {}, runtime.toolbox.workspace(run))
    if call.by_person and vetted.request.effect == "control":
        vetted.refusal, vetted.message = "name", f"{call.tool} directs the agent's loop, so only the model can call it."
    if vetted.refusal and not call.by_person:
        refused = {"state": "approval", "edit": None, "who": "", "text": f"the edit was refused. {vetted.message}"}
        return CallOutcome(verdict="vetted", head=run.head, call=call.model_copy(update=refused))
    vetted.asks, vetted.twins = [], call.twins
    ready = await in_thread(vetted.as_call, run.transcripts)
    ready.who = call.who
    if not call.by_person:  # The edit is an approval of what was shown.
        ready.asks, ready.answers, ready.tool_version = call.asks, call.answers, call.tool_version
    return CallOutcome(verdict="vetted", head=run.head, call=ready)
