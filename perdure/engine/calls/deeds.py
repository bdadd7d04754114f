"""What the ledger is told of a call that is about to start."""

from perdure.protocol.effects import Deed, as_reason, deed_of
from perdure.protocol.transcript import ToolCall

from .invocation import Invocation


def deed_to_enter(it: Invocation) -> Deed:
    call, run = it.call, it.run
    request = ToolCall(id=call.id, tool=call.tool, arguments=it.arguments, effect=it.effect)
    deed = deed_of(call.id, run.transcripts.entries_back(run.head)) or Deed(request)
    deed.call, deed.approver, deed.reason = (
        request,
        deed.approver or call.allowed_by,
        as_reason(call.asks) or deed.reason,
    )
    if call.by_person or not deed.agent_version:
        deed.agent_version = it.runtime.version
    return deed
