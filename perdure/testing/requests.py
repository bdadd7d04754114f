"""What the scripted model received, read in one way whichever API it came by."""

import base64
import json
import time
from dataclasses import dataclass, field

from perdure.models.counting import estimate
from perdure.protocol import prompts
from perdure.protocol.values import Json


@dataclass
class Request:
    """A request that the scripted model received."""

    path: str
    body: Json
    headers: dict[str, str]
    at: float = field(default_factory=time.monotonic)
    hung_up_at: float | None = None

    @property
    def is_anthropic(self) -> bool:
        """Whether it came by Anthropic's Messages API."""
        return self.path.partition("?")[0].endswith("/messages")

    @property
    def _chat(self) -> list[Json]:
        """The messages in the form of Chat Completions, where a content may be a list of texts and images."""
        if self.is_anthropic:
            return _from_anthropic(self.body)
        return list(self.body["messages"]) if "messages" in self.body else _from_responses(self.body["input"])

    @property
    def messages(self) -> list[Json]:
        """The messages in the form of Chat Completions, whichever API was used. Their images are in `images`."""
        return [
            message | {"content": "".join(part.get("text", "") for part in message["content"])}
            if isinstance(message.get("content"), list)
            else message
            for message in self._chat
        ]

    @property
    def image_urls(self) -> list[str]:
        """The images in all messages, in order, as they were sent."""
        contents = [message["content"] for message in self._chat if isinstance(message.get("content"), list)]
        urls = [part["image_url"] for content in contents for part in content if "image_url" in part]
        return [url["url"] if isinstance(url, dict) else url for url in urls]

    @property
    def images(self) -> list[bytes]:
        """The images in all messages, in order."""
        return [base64.b64decode(url.partition(",")[2]) for url in self.image_urls]

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def results(self) -> list[str]:
        """The tools' results, in order."""
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    @property
    def text(self) -> str:
        """The content of all messages."""
        return "\n".join(message.get("content") or "" for message in self.messages)

    @property
    def turn(self) -> int:
        """How many replies of the model's the request holds, not counting those that Perdure filled in."""
        own = [m for m in self.messages if m["role"] == "assistant" and m.get("content") != prompts.BRIDGE]
        return len(own)

    @property
    def tokens(self) -> int:
        """The estimate that the model reports as its input."""
        calls = [json.dumps(each["function"]) for message in self.messages for each in message.get("tool_calls", [])]
        return estimate(self.text + "".join(calls) + json.dumps(self.body.get("tools", "")))


def _from_responses(items: list[Json]) -> list[Json]:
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


def _from_anthropic(body: Json) -> list[Json]:
    messages: list[Json] = [{"role": "system", "content": blocks_of(body["system"])}] if "system" in body else []
    for turn in body["messages"]:
        blocks = blocks_of(turn["content"])
        for result in of_type("tool_result", blocks):
            messages.append({"role": "tool", "tool_call_id": result["tool_use_id"], "content": _parts(result)})
        calls = [
            {"id": use["id"], "function": {"name": use["name"], "arguments": json.dumps(use["input"])}}
            for use in of_type("tool_use", blocks)
        ]
        if (parts := _parts(turn)) or calls:
            messages.append({"role": turn["role"], "content": parts} | ({"tool_calls": calls} if calls else {}))
    return messages


def blocks_of(content: str | list[Json]) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def of_type(kind: str, blocks: list[Json]) -> list[Json]:
    return [block for block in blocks if block["type"] == kind]


def _parts(holder: Json) -> list[Json]:
    blocks = blocks_of(holder.get("content", []))
    urls = ["data:{media_type};base64,{data}".format_map(image["source"]) for image in of_type("image", blocks)]
    return [*of_type("text", blocks), *({"image_url": url} for url in urls)]
