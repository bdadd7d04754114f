"""A case: what one run was told, and what its calls gave. It needs no store, and is saved as it stands."""

import base64
import json
from datetime import date
from typing import Any, Final, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from perdure.protocol.commands import Steer
from perdure.protocol.run_labels import Labels
from perdure.protocol.state import RunInput
from perdure.protocol.status import Finished
from perdure.protocol.transcript import Outcome
from perdure.protocol.values import Json

FORMAT: Final = 1


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class File(_Part):
    """An attachment, or an image in a result."""

    name: str = ""
    media_type: Literal["image/png", "image/jpeg", "text/plain"] = "text/plain"
    width: int = 0
    height: int = 0
    content: str
    """A document's text, or an image as base64."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.media_type != "text/plain":
            base64.b64decode(self.content, validate=True)
        return self


class Message(_Part):
    """What reached the run after its task."""

    kind: Literal["follow_up", "steer", "pin", "note", "date", "finish"]
    """A follow-up comes after an answer, a note is Perdure's own, and a finish is a person's answer to the task."""
    after_steps: int = Field(0, ge=0)
    """Since the task, or the message before."""
    text: str = Field(min_length=1)
    attachments: list[File] = []

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.kind == "date":
            date.fromisoformat(self.text)
        elif self.kind != "note":
            Steer(text=self.text, pin=self.kind == "pin")
        return self


class Memories(_Part):
    """As the system prompt listed them."""

    preferences: list[str] = []
    recalled: list[str] = []


class Recorded(_Part):
    """One call, with what came of it."""

    kind: Literal["read", "effect", "question"]
    specialist: str = ""
    """The one that made it. Its tools are its own, whatever they are called."""
    tool: str
    arguments: Json
    """As the model gave them, with an effect's defaults."""
    edited: Json | None = None
    """Those that a person put in their place."""
    denied: bool = False
    """Whether a person refused it, or left it out of what they applied."""
    by_person: bool = False
    """Whether the result is a person's answer."""
    outcome: Outcome = "done"
    result: Any = ""
    """A text as it is. Any other value stands for its JSON."""
    is_json: bool = False
    """Whether a text is JSON."""
    note: str = ""
    data: str = ""
    untrusted: list[str] | bool | None = None
    masked: bool = False
    images: list[File] = []

    @property
    def text(self) -> str:
        return self.result if isinstance(self.result, str) else compact_json(self.result)


class Case(_Part):
    """A past run, as `replay` gives it to an agent."""

    format: Literal[1]
    id: str = Field(min_length=1)
    agent: str = ""
    rehearsal: bool = False
    date: date
    """The one that the model was told."""
    labels: Labels = {}
    task: str
    pins: list[str] = []
    attachments: list[File] = []
    memories: dict[str, Memories] = {}
    """By the name of the agent: the run's own, or a specialist's."""
    messages: list[Message] = []
    calls: list[Recorded]
    """With those of its scripts and its children."""
    ended: Finished | Literal["unverified"] = "completed"
    answer: str = ""

    @model_validator(mode="after")
    def _check(self) -> Self:
        RunInput(task=self.task, pins=self.pins)
        return self


def compact_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
