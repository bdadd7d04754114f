"""Anthropic's Messages API.

The service binds a thinking block to all that came before it, and refuses the block once any of that has changed, as
it does in a compaction. So a reply that thought is kept as it came, with a fingerprint of it and its request, and goes
back that way only while the fingerprint holds. Otherwise it goes back as another model's would, without its thinking.
"""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from perdure.protocol import prompts
from perdure.protocol.budget import Usage
from perdure.protocol.values import Json

from .faults import ServerError
from .messages import (
    Completion,
    ModelMessage,
    Picture,
    RawCall,
    RequestSettings,
    ToolSpec,
    as_count,
    as_dict,
    as_dicts,
    as_text,
    wire_id,
)

PATH = "/messages"
VERSION = "2026-10-21"
_PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
_FINISHES: dict[str, Any] = {
    **dict.fromkeys(["end_turn", "tool_use", "stop_sequence", "schema_enforcement_failed"], "stop"),
    **dict.fromkeys(["max_tokens", "pause_turn", "model_context_window_exceeded"], "length"),
    "refusal": "refused",
}


def headers(key: str) -> dict[str, str]:
    return {"anthropic-version": VERSION, **({"x-api-key": key} if key else {})}


def params(given: Json, reply_tokens: int) -> Json:
    """The API demands a limit on the reply. Names from OpenAI's APIs keep working when `api = "auto"` picks this."""
    named = {"max_tokens" if re.fullmatch(r"max_\w+_tokens", name) else name: value for name, value in given.items()}
    if effort := named.pop("reasoning_effort", None):
        named["output_config"] = {"effort": effort, **as_dict(named.get("output_config"))}
    thinking_tokens = as_count(as_dict(named.get("thinking")).get("budget_tokens"))
    return {"max_tokens": reply_tokens + thinking_tokens} | named


def body(settings: RequestSettings, messages: list[ModelMessage]) -> Json:
    system = [block for message in messages if message.role == "system" for block in _text(message.text)]
    tools = [_tool(tool) for tool in settings.tools]
    turns = _turns([message for message in messages if message.role != "system"], _Fingerprint(system, tools))
    given = dict(settings.params)
    mark = given.pop("cache_control", {"type": "ephemeral"})
    # A request without tools is a summary or a review. Nothing would read what it paid to write.
    if mark and tools and "cache_control" not in settings.dropped:
        # The last request's end is marked again, since a mark looks back only so many blocks for a hit.
        for blocks in [system, *[turn["content"] for turn in turns if turn["role"] == "user"][-2:]]:
            blocks[-1:] = [block | {"cache_control": mark} for block in blocks[-1:]]
    return given | {name: value for name, value in (("system", system), ("tools", tools), ("messages", turns)) if value}


def _tool(tool: ToolSpec) -> Json:
    """An argument whose name the service refuses in a schema, such as `$filter`, is described in words."""
    schema, description, properties = tool.parameters, tool.description, as_dict(tool.parameters.get("properties"))
    if odd := {name: each for name, each in properties.items() if not _PROPERTY_NAME.fullmatch(name)}:
        description += f"\nIt also takes these arguments: {json.dumps(odd, ensure_ascii=False)}"
        schema = schema | {"properties": {name: each for name, each in properties.items() if name not in odd}}
    return {"name": tool.name, "description": description, "input_schema": schema}


class _Fingerprint:
    """Of a request's start, which grows turn by turn. Like the service's own, it leaves out cache marks."""

    def __init__(self, system: list[Json], tools: list[Json]) -> None:
        self._hash = hashlib.sha256()
        self._unread = [system, tools]

    def add(self, blocks: list[Json]) -> None:
        self._unread.append(blocks)

    def with_reply(self, content: list[Json]) -> str:
        for blocks in self._unread:
            self._hash.update(self._bytes(blocks))
        self._unread = []
        (whole := self._hash.copy()).update(self._bytes(content))
        return whole.hexdigest()[:32]

    @staticmethod
    def _bytes(blocks: list[Json]) -> bytes:
        return json.dumps([block | {"cache_control": None} for block in blocks], sort_keys=True).encode()


def _turns(messages: list[ModelMessage], fingerprint: _Fingerprint) -> list[Json]:
    """A step's results, and what a person says after them, make one turn of the user's."""
    turns: list[Json] = []
    ids: dict[str, str] = {}
    for message in messages:
        role = "assistant" if message.role == "assistant" else "user"
        if role == "assistant":
            content = _own_blocks(message, fingerprint) or _assistant_blocks(message)
            uses = (block["id"] for block in content if block["type"] == "tool_use")
            ids = dict(zip((call.id for call in message.calls), uses, strict=True))
        else:
            content = _user_blocks(message, ids)
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
            fingerprint.add(turns[-1]["content"])
        turns[-1]["content"] += content
        if message.call:  # Results come first, before any image that stands beside one of them.
            turns[-1]["content"].sort(key=lambda block: block["type"] != "tool_result")
    return turns


def _own_blocks(message: ModelMessage, fingerprint: _Fingerprint) -> list[Json]:
    """The reply as it came, unless it has since been repaired or shortened, or what came before it has changed."""
    extra = message.reply.extra if message.reply else {}
    content = as_dicts(extra.get("content"))
    text = "".join(block["text"] for block in content if block["type"] == "text")
    inputs = [block["input"] for block in content if block["type"] == "tool_use"]
    is_unchanged = text.split() == message.text.split() and inputs == [call.arguments for call in message.calls]
    return content if content and is_unchanged and fingerprint.with_reply(content) == extra["fingerprint"] else []


def _assistant_blocks(message: ModelMessage) -> list[Json]:
    uses = [{"type": "tool_use", "id": wire_id(c.id), "name": c.tool, "input": c.arguments} for c in message.calls]
    return _text(message.text) + uses or _text(prompts.BRIDGE)


def _user_blocks(message: ModelMessage, ids: dict[str, str]) -> list[Json]:
    """A result that is an error may hold only text, so its images stand beside it."""
    text, images = _text(message.text), _images(message.images)
    if not message.call:
        return text + images or _text(prompts.GO_ON)
    result = {"type": "tool_result", "tool_use_id": ids[message.call.id]}
    if not message.failed:
        return [result | {"content": text + images or _text(prompts.DONE)}]
    beside = _text(prompts.IMAGES_OF_RESULTS) + images if images else []
    return [result | {"content": text or _text(prompts.DONE), "is_error": True}, *beside]


def _text(text: str) -> list[Json]:
    """The service refuses a blank text."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _images(images: Iterable[Picture]) -> list[Json]:
    return [
        {"type": "image", "source": {"type": "base64", "media_type": each.attachment.media_type, "data": each.base64}}
        for each in images
    ]


def reader(request: Json) -> "AnthropicReader":
    return AnthropicReader(request)


class AnthropicReader:
    """Arguments stay as the text that came, so that cut ones show. Only `message_stop` ends a reply."""

    def __init__(self, request: Json) -> None:
        self.completion = Completion()
        self._request = request
        self._blocks: dict[Any, Json] = {}
        self._calls: dict[Any, RawCall] = {}
        self._usage: Json = {}
        self._stop: Json = {}

    def feed(self, event: Json) -> None:
        index = str(event.get("index"))
        match event.get("type"):
            case "message_start":
                self._read_usage(as_dict(event.get("message")).get("usage"))
            case "content_block_start":
                self._start(index, as_dict(event.get("content_block")))
            case "content_block_delta":
                self._extend(index, as_dict(event.get("delta")))
            case "message_delta":
                self._stop |= {name: value for name, value in as_dict(event.get("delta")).items() if value}
                self._read_usage(event.get("usage"))
            case "message_stop":
                self._finish()
            case "message":
                for number, block in enumerate(as_dicts(event.get("content"))):
                    self._start(str(number), block)
                self._stop = event
                self._read_usage(event.get("usage"))
                self._finish()
            case "error":
                raise ServerError(event)

    def _start(self, index: str, block: Json) -> None:
        done = self.completion
        self._blocks[index] = {name: value for name, value in block.items() if value is not None}
        if block.get("type") == "tool_use":
            self._calls[index] = RawCall(as_text(block.get("name")), block.get("input") or "", as_text(block.get("id")))
            done.calls.append(self._calls[index])
        done.text += as_text(block.get("text"))
        done.reasoning += as_text(block.get("thinking"))
        # Thinking may be hidden, and the service holds an argument back until it is whole.
        done.size, done.may_pause = done.size + 1, block.get("type") != "text"

    def _extend(self, index: str, delta: Json) -> None:
        done, block = self.completion, self._blocks[index]
        for name in ("text", "thinking", "signature"):
            if piece := as_text(delta.get(name)):
                block[name] = as_text(block.get(name)) + piece
                done.size += len(piece)
        done.text += as_text(delta.get("text"))
        done.reasoning += as_text(delta.get("thinking"))
        if (piece := as_text(delta.get("partial_json"))) and (call := self._calls.get(index)):
            call.arguments = as_text(call.arguments) + piece
            done.size += len(piece)

    def _read_usage(self, reported: Any) -> None:
        """Each report is a running total, and may leave out what has not changed."""
        self._usage |= {name: value for name, value in as_dict(reported).items() if value}
        done, usage = self.completion, self._usage
        read, written = (as_count(usage.get(f"cache_{kind}_input_tokens")) for kind in ("read", "creation"))
        if input_tokens := as_count(usage.get("input_tokens")) + read + written:
            done.usage = Usage(
                input_tokens=input_tokens,
                output_tokens=as_count(usage.get("output_tokens")),
                cached_tokens=read,
                cache_write_tokens=written,
                reasoning_tokens=as_count(as_dict(usage.get("output_tokens_details")).get("thinking_tokens")),
            )
        hour_tokens = as_count(as_dict(usage.get("cache_creation")).get("ephemeral_1h_input_tokens"))
        done.tariff.hour_write_tokens, done.tariff.speed = min(written, hour_tokens), as_text(usage.get("speed"))

    def _finish(self) -> None:
        done, reason = self.completion, as_text(self._stop.get("stop_reason"))
        if reason not in _FINISHES:
            raise ServerError(f'the reply broke off with the reason "{reason}"')
        done.finish = _FINISHES[reason]
        if reason == "refusal":
            details = as_dict(self._stop.get("stop_details"))
            done.text = as_text(details.get("explanation") or details.get("category")) or done.text
        elif reason == "schema_enforcement_failed":
            done.problem = "it did not match its schema"
        for call in done.calls if done.finish == "stop" else done.calls[:-1]:
            call.arguments = call.arguments or {}
        with suppress(ValueError, RecursionError):  # Arguments that are not JSON cannot go back as they came.
            self._keep_thinking()

    def _keep_thinking(self) -> None:
        blocks = self._blocks
        thoughts = [block for block in blocks.values() if block.get("type") in ("thinking", "redacted_thinking")]
        if not thoughts or not all(block.get("signature") or block.get("data") for block in thoughts):
            return
        for index, call in self._calls.items():
            given = call.arguments
            blocks[index]["input"] = json.loads(given, parse_constant=int) if isinstance(given, str) else given
            if not isinstance(blocks[index]["input"], dict) or not call.wire_id:
                return
        content = [b for b in blocks.values() if b.get("type") and (b["type"] != "text" or _text(b.get("text", "")))]
        fingerprint = _Fingerprint(self._request.get("system", []), self._request.get("tools", []))
        for turn in self._request["messages"]:
            fingerprint.add(turn["content"])
        self.completion.extra = {"content": content, "fingerprint": fingerprint.with_reply(content)}
