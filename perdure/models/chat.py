"""The Chat Completions API."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from perdure.protocol import prompts
from perdure.protocol.values import Json

from . import vendors
from .faults import ServerError
from .messages import (
    Completion,
    Message,
    Picture,
    RawCall,
    RequestSettings,
    as_dict,
    as_dicts,
    as_text,
    read_usage,
    wire_id,
)

PATH = "/chat/completions"
_FINISHES: dict[str, Any] = {"length": "length", "model_length": "length", "content_filter": "refused"}


def body(settings: RequestSettings, messages: list[Message]) -> Json:
    wire: list[Json] = []
    for message in _with_images_moved(messages):
        if message.role == "user" and wire and wire[-1]["role"] == "tool":
            wire.append({"role": "assistant", "content": prompts.BRIDGE})  # Mistral refuses user after tool.
        wire.append(_message(message, settings.origin))
    tools = [{"type": "function", "function": dict(tool)} for tool in settings.tools]
    return {"messages": wire, **({"tools": tools} if tools else {}), "stream_options": {"include_usage": True}}


def _with_images_moved(messages: list[Message]) -> Iterator[Message]:
    """A tool's message holds only text, so its images go in a user's message after the step's last result."""
    held: list[Picture] = []
    for message in messages:
        if message.call:
            held += message.images
            message = replace(message, images=[]) if message.images else message
        elif held and message.role == "user":
            text = f"{prompts.IMAGES_OF_RESULTS}\n\n{message.text}"
            message, held = replace(message, text=text, images=held + message.images), []
        elif held:
            yield Message("user", prompts.IMAGES_OF_RESULTS, images=held)
            held = []
        yield message
    if held:
        yield Message("user", prompts.IMAGES_OF_RESULTS, images=held)


def _message(message: Message, origin: str) -> Json:
    wire: Json = {"role": message.role, "content": message.text or None}
    if images := [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]:
        wire["content"] = [{"type": "text", "text": message.text}, *images]
    if message.call:
        wire["tool_call_id"] = wire_id(message.call.id)
    is_own = message.reply is not None and message.reply.origin == origin
    if message.calls:
        wire["tool_calls"] = [
            {
                "id": wire_id(call.id),
                "type": "function",
                "function": {"name": call.tool, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
                **(call.extra if is_own else {}),
            }
            for call in message.calls
        ]
    return wire | (message.reply.extra if message.reply and is_own else {})


class Reader:
    """Gathers the chunks of a stream, or one whole response."""

    def __init__(self) -> None:
        self.completion = Completion()
        self._by_index: dict[int, RawCall] = {}

    def feed(self, chunk: Json) -> None:
        done = self.completion
        done.usage = read_usage(chunk.get("usage"), "prompt_tokens", "completion_tokens") or done.usage
        for choice in as_dicts(chunk.get("choices"))[:1]:
            if choice.get("error") or choice.get("finish_reason") == "error":
                raise ServerError(choice.get("error") or "the stream ended with an error")
            self._read_delta(as_dict(choice.get("delta") or choice.get("message")))
            if (reason := as_text(choice.get("finish_reason"))) and done.finish in (None, "stop"):
                done.finish = _FINISHES.get(reason, "stop")

    def _read_delta(self, delta: Json) -> None:
        done = self.completion
        text, reasoning = _content(delta.get("content"))
        reasoning += next(filter(None, (as_text(delta.get(name)) for name in vendors.REASONING_FIELDS)), "")
        if refusal := as_text(delta.get("refusal")):
            text, done.finish = text + refusal, "refused"
        done.text += text
        done.reasoning += reasoning
        done.size += len(text) + len(reasoning)
        for name in vendors.ECHOED_FIELDS:
            if (value := delta.get(name)) is not None:
                before = done.extra.get(name)
                adds_on = isinstance(value, str | list) and type(before) is type(value)
                done.extra[name] = before + value if adds_on else value
                done.size += bool(value)
        for part in as_dicts(delta.get("tool_calls")):
            self._read_call(part)

    def _read_call(self, part: Json) -> None:
        function, part_id, index = as_dict(part.get("function")), as_text(part.get("id")), part.get("index")
        name, arguments = as_text(function.get("name")), function.get("arguments")
        calls = self.completion.calls
        call = self._by_index.get(index) if isinstance(index, int) else calls[-1] if calls else None
        if call is None and calls and not name and not part_id:
            call = calls[-1]
        if call is None or _starts_another(call, part_id, name, arguments):
            calls.append(call := RawCall())
        if isinstance(index, int):
            self._by_index[index] = call
        call.wire_id, call.name = call.wire_id or part_id, call.name or name
        if isinstance(arguments, str) and isinstance(call.arguments, str):
            call.arguments += arguments
        elif arguments:
            call.arguments = arguments
        call.extra |= {field: part[field] for field in vendors.ECHOED_FIELDS if part.get(field)}
        self.completion.size += len(name) + len(str(arguments or ""))


def _starts_another(call: RawCall, part_id: str, name: str, arguments: Any) -> bool:
    """Gemini and Ollama number all calls alike, and may give them no id, or all the same."""
    if not name:
        return False
    if (part_id and call.wire_id and part_id != call.wire_id) or (call.name and name != call.name):
        return True
    return bool(call.name and arguments) and _is_whole(call.arguments)


def _is_whole(arguments: Any) -> bool:
    try:
        return not isinstance(arguments, str) or isinstance(json.loads(arguments), dict)
    except (ValueError, RecursionError):
        return False


def _content(content: Any) -> tuple[str, str]:
    """Text and reasoning. Mistral sends both as a list of parts."""
    parts = as_dicts(content)
    text = as_text(content) + "".join(as_text(part.get("text")) for part in parts)
    return text, "".join(_content(part.get("thinking"))[0] for part in parts)
