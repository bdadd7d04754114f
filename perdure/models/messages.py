"""What goes to a model and what comes back, neutral to its API."""

import string
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal

from perdure.protocol.budget import Usage
from perdure.protocol.transcript import Attachment, Reply, ToolCall
from perdure.protocol.values import Json, Ref, Value, digest

Api = Literal["chat", "responses", "anthropic", "text"]


@dataclass
class Picture:
    """An image as it is sent."""

    attachment: Attachment
    base64: str

    @property
    def url(self) -> str:
        return f"data:{self.attachment.media_type};base64,{self.base64}"


@dataclass
class ModelMessage:
    role: Literal["system", "user", "assistant", "tool"]
    text: str
    reply: Reply | None = None
    """For the assistant: its calls, and what their server wants back."""
    call: ToolCall | None = None
    """For a tool: the call that this answers."""
    images: list[Picture] = field(default_factory=list)
    failed: bool = False
    """For a tool: whether this is an error."""
    cue: str = ""
    """For the last result: what a model on rails is told to do next."""
    must_answer: bool = False
    """For the last message: whether the rails lead only to an answer."""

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
    placeholders: list[str] = []
    """Fields of reasoning that this server demands, even of a reply that has none."""
    forgets_reasoning: bool = False
    """Whether all earlier reasoning is left out, because the server refused it."""
    has_rails: bool = False
    """Whether the server is to let the model write nothing but a valid call. See `rails.py`."""


@dataclass
class RawCall:
    """A call before the gate has seen it."""

    name: str = ""
    arguments: Any = ""
    wire_id: str = ""
    extra: Json = field(default_factory=dict)


@dataclass
class Tariff:
    """What a server says about the rate at which it billed a request."""

    service_tier: str = ""
    speed: str = ""
    hour_write_tokens: int = 0
    """The part of the cache writes that is kept for an hour."""


@dataclass
class Completion:
    text: str = ""
    reasoning: str = ""
    calls: list[RawCall] = field(default_factory=list)
    finish: Literal["stop", "length", "refused"] | None = None
    usage: Usage | None = None
    tariff: Tariff = field(default_factory=Tariff)
    extra: Json = field(default_factory=dict)
    problem: str = ""
    """Why the reply cannot be used as it is."""
    size: int = 0
    """Characters of real content so far. Keep-alives do not raise it."""
    may_pause: bool = False
    """Whether the model is at work that can be silent for long, such as reasoning."""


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


def as_count(value: Any) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 1e12 else 0


def read_usage(usage: Any, input_name: str, output_name: str) -> Usage | None:
    usage = as_dict(usage)
    if not (input_tokens := as_count(usage.get(input_name))):
        return None
    details = as_dict(usage.get(f"{input_name}_details"))
    read = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or usage.get("cached_tokens")
    written = details.get("cache_write_tokens") or usage.get("cache_creation_input_tokens")
    cached_tokens = min(input_tokens, as_count(read))
    return Usage(
        input_tokens=input_tokens,
        # Gemini leaves its thinking out of the output, but bills it and counts it in the total.
        output_tokens=max(as_count(usage.get(output_name)), as_count(usage.get("total_tokens")) - input_tokens),
        cached_tokens=cached_tokens,
        cache_write_tokens=min(input_tokens - cached_tokens, as_count(written)),
        reasoning_tokens=as_count(as_dict(usage.get(f"{output_name}_details")).get("reasoning_tokens")),
    )
