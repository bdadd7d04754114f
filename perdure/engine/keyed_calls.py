"""Calls with a key: making the key, and what a call is told that finds its key taken."""

import json
import random

from perdure.masking import masked_preview
from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.status import moment
from perdure.protocol.transcript import Result, ToolCall, calls_of
from perdure.protocol.values import Json, digest
from perdure.store.effect_keys import EffectKey, Holder, key_hash
from perdure.store.runs import RunContext, UnknownRun
from perdure.tools.results import Output
from perdure.tools.tool import Tool, ToolContext

from .runtime import AgentRuntime

_LOOK_AGAIN_SECONDS = 1


async def effect_key(runtime: AgentRuntime, tool: Tool, context: ToolContext, arguments: Json) -> EffectKey | None:
    """Raises whatever the tool's `key` raises."""
    if not tool.key:
        return None
    key, run = await tool.invoke(tool.key, context, arguments), context.internals.run
    if isinstance(key, bool) or not isinstance(key, str | int) or key == "":
        raise ValueError(f"A key must be a text or a whole number, not {key!r}.")
    audience = digest(runtime.agent.name, {name: run.labels.get(name) for name in run.scopes})
    return EffectKey(key_hash(tool.name, str(key)), context.call_id, audience)


def tell_taken(runtime: AgentRuntime, run: RunContext, key: EffectKey, holder: Holder) -> CallOutcome:
    if holder.state == "under_way":
        return CallOutcome(verdict="later", delay_seconds=_LOOK_AGAIN_SECONDS * random.uniform(1, 2))
    when = f" on {moment(holder.at):%Y-%m-%d at %H:%M} UTC" if holder.at else ""
    call, result, text = _first_call(runtime, holder)
    # A person may have settled what the claim does not know.
    if holder.state == "done" or (result and result.ok):
        output = Output(prompts.DONE_BEFORE.format(when=when), progress_key=key.hash)
        if call and result and holder.audience == key.audience:
            arguments = masked_preview(json.dumps(call.arguments, ensure_ascii=False), 1000)
            output.text += prompts.FIRST_CALL.format(arguments=arguments, result=f"{text} {result.note}".strip())
    else:
        output = Output(prompts.UNKNOWN_BEFORE.format(when=when), ok=False)
    outcome = runtime.keep_output(run, key.call, output)
    assert outcome.result
    outcome.result.ran = False
    return outcome


def _first_call(runtime: AgentRuntime, holder: Holder) -> tuple[ToolCall | None, Result | None, str]:
    """From its run's record, or from its claim while the run has yet to take the result."""
    try:
        row = runtime.store.runs.get(holder.uid or "")
    except UnknownRun:
        return None, None, ""
    transcripts, result = runtime.store.objects.transcripts(row.family), holder.result
    for entry in transcripts.entries_back(row.head):
        if isinstance(entry, Result) and entry.call == holder.call and not (result and result.ok):
            result = entry
        if call := next((call for call in calls_of(entry) if call.id == holder.call), None):
            return call, result, transcripts.shown(result) if result else ""
    return None, None, ""
