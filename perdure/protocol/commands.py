"""Each command that a run takes: its fields, its traits, its words and the statuses that it fits.

The workflow's signals, the HTTP routes and the console's forms are made from these. What a command does to the run is
in `workflows/rules/commands.py`.
"""

import re
from typing import Annotated, Any, Self, get_args

from pydantic import BeforeValidator, Field, model_validator

from perdure.errors import Refused

from .budget import Budget
from .command_base import Answer as Answer
from .command_base import Signal as Signal
from .command_base import Worded, point_to_apply, too_late
from .limits import MAX_ATTACHMENTS, MAX_PIN_BYTES, check_size
from .status import RunStatus
from .text import command_line
from .transcript import Attachment
from .values import Json, Ref


class Stop(Signal):
    """End the run now and keep its work. The text is the reason."""

    kind, did, toast = "stop", "stopped the run", "Stopped."
    hint = "End the run now and keep its work. No data, or a reason as a string."
    needs_seal, ends_the_run = False, True

    text: str = ""


class Finish(Worded):
    """End the run as `completed`, with the text as its answer."""

    kind, did, toast = "finish", "ended the run with an answer", "The run has ended with your answer."
    hint = "End the run with your own answer, as a string."
    ends_the_run = True


class TakeOver(Signal):
    """Hold the run until `resume`. The text is the reason."""

    kind, did, toast = "takeover", "took over", "You have taken over. Nothing new starts until you hand it back."
    hint = "Freeze the model and hand the run to a person. No data."
    needs_seal = False

    text: str = ""


class Send(Worded):
    """Send a message. It steers, answers a question, or starts the next turn."""

    kind, toast = "send", "Your message was sent. The agent reads it before its next step."
    hint = "A message, as a string: it steers, answers a question, or starts the next turn."
    set_by_the_client = {"attachments", "holes"}

    attachments: list[Attachment] = Field([], max_length=MAX_ATTACHMENTS)
    holes: Ref = Field("", max_length=64)
    """Set if a trigger made it. Then it answers nothing that waits for a person."""

    def fit(self, status: RunStatus) -> None:
        if status.status in ("stopped", "blocked"):
            raise Refused(f"run {status.id} is {status.status}.", status.detail)


class Steer(Worded):
    """Add a message before the next request."""

    kind, toast = "steer", Send.toast
    hint = 'A message for the next step: a string, or {"text": "…", "now": true, "pin": true}.'

    now: bool = False
    """Interrupt the step."""
    pin: bool = False
    """Keep it in every request."""

    @model_validator(mode="after")
    def _check_pin(self) -> Self:
        if self.pin:
            check_size("The pin", self.text, MAX_PIN_BYTES)
        return self

    @property
    def interrupts(self) -> bool:
        return self.now


class Resume(Answer, Budget):
    """Go on, whatever halted the run. The amounts add to the limits that it has."""

    kind, did, toast = "resume", "resumed the run", "Resumed."
    hint = 'Go on. No data, a note or answer as a string, or {"text": "…", "steps": 30}.'
    fits_an_ending = True
    set_by_the_client = {"call", "after"}

    text: str = ""
    after: str = Field("", max_length=64)
    """The id of a stop that its sender knows of, although it may not have been applied yet."""

    def fit(self, status: RunStatus) -> None:
        """Also names the question and the wait that it answers."""
        only_tops_up = bool(self.amounts()) and not self.text.strip()
        if (status.waiting_for == "question" and not only_tops_up) or (status.waiting_for == "worker" and self.text):
            self.call = next((each.call for each in status.pending if each.waiting_for == "question"), "")
        if self.seen is not None and status.status == "running":
            raise too_late(status)
        if self.seen is not None or status.needs_person or status.finished:
            self._bind(status)
        if status.status == "completed":
            point_to_apply(status)
        if status.status == "completed" and not self.text.strip():
            follow_up = command_line("resume", status.id, '"a follow-up"')
            raise Refused(f"run {status.id} has completed.", f"To give it more to do: {follow_up}")
        if status.waiting_for == "approval" and status.needs_person:
            raise Refused("`resume` approves nothing.", status.detail)
        if status.status == "running" and not self.text and not self.amounts():
            raise Refused(f"run {status.id} is running.", status.detail)
        if status.status == "budget_exhausted" and not (self.amounts() or status.cap):
            raise Refused(f"run {status.id} needs more budget.", status.detail)

    @property
    def outdates_request(self) -> bool:
        return bool(self.text)


class Approve(Answer):
    """Let a pending call run. The text is the reason, for the record."""

    kind, did, toast = "approve", "approved", "Approved."
    hint = 'Approve a call. No data, its id, or {"call": "3.1", "args": {…}, "always": true}.'

    text: str = ""
    arguments: Json | None = None
    """Run it with these instead."""
    always: bool = False
    """Also allow calls like it for the rest of the run."""

    @classmethod
    def from_text(cls, text: str) -> Json:
        return {"call": text}

    @property
    def gist(self) -> str:
        return "with changes" if self.arguments is not None else "always" * self.always

    @property
    def needs_approver(self) -> bool:
        return True


class Deny(Answer):
    """Refuse a pending call. The model is told the text."""

    kind, did, toast = "deny", "denied", "Denied. The agent has been told."
    hint = 'Deny a call. No data, its id, a reason, or {"call": "3.1", "reason": "…"}.'

    text: str = ""

    @classmethod
    def from_text(cls, text: str) -> Json:
        return {"call" if re.fullmatch(r"p?\d+(\.\d+)*", text) else "text": text}


class Resolve(Answer, json_schema_extra={"examples": [{"happened": "Refunded 450 cents."}]}):
    """Settle a call whose outcome is unknown, by one of `happened`, which is its result, `retry` and `skip`."""

    kind, did, toast = "resolve", "settled", "Settled."
    hint = 'Settle an unknown outcome: "retry", "skip" or {"happened": "the result"}.'
    awaited = "a verdict on its outcome"

    happened: str | None = None
    retry: bool = False
    skip: bool = False

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if (self.happened is not None) + self.retry + self.skip != 1:
            raise ValueError("resolve needs exactly one of happened, retry and skip")
        return self

    @classmethod
    def from_text(cls, text: str) -> Json:
        return {text: True} if text in ("retry", "skip") else {}

    @property
    def gist(self) -> str:
        return "retry" if self.retry else "skip" if self.skip else "happened"

    @property
    def needs_approver(self) -> bool:
        return not self.skip  # The word that a payment went through is worth as much as its approval.


class CallTool(Signal):
    """Run a tool as a person, in a waiting run."""

    kind, toast = "call", "The tool has run. Its result is in the conversation."
    hint = 'Run a tool yourself in a waiting run: {"tool": "read_file", "args": {…}}.'
    makes_a_call = True

    tool: str = Field(min_length=1, max_length=200)
    arguments: Json | None = None

    def fit(self, status: RunStatus) -> None:
        super().fit(status)
        if status.status != "waiting" or status.waiting_child:
            raise Refused(f"run {status.id} is not waiting.", f"First: {command_line('takeover', status.id)}")

    @property
    def gist(self) -> str:
        return self.tool


class Undo(Signal, json_schema_extra={"examples": [{"to": 0}]}):
    """Put the workspace back as it was after the step `to`, where 0 is the start. Or take back `only` one step."""

    kind, toast = "undo", "The files were put back."
    hint = 'Put the workspace of a waiting run back as it was after a step: {"to": 0}.'
    fits_an_ending = makes_a_call = True

    to: int | None = Field(None, ge=0, le=10**15)
    only: str = Field("", pattern=r"^(p?[0-9]{1,9})?$")
    """The one step to take back, or the one call of a person's, such as the undo p1."""

    @model_validator(mode="after")
    def _check_one(self) -> Self:
        if (self.to is None) != bool(self.only):
            raise ValueError('undo needs the step to go back to, as in {"to": 0}, or one step, as in {"only": "3"}')
        return self

    def fit(self, status: RunStatus) -> None:
        if status.status == "running" or status.children:
            first = command_line("stop" if status.children else "takeover", status.id)
            raise Refused(f"run {status.id} is still at work.", f"First: {first}")


BEING_APPLIED = "it is being applied already"


class Apply(Signal):
    kind, did, toast = "apply", "applied the rehearsal", "Applied."
    hint = "Sent by `perdure apply`, with the calls that its sender has seen and chosen."
    fits_an_ending = True

    rehearsal: str
    chosen: list[str]
    skipped: list[str] = []
    also: list[str] = []
    text: str = ""

    def fit(self, status: RunStatus) -> None:
        """The run decides, since it may not have been opened yet."""


class Release(Signal):
    kind, hint = "release", "Sent by a parent run when its takeover ends."
    is_internal = True


class Recheck(Signal):
    kind, hint = "recheck", "Sent by Perdure when a call's late result, its event or room under its limit has arrived."
    is_internal, needs_seal = True, False

    call: str = Field("", max_length=64)


AnyCommand = (
    Stop
    | Finish
    | TakeOver
    | Send
    | Steer
    | Resume
    | Approve
    | Deny
    | Resolve
    | CallTool
    | Undo
    | Apply
    | Release
    | Recheck
)
COMMANDS: dict[str, type[AnyCommand]] = {each.kind: each for each in get_args(AnyCommand)}
Halt = Stop | Finish | TakeOver
"""The commands that also leave a mark in the store."""
ENDINGS = tuple(kind for kind, each in COMMANDS.items() if each.ends_the_run)
ANSWERS = tuple(kind for kind, each in COMMANDS.items() if issubclass(each, Answer))


def _by_kind(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return stored
    return COMMANDS[stored["kind"]].model_validate({name: value for name, value in stored.items() if name != "kind"})


ByKind = BeforeValidator(_by_kind)
"""For a field that may hold one of several commands."""
StoredHalt = Annotated[Halt, ByKind]
