"""Rails for a small model: its server lets it write nothing but one valid call, and to answer is a call too.

Left free, such a model describes the call that it should make, echoes an error, or runs on until it is cut off.
"""

import json
from dataclasses import replace
from typing import Any

from perdure.protocol import prompts
from perdure.protocol.values import Json

from .messages import Api, Completion, ModelMessage, RawCall, RequestSettings, ToolSpec, as_dict, as_text

_TEXT = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
_THOUGHT = {"thought": {"type": "string", "maxLength": 200}}
"""Without a word to itself after an error, it makes the same call again."""
ANSWER = ToolSpec(name="final_answer", description=prompts.FINAL_ANSWER, parameters=_TEXT)


def fit(api: Api, tools: list[ToolSpec], params: Json) -> bool:
    """They need a parameter and a tool's name that the owner may have taken."""
    is_taken = "response_format" in params or any(tool.name == ANSWER.name for tool in tools)
    return api == "chat" and bool(tools) and not is_taken


def railed(settings: RequestSettings, messages: list[ModelMessage]) -> tuple[RequestSettings, list[ModelMessage]]:
    *earlier, last = map(_marked, messages)
    tools, first = [*settings.tools, ANSWER], {}
    if last.cue:
        last, first = replace(last, text=f"{last.text}\n\n{last.cue}"), _THOUGHT if last.failed else {}
    allowed = [ANSWER] if last.must_answer else tools
    schema = {"name": "call", "schema": {"anyOf": [_call_of(tool, first) for tool in allowed]}}
    params = settings.params | {"response_format": {"type": "json_schema", "json_schema": schema}}
    return settings.model_copy(update={"tools": tools, "params": params}), [*earlier, last]


def _call_of(tool: ToolSpec, first: Json) -> Json:
    properties = first | {"name": {"const": tool.name}, "arguments": tool.parameters}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _marked(message: ModelMessage) -> ModelMessage:
    """Its template may show a result as if the user had typed it."""
    frame = prompts.MARKED_FAILURE if message.failed else prompts.MARKED_RESULT
    return replace(message, text=frame.format(tool=message.call.tool, text=message.text)) if message.call else message


def interpret(done: Completion) -> None:
    """The call comes as the reply's text, unless the server has ignored the rails."""
    if not done.calls and done.text.lstrip().startswith("{"):
        if done.finish == "length":
            done.problem = prompts.TOO_LONG
        elif (written := _object(done.text)).keys() >= {"name", "arguments"}:
            done.reasoning += as_text(written.get("thought"))
            done.text, done.calls = "", [RawCall(as_text(written["name"]), written["arguments"])]
    if [call.name for call in done.calls] == [ANSWER.name]:
        done.text, done.calls = as_text(_object(done.calls[0].arguments).get("text")), []


def _object(given: Any) -> Json:
    try:
        return as_dict(json.loads(given, strict=False) if isinstance(given, str) else given)
    except (ValueError, RecursionError):
        return {}
