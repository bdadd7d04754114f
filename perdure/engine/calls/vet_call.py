"""Passing a person's own call, or their edit of one that waits for approval, through the gate."""

from perdure.protocol import prompts
from perdure.protocol.activities import CallInput, CallOutcome
from perdure.protocol.people import Sender, lacks_role
from perdure.protocol.state import Call
from perdure.store.runs import RunContext
from perdure.threads import in_thread

from ..runtime import AgentRuntime
from .checks import reasons_at_start


async def vet_call(runtime: AgentRuntime, job: CallInput) -> CallOutcome:
    run = await runtime.enter(job.at)
    return CallOutcome(verdict="vetted", head=run.head, call=await in_thread(_vetted, runtime, run, job.call))


def _vetted(runtime: AgentRuntime, run: RunContext, call: Call) -> Call:
    """Writing a call is approving it, unless its tool has `approvers`. Then it takes one to write, and another."""
    gate, is_edit = runtime.toolbox.gate(run), bool(call.asks)
    vetted = gate.vet(call.id, call.tool, call.edit or {}, runtime.toolbox.workspace(run))
    writer, tool = (call.approver if is_edit else call.caller) or Sender(who=call.who), vetted.tool
    if call.by_person and vetted.request.effect == "control":
        vetted.refusal, vetted.message = "name", f"{call.tool} directs the agent's loop, so only the model can call it."
    elif tool and run.mode != "rehearsal" and (why := lacks_role(writer, tool.approvers)):
        vetted.refusal, vetted.message = "role", prompts.NOT_RUN.format(why=why)
    if vetted.refusal and is_edit:
        refused = {
            "state": "approval",
            "edit": None,
            "approver": None,
            "text": f"the edit was refused. {vetted.message}",
        }
        return call.model_copy(update=refused)
    vetted.twins, needs_another = call.twins, bool(tool and tool.approvers and not vetted.refusal)
    if tool and needs_another:
        vetted.asks = [*call.asks, *vetted.asks, *[f"{writer.who} changed its arguments"] * is_edit]
        vetted.asks += reasons_at_start(runtime, run, tool, vetted.request)
        vetted.barred = list(dict.fromkeys([*(call.barred or gate.barred_from(tool, run)), writer.who]))
    else:
        vetted.asks = []
    ready = vetted.as_call(run.transcripts)
    ready.who, ready.caller, ready.effect_key = writer.who, call.caller, call.effect_key
    if is_edit and not needs_another:  # The edit is an approval of what was shown.
        ready.asks, ready.approver, ready.tool_version = call.asks, call.approver, call.tool_version
    return ready
