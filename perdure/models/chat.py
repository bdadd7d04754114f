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
    ModelMessage,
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
_FINISHES: dict[str, Any] = {name: finish for finish, names in vendors.FINISHES.items() for name in names.split()}
_STREAMED_PARTS = ("text", "summary", "data")


def headers(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def body(settings: RequestSettings, messages: list[ModelMessage]) -> Json:
    wire: list[Json] = []
    for message in _with_images_moved(messages):
        if message.role == "user" and wire and wire[-1]["role"] == "tool":
            wire.append({"role": "assistant", "content": prompts.BRIDGE})  # Mistral refuses user after tool.
        wire.append(_message(message))
    for each in wire:
        _add_placeholders(each, settings.placeholders)
        if vendors.PLAIN_REASONING in settings.dropped or each.keys() & {"reasoning_content", "reasoning_details"}:
            each.pop("reasoning", None)  # Beside one of those, it is the same thought again.
    tools = [{"type": "function", "function": dict(tool)} for tool in settings.tools]
    ours = {"messages": wire, **({"tools": tools} if tools else {}), "stream_options": {"include_usage": True}}
    return settings.params | ours


def _with_images_moved(messages: list[ModelMessage]) -> Iterator[ModelMessage]:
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
            yield ModelMessage("user", prompts.IMAGES_OF_RESULTS, images=held)
            held = []
        yield message
    if held:
        yield ModelMessage("user", prompts.IMAGES_OF_RESULTS, images=held)


def _message(message: ModelMessage) -> Json:
    wire: Json = {"role": message.role, "content": message.text or None}
    if images := [{"type": "image_url", "image_url": {"url": image.url}} for image in message.images]:
        wire["content"] = [{"type": "text", "text": message.text}, *images]
    if message.call:
        wire["tool_call_id"] = wire_id(message.call.id)
    if message.calls:
        wire["tool_calls"] = [
            {
                "id": wire_id(call.id),
                "type": "function",
                "function": {"name": call.tool, "arguments": json.dumps(call.arguments, ensure_ascii=False)},
                **call.extra,
            }
            for call in message.calls
        ]
    extra = dict(message.reply.extra) if message.reply else {}
    if their_ids := extra.pop("call_ids", None):
        ours = {theirs: {"id": wire_id(call.id)} for theirs, call in zip(their_ids, message.calls, strict=False)}
        extra["reasoning_details"] = [
            each | ours.get(as_text(each.get("id")), {}) for each in extra["reasoning_details"]
        ]
    return wire | extra


def _add_placeholders(wire: Json, names: list[str]) -> None:
    if "reasoning_content" in names and wire["role"] == "assistant":
        wire.setdefault("reasoning_content", "")
    if "thought_signature" in names and "tool_calls" in wire:
        wire["tool_calls"][0].setdefault(
            "extra_content", {"google": {"thought_signature": vendors.UNCHECKED_SIGNATURE}}
        )


def reader(request: Json) -> "ChatReader":
    return ChatReader()


class ChatReader:
    """Gathers the chunks of a stream, or one whole response."""

    def __init__(self) -> None:
        self.completion = Completion()
        self._by_index: dict[int, RawCall] = {}

    def feed(self, chunk: Json) -> None:
        done = self.completion
        done.usage = read_usage(chunk.get("usage"), "prompt_tokens", "completion_tokens") or done.usage
        done.tariff.service_tier = as_text(chunk.get("service_tier")) or done.tariff.service_tier
        for choice in as_dicts(chunk.get("choices"))[:1]:
            if choice.get("error") or choice.get("finish_reason") == "error":
                raise ServerError(choice.get("error") or "the stream ended with an error")
            self._read_delta(as_dict(choice.get("delta") or choice.get("message")))
            done.may_pause = not done.calls and (not done.text or done.text.isspace())
            if (reason := as_text(choice.get("finish_reason"))) not in ("", "null"):
                self._finish(reason)

    def _finish(self, reason: str) -> None:
        done, word = self.completion, reason.lower().partition(":")[0]
        if "malformed_function_call" in reason.lower():
            word, done.problem = "stop", "its tool call was malformed"
        if done.finish in (None, "stop"):
            done.finish = _FINISHES.get(word)
        if not done.finish:
            raise ServerError(f'the reply broke off with the reason "{reason}"')
        named = [as_text(each.get("id")) for each in done.extra.get("reasoning_details", [])]
        if any(call.wire_id and call.wire_id in named for call in done.calls):
            done.extra["call_ids"] = [call.wire_id for call in done.calls]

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
            if (value := delta.get(name)) is None:
                continue
            if name == "reasoning_details":
                for piece in as_dicts(value):
                    _merge_detail(done.extra.setdefault(name, []), piece)
            else:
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


def _merge_detail(details: list[Json], piece: Json) -> None:
    """OpenRouter streams a block of reasoning in pieces, and its signature holds only for the whole."""
    is_numbered = piece.get("index") is not None
    for known in reversed(details if is_numbered else details[-1:] if "data" not in piece else []):
        is_same = all(known.get(name) == piece.get(name) for name in ("type", "index"))
        is_other = any(
            known.get(name) and piece.get(name) not in (None, "", known[name]) for name in ("id", "signature")
        )
        if is_same and not is_other:
            for name, value in piece.items():
                if value:
                    known[name] = as_text(known.get(name)) + as_text(value) if name in _STREAMED_PARTS else value
            return
    details.append(dict(piece))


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
