"""OpenAI's two APIs for the scripted model, with the rules of the strictest servers that speak them."""

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from perdure.models.counting import estimate
from perdure.protocol.values import Json

from .replies import Reply
from .requests import Request
from .strictness import Rules, shared_rules


def rules(request: Request) -> Rules:
    body, messages = request.body, request.messages
    ids = [call["id"] for message in messages for call in message.get("tool_calls", [])]
    schemas = [tool.get("function", tool)["parameters"] for tool in body.get("tools") or []]
    return shared_rules(request, schemas) | {
        "a user message follows a tool result": (
            "input" in body or ("tool", "user") not in pairwise(message["role"] for message in messages)
        ),
        "only a user's message may hold an image": not any(
            isinstance(m.get("content"), list) and m["role"] != "user" for m in body.get("messages", [])
        ),
        "a call's id must be nine letters and digits": all(re.fullmatch("[A-Za-z0-9]{9}", each) for each in ids),
    }


def events(reply: Reply, request: Request) -> Iterator[Any]:
    stream = _responses_events if request.path.endswith("/responses") else _chat_events
    return stream(reply, request.tokens, max(1, estimate(reply.text + str(reply.written_calls or ""))))


def _chat_events(reply: Reply, read: int, written: int) -> Iterator[Any]:
    def delta(finish: str | None = None, **fields: Any) -> Json:
        return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}

    if reply.thinking:
        yield delta(reasoning=reply.thinking)
    yield delta(role="assistant", content=reply.text)
    if reply.hold:
        yield reply.hold
    for index, (name, arguments) in enumerate(reply.written_calls):
        half = len(arguments) // 2
        yield delta(
            tool_calls=[{"index": index, "id": f"c{index}", "function": {"name": name, "arguments": arguments[:half]}}]
        )
        yield delta(tool_calls=[{"index": index, "function": {"arguments": arguments[half:]}}])
    yield delta(reply.finish or ("tool_calls" if reply.calls else "stop"))
    yield {"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": written}}
    yield "data: [DONE]\n\n"


def _responses_events(reply: Reply, read: int, written: int) -> Iterator[Any]:
    yield {"type": "response.output_text.delta", "delta": reply.text}
    if reply.hold:
        yield reply.hold
    output: list[Json] = [{"type": "message", "content": [{"type": "output_text", "text": reply.text}]}]
    for name, arguments in reply.written_calls:
        output.append({"type": "function_call", "call_id": "c", "name": name, "arguments": arguments})
    output[:0] = [{"type": "reasoning", "summary": [{"text": reply.thinking}]}] if reply.thinking else []
    response = {"output": output, "usage": {"input_tokens": read, "output_tokens": written}}
    yield {"type": "response.incomplete" if reply.finish == "length" else "response.completed", "response": response}
