"""The one place where a request's body is made and a reply is tidied, whichever the API."""

import re

from perdure.protocol.values import Json

from . import chat, responses, text_api, vendors
from .messages import Completion, Message, Shape

_BODIES = {"chat": chat.body, "responses": responses.body, "text": text_api.body}
_TOOL_PARAMS = ("tool_choice", "parallel_tool_calls")


def request_body(shape: Shape, messages: list[Message]) -> Json:
    body = {"model": shape.model, **_BODIES[shape.api](shape, messages), "stream": True}
    params = {name: value for name, value in shape.params.items() if "tools" in body or name not in _TOOL_PARAMS}
    if shape.api == "responses":
        params = _for_responses(params)
    return params | {name: value for name, value in body.items() if name not in shape.dropped}


def _for_responses(params: Json) -> Json:
    """Parameters written for Chat Completions keep working when `api = "auto"` picks Responses."""
    renamed = {"max_output_tokens" if name in vendors.SWAPPED_PARAMS else name: value for name, value in params.items()}
    if effort := renamed.pop("reasoning_effort", None):
        renamed["reasoning"] = {"effort": effort, **renamed.get("reasoning", {})}
    return renamed


def tidy(done: Completion, shape: Shape) -> None:
    """Split off leading reasoning, and notice a call that came as text."""
    thought, closed, rest = done.text.partition("</think>")
    opened = thought.lstrip().startswith("<think>")
    if opened or (closed and "<think>" not in thought and not thought.endswith("`")):
        done.reasoning += thought.strip().removeprefix("<think>").strip()
        done.text = rest.lstrip()
    if not done.text.strip():
        done.text = ""
    if shape.api == "text" and shape.tools:
        text_api.interpret(done)
    elif not done.calls and vendors.LEAKED_CALL.search(re.sub(r"(?s)```.*?```|`[^`\n]*`", "", done.text)):
        done.problem = "it held a tool call as text. Use function calling"
