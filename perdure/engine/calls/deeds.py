"""What the ledger is told of a call that is about to start."""

from perdure.protocol.effects import Deed, as_reason, deed_of
from perdure.protocol.transcript import ToolCall

from .invocation import Invocation


def deed_to_enter(it: Invocation) -> Deed:
    call, run = it.call, it.run
    request = ToolCall(id=call.id, tool=call.tool, arguments=it.arguments, effect=it.effect)
    deed = deed_of(call.id, run.transcripts.entries_back(run.head)) or Deed(request)
    if call.approver and call.approver.who != deed.approver.who:  # By `--always`, or by having it tried again.
        deed.approver, deed.words = call.approver, ""
    deed.call, deed.reason, deed.agent_version = request, as_reason(call.asks) or deed.reason, it.runtime.version
    return deed
