"""The one place where a request's body is made and a reply is tidied, whichever the API."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from perdure.protocol import prompts
from perdure.protocol.values import Json, Ref

from . import chat, responses, text_api, vendors
from .messages import Api, Completion, Message, RequestSettings


class Reader(Protocol):
    """Gathers a reply from the events of a stream."""

    completion: Completion

    def feed(self, event: Json, /) -> None: ...


@dataclass(frozen=True)
class WireFormat:
    path: str
    body: Callable[[RequestSettings, list[Message]], Json]
    reader: Callable[[], Reader]


APIS: dict[Api, WireFormat] = {
    "chat": WireFormat(chat.PATH, chat.body, chat.Reader),
    "responses": WireFormat(responses.PATH, responses.body, responses.Reader),
    "text": WireFormat(chat.PATH, text_api.body, chat.Reader),
}
_TOOL_PARAMS = ("tool_choice", "parallel_tool_calls")


def request_body(settings: RequestSettings, messages: list[Message]) -> Json:
    messages = [_without(message, settings.withheld) for message in messages] if settings.withheld else messages
    body = {"model": settings.model, **APIS[settings.api].body(settings, messages), "stream": True}
    params = {name: value for name, value in settings.params.items() if "tools" in body or name not in _TOOL_PARAMS}
    if settings.api == "responses":
        params = _for_responses(params)
    return params | {name: value for name, value in body.items() if name not in settings.dropped}


def _without(message: Message, withheld: list[Ref]) -> Message:
    sent = [image for image in message.images if image.attachment.ref not in withheld]
    text = message.text + f"\n{prompts.IMAGE_WITHHELD}" * (len(sent) < len(message.images))
    return replace(message, text=text, images=sent)


def _for_responses(params: Json) -> Json:
    """Parameters written for Chat Completions keep working when `api = "auto"` picks Responses."""
    renamed = {"max_output_tokens" if name in vendors.SWAPPED_PARAMS else name: value for name, value in params.items()}
    if effort := renamed.pop("reasoning_effort", None):
        renamed["reasoning"] = {"effort": effort, **renamed.get("reasoning", {})}
    return renamed


def tidy(done: Completion, settings: RequestSettings) -> None:
    """Split off leading reasoning, and notice a call that came as text."""
    thought, closed, rest = done.text.partition("</think>")
    opened = thought.lstrip().startswith("<think>")
    if opened or (closed and "<think>" not in thought and not thought.endswith("`")):
        done.reasoning += thought.strip().removeprefix("<think>").strip()
        done.text = rest.lstrip()
    if not done.text.strip():
        done.text = ""
    if settings.api == "text" and settings.tools:
        text_api.interpret(done)
    elif not done.calls and vendors.LEAKED_CALL.search(re.sub(r"(?s)```.*?```|`[^`\n]*`", "", done.text)):
        done.problem = "it held a tool call as text. Use function calling"
