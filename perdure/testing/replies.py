"""What a script can have the model answer."""

import json
import threading
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

from perdure.protocol.values import Json


@dataclass
class Reply:
    """What the scripted model answers: a text, calls, or both."""

    text: str = ""
    calls: list[tuple[str, Json | str]] = field(default_factory=list)
    """Names and arguments. Arguments that are a text are sent as they are, broken or not."""
    finish: str | None = None
    hold: threading.Event | None = None
    """The reply does not end until this is set, or the client hangs up."""
    thinking: str = ""
    """By Anthropic's API, it comes with a signature that binds it to the request."""

    def __add__(self, other: "Reply") -> "Reply":
        thinking = self.thinking + other.thinking
        return replace(self, text=self.text + other.text, calls=self.calls + other.calls, thinking=thinking)

    @property
    def written_calls(self) -> list[tuple[str, str]]:
        """The calls, with their arguments as the text that is sent."""
        return [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in self.calls]

    def held(self, until: threading.Event | None = None) -> "Reply":
        """The same reply, which hangs until the event is set."""
        return replace(self, hold=until or threading.Event())


@dataclass
class Raw:
    """A response of your own making: a body, or the events of a stream. A text among those is sent as it is."""

    body: Any = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    events: Iterable[Json | str | threading.Event] | None = None


def say(text: str) -> Reply:
    """A reply with this text."""
    return Reply(text)


def think(text: str) -> Reply:
    """Reasoning, to add to a reply: `think("It is in the log.") + call("read_file", …)`."""
    return Reply(thinking=text)


def call(tool: str, /, **arguments: Any) -> Reply:
    """Add replies to make several calls at once, or to think aloud: `say("Let me look.") + call("read_file", …)`."""
    return Reply(calls=[(tool, arguments)])


def error(status: int, message: str = "scripted failure", headers: dict[str, str] | None = None, **fields: Any) -> Raw:
    """An HTTP error in OpenAI's form."""
    return Raw({"error": {"message": message, **fields}}, status, headers or {})
