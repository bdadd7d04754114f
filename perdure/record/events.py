"""What `Run.events` gives. Each has a `kind`, and a `cursor` from which a later call goes on."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from perdure.protocol.status import RunStatus
from perdure.protocol.transcript import Outcome, Stage, ToolCall
from perdure.protocol.values import Json


class _Event(BaseModel):
    cursor: str = ""
    step: int = 0
    at: datetime | None = None
    """When it happened, unless it is text that is still arriving."""


class TextEvent(_Event):
    """Text that is still arriving: a reply, or a command's output. It is not kept, so it has no cursor of its own."""

    kind: Literal["text"] = "text"
    text: str
    """The last 4,000 characters so far."""
    delta: str
    """What is new since the last of these, or all of `text` if that does not go on from it."""


class ReplyEvent(_Event):
    """The model has replied. If it made calls, they follow."""

    kind: Literal["reply"] = "reply"
    text: str
    reasoning: str
    calls: int


class CallEvent(_Event):
    """A call was asked for: by the model or its script, or by the person in `who`. Its result says what ran."""

    kind: Literal["call"] = "call"
    call: ToolCall
    who: str = ""


class ResultEvent(_Event):
    """A call has its result, here as the model is shown it."""

    kind: Literal["result"] = "result"
    call: str
    ok: bool
    text: str
    outcome: Outcome = "done"
    """With `rehearsed` the call was only noted, and `text` is a stand-in."""
    arguments: Json | None = None
    """Those that it ran with, if a person changed them."""


class CommandEvent(_Event):
    """A person's word: `what` is `task`, `message`, `pinned`, `attached` or a command such as `approve`."""

    kind: Literal["command"] = "command"
    what: str
    text: str
    who: str
    verified: bool = False
    """Whether that name came with a token."""


class NoteEvent(_Event):
    """Something else for the record: `what` is such as `retry`, `warning`, `compaction` or `plan`."""

    kind: Literal["note"] = "note"
    what: str
    text: str
    plan: list[Stage] = []


class WaitEvent(_Event):
    """The run, or a child of it, has begun to wait. `status` is that run's."""

    kind: Literal["wait"] = "wait"
    status: RunStatus


class EndEvent(_Event):
    """The run has ended. A follow-up or a `resume` may add more events later."""

    kind: Literal["end"] = "end"
    status: RunStatus


RunEvent = TextEvent | ReplyEvent | CallEvent | ResultEvent | CommandEvent | NoteEvent | WaitEvent | EndEvent
