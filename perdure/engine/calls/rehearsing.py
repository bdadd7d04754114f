"""A call in a rehearsal: whether it may really run, and what the model is given if it may not."""

import asyncio
import json

from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.placeholders import holds_placeholder, noted_key, placeholder
from perdure.protocol.transcript import Held
from perdure.protocol.values import digest
from perdure.threads import in_thread
from perdure.tools import signatures
from perdure.tools.results import Output, as_output
from perdure.tools.targets import no_targets
from perdure.tools.waiting import WaitFor

from .failures import message_of
from .invocation import Invocation


def is_held(it: Invocation) -> bool:
    """A read is held too if it would need approval, since it could carry data out, or asks about what is not known."""
    if it.run.mode != "rehearsal" or it.effect == "control":
        return False
    if it.is_claimed:
        return not (it.tool.is_confined and it.tool.is_confined(it.arguments, it.context.workspace))
    return bool(it.call.asks) or (holds_placeholder(it.arguments) and it.tool.targets is not no_targets)


async def hold(it: Invocation) -> CallOutcome:
    """Note the call, and give a stand-in for its result."""
    output = await _ask_hook(it) or _placeholders(it)
    output.outcome, output.untrusted = "rehearsed" if output.ok else output.outcome, it.tool.untrusted
    output.progress_key = digest(it.call.tool, it.arguments)
    outcome = await in_thread(it.runtime.keep_output, it.run, it.call.id, output)
    assert outcome.result
    outcome.result.defaults = it.tool.defaults_for(it.arguments)
    outcome.result.held = Held(key=noted_key(it.context.call_key), tool_version=it.tool.version, effect=it.effect)
    outcome.result.held.approvers = list(it.tool.approvers)
    return outcome


async def _ask_hook(it: Invocation) -> Output | None:
    if not (hook := it.tool.rehearser):
        return None
    try:
        async with asyncio.timeout(it.tool.timeout_seconds):
            value = await it.tool.invoke(hook, it.context, it.arguments)
        return as_output(value, it.tool, "")
    except WaitFor:
        return None
    except (Exception, SystemExit) as error:
        # A placeholder may not fit its parameter's type.
        return None if holds_placeholder(it.arguments) else Output.failure(message_of(error))


def _placeholders(it: Invocation) -> Output:
    """One for each field of the result, if the tool says which it has."""
    key = noted_key(it.context.call_key)
    fields = {name: placeholder(key, name) for name in signatures.returned_fields(it.tool.function, but=Output)}
    return Output(json.dumps(fields) if fields else placeholder(key), is_json=bool(fields), note=prompts.REHEARSED)
