"""The Responses API, used without state on the server."""

import json

from perdure.protocol.values import Json

from .faults import ServerError
from .messages import Completion, Message, RawCall, RequestSettings, as_dict, as_dicts, as_text, read_usage, wire_id

PATH = "/responses"


def body(settings: RequestSettings, messages: list[Message]) -> Json:
    items = [item for message in messages for item in _items(message, settings.origin)]
    # Left out, `strict` would make every optional argument required.
    tools = [{"type": "function", **dict(tool), "strict": False} for tool in settings.tools]
    stateless = {"store": False, "include": ["reasoning.encrypted_content"]}
    return {"input": items, **({"tools": tools} if tools else {}), **stateless}


def _items(message: Message, origin: str) -> list[Json]:
    if message.call:
        return [{"type": "function_call_output", "call_id": wire_id(message.call.id), "output": _content(message)}]
    own = message.reply.extra if message.reply and message.reply.origin == origin else {}
    items = list(own.get("reasoning", []))
    if message.text:
        items.append({"role": message.role, "content": _content(message)} | own.get("message", {}))
    for call in message.calls:
        arguments = json.dumps(call.arguments, ensure_ascii=False)
        items.append({"type": "function_call", "call_id": wire_id(call.id), "name": call.tool, "arguments": arguments})
    return items


def _content(message: Message) -> str | list[Json]:
    images = [{"type": "input_image", "image_url": image.url, "detail": "auto"} for image in message.images]
    return [{"type": "input_text", "text": message.text}, *images] if images else message.text


class Reader:
    """Deltas only show progress. The finished items are the reply."""

    def __init__(self) -> None:
        self.completion = Completion()
        self._items: list[Json] = []

    def feed(self, event: Json) -> None:
        kind, delta = as_text(event.get("type")), as_text(event.get("delta"))
        self.completion.size += len(delta)
        if kind == "response.output_text.delta":
            self.completion.text += delta
        elif kind == "response.output_item.done":
            self._items.append(as_dict(event.get("item")))
            self.completion.size += 1
        elif kind == "error":
            raise ServerError(event)
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._finish(as_dict(event.get("response")), kind.removeprefix("response."))
        elif "output" in event:
            self._finish(event, as_text(event.get("status")))

    def _finish(self, response: Json, status: str) -> None:
        done = self.completion
        done.usage = read_usage(response.get("usage"), "input_tokens", "output_tokens")
        if status == "failed" or response.get("error"):
            raise ServerError(response.get("error") or "the response failed")
        filtered = as_dict(response.get("incomplete_details")).get("reason") == "content_filter"
        done.finish = "refused" if filtered else "length" if status == "incomplete" else "stop"
        streamed, done.text = done.text, ""
        for item in as_dicts(response.get("output")) or self._items:
            self._read_item(item)
        done.text = done.text or streamed

    def _read_item(self, item: Json) -> None:
        done, parts = self.completion, as_dicts(item.get("content"))
        match item.get("type"):
            case "function_call":
                done.calls.append(RawCall(as_text(item.get("name")), item.get("arguments")))
            case "reasoning":
                done.reasoning += "".join(as_text(part.get("text")) for part in as_dicts(item.get("summary")) or parts)
                if item.get("encrypted_content"):
                    kept = {name: value for name, value in item.items() if name != "status" and value is not None}
                    done.extra.setdefault("reasoning", []).append(kept)
            case "message":
                done.text += "".join(as_text(part.get("text") or part.get("refusal")) for part in parts)
                if any(part.get("refusal") for part in parts):
                    done.finish = "refused"
                if item.get("phase"):
                    done.extra["message"] = {"phase": item["phase"]}
