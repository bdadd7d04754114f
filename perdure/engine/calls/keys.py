"""Calls with a key: making the key, and what a call is told that finds its key taken."""

import json
import random

from perdure.masking import masked_preview
from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.status import moment
from perdure.protocol.values import Json, digest
from perdure.store.effect_keys import EffectKey, Holder, key_hash
from perdure.store.runs import RunContext
from perdure.tools.results import Output
from perdure.tools.tool import Tool, ToolContext

from ..runtime import AgentRuntime
from .doubts import recorded

_LOOK_AGAIN_SECONDS = 1


async def effect_key(runtime: AgentRuntime, tool: Tool, context: ToolContext, arguments: Json) -> EffectKey | None:
    """Raises whatever the tool's `key` raises."""
    run, call = context.internals.run, context.internals.call
    if not (tool.key or call.effect_key):
        return None
    key = await tool.invoke(tool.key, context, arguments) if tool.key else call.effect_key
    if isinstance(key, bool) or not isinstance(key, str | int) or key == "":
        raise ValueError(f"A key must be a text or a whole number, not {key!r}.")
    parting = runtime.agent.memory.parting(run.labels, run.scopes)
    audience = digest(runtime.agent.name, {name: run.labels.get(name) for name in parting})
    return EffectKey(key_hash(tool.name, str(key)), context.call_id, audience, tuple(tool.approvers))


def tell_taken(runtime: AgentRuntime, run: RunContext, key: EffectKey, holder: Holder) -> CallOutcome:
    if holder.state == "under_way":
        return CallOutcome(verdict="later", delay_seconds=_LOOK_AGAIN_SECONDS * random.uniform(1, 2))
    when = f" on {moment(holder.at):%Y-%m-%d at %H:%M} UTC" if holder.at else ""
    call, result = recorded(runtime.store, holder.uid or "", holder.call or "")
    if not result or (holder.result and holder.result.ok):  # Its run may have yet to take the result.
        result = holder.result
    # A person may have settled what the claim does not know.
    if holder.state == "done" or (result and result.ok):
        output = Output(prompts.DONE_BEFORE.format(when=when), "duplicate", progress_key=key.hash)
        if call and result and holder.audience == key.audience:
            arguments = masked_preview(json.dumps(call.arguments, ensure_ascii=False), 1000)
            transcripts = runtime.store.objects.transcripts(runtime.store.runs.get(holder.uid or "").family)
            text, output.untrusted = transcripts.shown(result), result.untrusted
            output.data = transcripts.text(result.data) if result.data else transcripts.whole(result) * result.is_json
            output.text += prompts.FIRST_CALL.format(arguments=arguments, result=f"{text} {result.note}".strip())
    else:
        output = Output(prompts.UNKNOWN_BEFORE.format(when=when), "not_run")
    return runtime.keep_output(run, key.call, output)
