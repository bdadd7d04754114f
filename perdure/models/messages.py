"""What goes to a model and what comes back, neutral to its API."""

import string
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from perdure.protocol.budget import Usage
from perdure.protocol.transcript import Attachment, Reply, ToolCall
from perdure.protocol.values import Json, Ref, Value, digest

Api = Literal["chat", "responses", "text"]


@dataclass
class Picture:
    """An image as it is sent."""

    attachment: Attachment
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.attachment.media_type};base64,{self.base64}"


@dataclass
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    reply: Reply | None = None
    """For the assistant: its calls, and what their server wants back."""
    call: ToolCall | None = None
    """For a tool: the call that this answers."""
    images: list[Picture] = field(default_factory=list)

    @property
    def calls(self) -> list[ToolCall]:
        return self.reply.calls if self.reply else []


class ToolSpec(Value):
    name: str
    description: str
    parameters: Json


class RequestSettings(Value):
    """All of a request but its messages."""

    api: Api
    model: str
    origin: str
    tools: list[ToolSpec] = []
    params: Json = {}
    dropped: list[str] = []
    """Fields of ours that this server refuses."""
    withheld: list[Ref] = []
    """Images that a sentence stands in for."""


@dataclass
class RawCall:
    """A call before the gate has seen it."""

    name: str = ""
    arguments: Any = ""
    wire_id: str = ""
    extra: Json = field(default_factory=dict)


@dataclass
class Completion:
    text: str = ""
    reasoning: str = ""
    calls: list[RawCall] = field(default_factory=list)
    finish: Literal["stop", "length", "refused"] | None = None
    usage: Usage | None = None
    extra: Json = field(default_factory=dict)
    problem: str = ""
    """Why the reply cannot be used as it is."""
    size: int = 0
    """Characters of real content so far. Keep-alives do not raise it."""


@lru_cache(4096)
def wire_id(call_id: str) -> str:
    """Servers' own ids can be missing or repeat. Ours have exactly nine letters and digits, as Mistral demands."""
    alphabet, number = string.ascii_letters + string.digits, int(digest(call_id), 16)
    return "".join(alphabet[number // 62**place % 62] for place in range(9))


def as_dict(value: Any) -> Json:
    """Servers leave out, or null, any part of a reply."""
    return value if isinstance(value, dict) else {}


def as_dicts(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def read_usage(usage: Any, input_name: str, output_name: str) -> Usage | None:
    def number(value: Any) -> int:
        return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0

    usage = as_dict(usage)
    if not (input_tokens := number(usage.get(input_name))):
        return None
    cached = as_dict(usage.get(f"{input_name}_details")).get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    return Usage(
        input_tokens=input_tokens,
        # Gemini leaves its thinking out of the output, but bills it and counts it in the total.
        output_tokens=max(number(usage.get(output_name)), number(usage.get("total_tokens")) - input_tokens),
        cached_tokens=min(input_tokens, number(cached or usage.get("cached_tokens"))),
        reasoning_tokens=number(as_dict(usage.get(f"{output_name}_details")).get("reasoning_tokens")),
    )
