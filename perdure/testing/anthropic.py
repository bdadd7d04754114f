"""Anthropic's Messages API for the scripted model, with the service's rules, its signatures and its cache."""

import json
import re
from collections.abc import Iterator
from typing import Any

from perdure.models.counting import estimate
from perdure.protocol.values import Json, digest

from .replies import Reply
from .requests import Request, blocks_of, of_type
from .strictness import Rules, shared_rules

_FIELDS = set(
    "model messages max_tokens stream system tools tool_choice thinking output_config cache_control metadata "
    "service_tier speed stop_sequences container diagnostics inference_geo".split()
)
_BLOCKS = {"user": {"text", "image", "tool_result"}, "assistant": {"text", "tool_use", "thinking"}}
_STOP_REASONS = {"length": "max_tokens", "content_filter": "refusal", "stop": "end_turn", "tool_calls": "tool_use"}
_MAX_MARKS = 4
_LOOKBACK_BLOCKS = 20
_UNBOUND = "Invalid `signature` in `thinking` block. The block is bound to a different conversation"
_NEEDS_THINKING = "When `thinking` is enabled, a final `assistant` message must start with a thinking block"
THINKING_ERROR = {"type": "error", "error": {"type": "invalid_request_error", "message": _NEEDS_THINKING}}


def _sequence(body: Json) -> list[Json]:
    """Every block, in the order in which the model reads them."""
    said = [block | {"role": turn["role"]} for turn in body["messages"] for block in blocks_of(turn["content"])]
    return [*body.get("tools", []), *blocks_of(body.get("system", [])), *said]


def _prefixes(blocks: list[Json]) -> list[str]:
    """A hash of the first 0, 1, 2… blocks, without their cache marks."""
    hashes = [""]
    for block in blocks:
        hashes.append(digest(hashes[-1], block | {"cache_control": None}))
    return hashes


def _signature(prefix: str, thinking: str) -> str:
    return digest(prefix, thinking)


def rules(request: Request) -> Rules:
    body = request.body
    turns, sequence = body["messages"], _sequence(body)
    inner = [
        part
        for result in sequence
        if result.get("type") == "tool_result"
        for part in blocks_of(result.get("content", []))
    ]
    thoughts = [
        (block, prefix) for block, prefix in zip(sequence, _prefixes(sequence), strict=False) if "thinking" in block
    ]
    marks = [block["cache_control"] for block in [*sequence, *inner, body] if block.get("cache_control")]
    schemas = [tool["input_schema"] for tool in body.get("tools", [])]
    properties = [name for schema in schemas for name in schema.get("properties", {})]
    return {
        "the header anthropic-version is required": "anthropic-version" in request.headers,
        f"extra inputs are not permitted: {set(body) - _FIELDS}": set(body) <= _FIELDS,
        "max_tokens is required, and must be above the budget for thinking": (
            body.get("max_tokens", 0) > body.get("thinking", {}).get("budget_tokens", 0)
        ),
        "the first message must be the user's": turns[0]["role"] == "user",
        "a block does not belong to its role": all(b["type"] in _BLOCKS[b["role"]] for b in sequence if "role" in b),
        "a message is empty": all(turn["content"] for turn in turns),
        "a text block is blank": all(b["text"].strip() for b in [*sequence, *inner] if b.get("type") == "text"),
        "all content must be type `text` if `is_error` is true": all(
            part["type"] == "text" for b in sequence if b.get("is_error") for part in blocks_of(b.get("content", []))
        ),
        "results must come first in their message": all(map(_results_come_first, turns)),
        "a property's name is not allowed": all(re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", name) for name in properties),
        f"at most {_MAX_MARKS} blocks may have cache_control": len(marks) <= _MAX_MARKS,
        "a thinking block cannot have cache_control": not any("cache_control" in block for block, _ in thoughts),
        _UNBOUND: all(block["signature"] == _signature(prefix, block["thinking"]) for block, prefix in thoughts),
        **shared_rules(request, schemas),
    }


def lacks_thinking(body: Json) -> bool:
    """With a fixed budget for thinking, a loop of calls must have begun with a thought."""
    first = None
    for turn in body["messages"]:
        blocks = blocks_of(turn["content"])
        if turn["role"] == "assistant":
            first = first or blocks[0]
        elif not of_type("tool_result", blocks):
            first = None
    return body.get("thinking", {}).get("type") == "enabled" and first is not None and first["type"] != "thinking"


def _results_come_first(turn: Json) -> bool:
    blocks = blocks_of(turn["content"])
    return (results := of_type("tool_result", blocks)) == blocks[: len(results)]


class PromptCache:
    """Remembers what came before each mark. It has no minimum size, and nothing in it expires."""

    def __init__(self) -> None:
        self._tokens: dict[str, int] = {}

    def usage(self, body: Json, tokens: int) -> Json:
        sequence = _sequence(body)
        prefixes = _prefixes(sequence)
        marks = [end for end, block in enumerate(sequence, 1) if block.get("cache_control")]
        reachable = [prefix for end in marks for prefix in prefixes[max(0, end - _LOOKBACK_BLOCKS) : end + 1]]
        read = min(tokens, max((self._tokens.get(prefix, 0) for prefix in reachable), default=0))
        for end in marks:
            self._tokens[prefixes[end]] = tokens * len(str(sequence[:end])) // len(str(sequence))
        written = max(0, self._tokens[prefixes[marks[-1]]] - read) if marks else 0
        ttl = sequence[marks[-1] - 1]["cache_control"].get("ttl", "5m") if marks else "5m"
        return {
            "input_tokens": tokens - read - written,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": written,
            "cache_creation": {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": 0}
            | {f"ephemeral_{ttl}_input_tokens": written},
        }


def events(reply: Reply, body: Json, usage: Json) -> Iterator[Any]:
    calls, prefix = reply.written_calls, _prefixes(_sequence(body))[-1]
    message = {"id": f"msg_{prefix}", "type": "message", "role": "assistant", "model": body["model"], "content": []}
    yield _event("message_start", message=message | {"usage": usage | {"output_tokens": 1}})
    yield _event("ping")
    blocks: list[tuple[Json, list[Json]]] = []
    if reply.thinking:
        thought = {"type": "thinking_delta", "thinking": reply.thinking}
        signed = {"type": "signature_delta", "signature": _signature(prefix, reply.thinking)}
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, [thought, signed]))
    if reply.text:
        blocks.append(({"type": "text", "text": ""}, [{"type": "text_delta", "text": reply.text}]))
    before_calls = len(blocks)
    for number, (name, arguments) in enumerate(calls):
        halves = arguments[: len(arguments) // 2], arguments[len(arguments) // 2 :]
        use = {"type": "tool_use", "id": f"toolu_{digest(prefix, number, chars=24)}", "name": name, "input": {}}
        blocks.append((use, [{"type": "input_json_delta", "partial_json": half} for half in halves]))
    streamed = [_block_events(index, *block) for index, block in enumerate(blocks)]
    yield from streamed[:before_calls]
    yield from [reply.hold] if reply.hold else []
    yield from streamed[before_calls:]
    finish = reply.finish or ("tool_calls" if calls else "stop")
    written = max(1, estimate(reply.thinking + reply.text + str(calls or "")))
    yield _event(
        "message_delta", delta={"stop_reason": _STOP_REASONS.get(finish, finish)}, usage={"output_tokens": written}
    )
    yield _event("message_stop")


def _block_events(index: int, start: Json, deltas: list[Json]) -> str:
    middle = "".join(_event("content_block_delta", index=index, delta=delta) for delta in deltas)
    return (
        _event("content_block_start", index=index, content_block=start)
        + middle
        + _event("content_block_stop", index=index)
    )


def _event(kind: str, **fields: Any) -> str:
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n"
