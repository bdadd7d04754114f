"""The Responses API, used without state on the server."""

import json

from perdure.protocol.values import Json

from . import chat, vendors
from .faults import ServerError
from .messages import (
    Completion,
    ModelMessage,
    RawCall,
    RequestSettings,
    as_dict,
    as_dicts,
    as_text,
    read_usage,
    wire_id,
)

PATH = "/responses"
headers = chat.headers


def body(settings: RequestSettings, messages: list[ModelMessage]) -> Json:
    items = [item for message in messages for item in _items(message)]
    # Left out, `strict` would make every optional argument required.
    tools = [{"type": "function", **dict(tool), "strict": False} for tool in settings.tools]
    stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
    return _params(settings.params) | {"input": items, **({"tools": tools} if tools else {}), **stateless}


def _params(given: Json) -> Json:
    """Parameters written for Chat Completions keep working when `api = "auto"` picks Responses."""
    renamed = {"max_output_tokens" if name in vendors.SWAPPED_PARAMS else name: value for name, value in given.items()}
    if effort := renamed.pop("reasoning_effort", None):
        renamed["reasoning"] = {"effort": effort, **renamed.get("reasoning", {})}
    return renamed


def _items(message: ModelMessage) -> list[Json]:
    if message.call:
        return [{"type": "function_call_output", "call_id": wire_id(message.call.id), "output": _content(message)}]
    own = message.reply.extra if message.reply else {}
    items = list(own.get("reasoning", []))
    if message.text:
        items.append({"role": message.role, "content": _content(message)} | own.get("message", {}))
    for call in message.calls:
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        items.append({"type": "function_call", "call_id": wire_id(call.id), "name": call.tool, "arguments": arguments})
    return items


def _content(message: ModelMessage) -> str | list[Json]:
    images = [{"type": "input_image", "image_url": image.url, "detail": "auto"} for image in message.images]
    return [{"type": "input_text", "text": message.text}, *images] if images else message.text


def reader(request: Json) -> "ResponsesReader":
    return ResponsesReader()


class ResponsesReader:
    """Deltas only show progress. The finished items are the reply."""

    def __init__(self) -> None:
        self.completion = Completion()
        self._items: list[Json] = []

    def feed(self, event: Json) -> None:
        kind, delta = as_text(event.get("type")), as_text(event.get("delta"))
        if delta or kind.startswith("response.output_item."):
            self.completion.size += len(delta) or 1
            self.completion.may_pause = not delta or "reasoning" in kind
        if kind == "response.output_text.delta":
            self.completion.text += delta
        elif kind == "response.output_item.done":
            self._items.append(as_dict(event.get("item")))
        elif kind == "error":
            raise ServerError(event)
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._finish(as_dict(event.get("response")), kind.removeprefix("response."))
        elif "output" in event:
            self._finish(event, as_text(event.get("status")))

    def _finish(self, response: Json, status: str) -> None:
        done = self.completion
        done.usage = read_usage(response.get("usage"), "input_tokens", "output_tokens")
        done.tariff.service_tier = as_text(response.get("service_tier"))
        if status not in ("completed", "incomplete", "") or response.get("error"):
            raise ServerError(response.get("error") or f'the response ended with the status "{status}"')
        reason = as_text(as_dict(response.get("incomplete_details")).get("reason"))
        is_filtered = reason == "content_filter" or vendors.POLICY_CODE.search(reason)
        done.finish = "refused" if is_filtered else "length" if status == "incomplete" else "stop"
        items = as_dicts(response.get("output")) or self._items
        for item in items:
            self._read_item(item)
        self._read_messages([item for item in items if item.get("type") == "message"])

    def _read_item(self, item: Json) -> None:
        done = self.completion
        if item.get("type") == "function_call":
            done.calls.append(RawCall(as_text(item.get("name")), item.get("arguments")))
        elif item.get("type") == "reasoning":
            done.reasoning += _text(item.get("summary") or item.get("content"))
            if item.get("encrypted_content"):
                kept = {name: value for name, value in item.items() if name != "status" and value is not None}
                done.extra.setdefault("reasoning", []).append(kept)

    def _read_messages(self, messages: list[Json]) -> None:
        """Commentary is what the model says as it works. It is the reply's text only where there is no answer."""
        done = self.completion
        if any(part.get("refusal") for message in messages for part in as_dicts(message.get("content"))):
            done.finish = "refused"
        messages = [message for message in messages if _text(message.get("content"))]
        finals = [message for message in messages if message.get("phase") == "final_answer"]
        answers = finals or [message for message in messages if message.get("phase") != "commentary"]
        chosen = answers or messages
        done.text = "\n\n".join(dict.fromkeys(_text(message["content"]) for message in chosen)) or done.text
        done.reasoning += "".join(_text(message["content"]) for message in messages if message not in chosen)
        if chosen and chosen[-1].get("phase"):
            done.extra["message"] = {"phase": chosen[-1]["phase"]}
        if messages and not answers and not done.calls and done.finish == "stop":
            done.problem = "it was commentary, with neither a call nor a final answer"


def _text(parts: object) -> str:
    return "".join(as_text(part.get("text") or part.get("refusal")) for part in as_dicts(parts))
