"""The rules of the strictest providers, all at once."""

import json
import re
from functools import lru_cache
from itertools import pairwise
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker

from perdure.protocol.values import Json

from . import anthropic


def as_chat(items: list[Json]) -> list[Json]:
    """The input of a Responses request as chat messages."""
    messages: list[Json] = []
    for item in items:
        if item.get("type") == "function_call":
            if messages[-1]["role"] != "assistant":
                messages.append({"role": "assistant", "content": None})
            function = {"name": item["name"], "arguments": item["arguments"]}
            messages[-1].setdefault("tool_calls", []).append({"id": item["call_id"], "function": function})
        elif item.get("type") == "function_call_output":
            messages.append({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]})
        elif item.get("type") != "reasoning":
            messages.append(dict(item))
    return messages


def chat_messages(body: Json) -> list[Json]:
    """A request's messages, with their content as text."""
    return [
        message | {"content": "".join(part.get("text", "") for part in message["content"])}
        if isinstance(message.get("content"), list)
        else message
        for message in _messages(body)
    ]


def image_urls(body: Json) -> list[str]:
    parts = [
        part for message in _messages(body) if isinstance(message.get("content"), list) for part in message["content"]
    ]
    urls = [part["image_url"] for part in parts if "image_url" in part]
    return [url["url"] if isinstance(url, dict) else url for url in urls]


def _messages(body: Json) -> list[Json]:
    return list(body["messages"]) if "messages" in body else as_chat(body["input"])


def violation(body: Json) -> str | None:
    """Why a strict server would refuse this request by one of OpenAI's APIs, if it would."""
    messages = chat_messages(body)
    ids = [call["id"] for message in messages for call in message.get("tool_calls", [])]
    rules = _shared_rules(body, [tool.get("function", tool) for tool in body.get("tools") or []]) | {
        "a user message follows a tool result": (
            "input" in body or ("tool", "user") not in pairwise(message["role"] for message in messages)
        ),
        "only a user's message may hold an image": not any(
            isinstance(m.get("content"), list) and m["role"] != "user" for m in body.get("messages", [])
        ),
        "a call's id must be nine letters and digits": all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids),
    }
    return _first_broken(rules)


def anthropic_violation(body: Json, headers: dict[str, str]) -> str | None:
    tools = [{"name": tool["name"], "parameters": tool["input_schema"]} for tool in body.get("tools", [])]
    return _first_broken(anthropic.rules(body, headers) | _shared_rules(body | anthropic.as_chat(body), tools))


def _first_broken(rules: dict[str, Any]) -> str | None:
    return next((rule for rule, holds in rules.items() if not holds), None)


def _shared_rules(body: Json, tools: list[Json]) -> dict[str, Any]:
    messages = chat_messages(body)
    roles = [message["role"] for message in messages]
    calls = [call for message in messages for call in message.get("tool_calls", [])]
    names = [tool["name"] for tool in tools] + [call["function"]["name"] for call in calls]
    return {
        "a system message may only come first": "system" not in roles[1:],
        "there must be a user message": "user" in roles,
        "the last message must not be the assistant's": roles[-1] != "assistant",
        "two messages in a row have one role": not any(a == b != "tool" for a, b in pairwise(roles)),
        "a message is empty": all(m.get("content") or m.get("tool_calls") for m in messages),
        "an image is too large, or of another type": all(
            re.match("data:image/(png|jpeg|gif|webp);base64,", url) and len(url) < 5_000_000 for url in image_urls(body)
        ),
        "tools is empty": body.get("tools", True),
        "a tool's name is not allowed": all(re.fullmatch(r"[A-Za-z][\w-]{0,63}", name, re.ASCII) for name in names),
        "two calls have one id": len({call["id"] for call in calls}) == len(calls),
        "a call's arguments are not a JSON object": all(_is_object(call["function"]["arguments"]) for call in calls),
        "each call must be answered straight after it": _calls_are_answered(messages),
        "a schema is not a plain object": all(_is_plain(tool["parameters"]) for tool in tools),
        "a schema is not valid JSON Schema": all(_is_valid(json.dumps(tool["parameters"])) for tool in tools),
        "the text holds a NUL or a lone surrogate": not any(re.search("[\0\ud800-\udfff]", t) for t in _texts(body)),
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
