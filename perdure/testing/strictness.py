"""The rules of the strictest providers that hold in every API."""

import json
import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker

from perdure.protocol.values import Json

from .requests import Request

Rules = dict[str, Any]
"""Each reason for a server to refuse a request, and whether all is well."""


def shared_rules(request: Request, schemas: list[Json]) -> Rules:
    """`schemas` are those of the tools on offer."""
    body, messages = request.body, request.messages
    roles = [message["role"] for message in messages]
    calls = [call for message in messages for call in message.get("tool_calls", [])]
    names = request.tools + [call["function"]["name"] for call in calls]
    texts = _texts([body, messages])
    return {
        "a system message may only come first": "system" not in roles[1:],
        "there must be a user message": "user" in roles,
        "the last message must not be the assistant's": roles[-1] != "assistant",
        "two messages in a row have one role": not any(a == b != "tool" for a, b in pairwise(roles)),
        "a message is empty": all(m.get("content") or m.get("tool_calls") for m in messages),
        "an image is too large, or of another type": all(
            re.match("data:image/(png|jpeg|gif|webp);base64,", url) and len(url) < 5_000_000
            for url in request.image_urls
        ),
        "tools is empty": body.get("tools", True),
        "a tool's name is not allowed": all(re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) for name in names),
        "two calls have one id": len({call["id"] for call in calls}) == len(calls),
        "a call's arguments are not a JSON object": all(_is_object(call["function"]["arguments"]) for call in calls),
        "each call must be answered straight after it": _calls_are_answered(messages),
        "a schema is not a plain object": all(map(_is_plain, schemas)),
        "a schema is not valid JSON Schema": all(_is_valid(json.dumps(schema)) for schema in schemas),
        "the text holds a NUL or a lone surrogate": not any(re.search("[\0\ud800-\udfff]", t) for t in texts),
    }


@lru_cache(1024)
def _is_valid(schema: str) -> bool:
    checker = Draft202012Validator(Draft202012Validator.META_SCHEMA, format_checker=FormatChecker(["regex"]))
    return checker.is_valid(json.loads(schema))


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text, parse_constant=int), dict)
    except ValueError:
        return False


def _calls_are_answered(messages: list[Json]) -> bool:
    awaited: list[str] = []
    for message in messages:
        if message["role"] == "tool":
            if not awaited or awaited.pop(0) != message["tool_call_id"]:
                return False
        elif awaited:
            return False
        else:
            awaited = [call["id"] for call in message.get("tool_calls", [])]
    return not awaited


def _is_plain(schema: Json) -> bool:
    def arrays_have_items(node: Any) -> bool:
        if isinstance(node, dict) and (("$ref" in node) or (node.get("type") == "array" and "items" not in node)):
            return False
        return all(map(arrays_have_items, _members(node)))

    return (
        schema.get("type") == "object" and not {"anyOf", "oneOf", "allOf"} & set(schema) and arrays_have_items(schema)
    )


def _members(node: Any) -> list[Any]:
    return list(node.values()) if isinstance(node, dict) else node if isinstance(node, list) else []


def _texts(node: Any) -> list[str]:
    return [node] if isinstance(node, str) else [text for member in _members(node) for text in _texts(member)]
