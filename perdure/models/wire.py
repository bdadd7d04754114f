"""The one place where a request's body is made and a reply is tidied, whichever the API."""

import re
from dataclasses import replace
from typing import Protocol

from perdure.protocol import prompts
from perdure.protocol.values import Json, Ref

from . import anthropic, chat, rails, responses, text_api, vendors
from .messages import Api, Completion, ModelMessage, RequestSettings


class Reader(Protocol):
    """Gathers a reply from the events of a stream."""

    completion: Completion

    def feed(self, event: Json, /) -> None: ...


class WireFormat(Protocol):
    """What the module of an API holds."""

    PATH: str

    def headers(self, key: str) -> dict[str, str]: ...

    def body(self, settings: RequestSettings, messages: list[ModelMessage]) -> Json: ...

    def reader(self, request: Json) -> Reader: ...


APIS: dict[Api, WireFormat] = {"chat": chat, "responses": responses, "anthropic": anthropic, "text": text_api}
_TOOL_PARAMS = ("tool_choice", "parallel_tool_calls")
_CLOSING_TAG = "</think>"


def request_body(settings: RequestSettings, messages: list[ModelMessage]) -> Json:
    messages = _with_usable_reasoning(settings, messages)
    messages = [_without(message, settings.withheld) for message in messages] if settings.withheld else messages
    settings, messages = rails.railed(settings, messages) if settings.has_rails else (settings, messages)
    body = APIS[settings.api].body(settings, messages) | {"model": settings.model, "stream": True}
    left_out = [*settings.dropped, *(() if "tools" in body else _TOOL_PARAMS)]
    return {name: value for name, value in body.items() if name not in left_out}


def _with_usable_reasoning(settings: RequestSettings, messages: list[ModelMessage]) -> list[ModelMessage]:
    """What a server wants back goes to that server and model only, and nothing that it has once refused."""
    usable, is_refused = [], settings.forgets_reasoning
    for message in reversed(messages):
        if reply := message.reply:
            is_own = reply.origin == settings.origin
            if (is_refused or not is_own) and (reply.extra or any(call.extra for call in reply.calls)):
                calls = [call.model_copy(update={"extra": {}}) for call in reply.calls]
                message = replace(message, reply=reply.model_copy(update={"extra": {}, "calls": calls}))
            is_refused |= is_own and reply.forgets_reasoning
        usable.append(message)
    return usable[::-1]


def _without(message: ModelMessage, withheld: list[Ref]) -> ModelMessage:
    sent = [image for image in message.images if image.attachment.ref not in withheld]
    text = message.text + f"\n{prompts.IMAGE_WITHHELD}" * (len(sent) < len(message.images))
    return replace(message, text=text, images=sent)


def tidy(done: Completion, settings: RequestSettings) -> None:
    """Split off leading reasoning, and notice a call that came as text."""
    thought, closed, rest = done.text.partition(_CLOSING_TAG)
    reasons_apart = done.reasoning or vendors.NEVER_THINKS_IN_TEXT.match(settings.model)
    if thought.lstrip().startswith("<think>") or (closed and not reasons_apart and not _is_mention(thought, rest)):
        done.reasoning += thought.strip().removeprefix("<think>").strip()
        done.text = rest.lstrip()
    if not done.text.strip():
        done.text = ""
    if settings.has_rails:
        rails.interpret(done)
    if settings.api == "text" and settings.tools:
        text_api.interpret(done)
    elif not done.calls and vendors.LEAKED_CALL.search(re.sub(r"(?s)```.*?```|`[^`\n]*`", "", done.text)):
        done.problem = "it held a tool call as text. Use function calling"


def _is_mention(before: str, after: str) -> bool:
    """Some servers put the opening tag in the prompt. So a closing one ends a thought, unless it is in a sentence."""
    line = before.rpartition("\n")[2]
    in_code = before.count("```") % 2 or line.count("`") % 2
    in_sentence = re.search(r"[^\s.!?] +$|(^|\s)[\"'“‘(\[*]+$", line[-80:]) or re.match(r"[.,;:?)\]”’]| +[a-z]", after)
    return bool("<think>" in before or in_code or in_sentence)
