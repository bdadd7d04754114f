"""Each command that a run takes: its fields, its traits, its words and the statuses that it fits.

The workflow's signals, the HTTP routes and the console's forms are made from these. What a command does to the run is
in `workflows/rules/signals.py`.
"""

import json
import re
from typing import Annotated, Any, ClassVar, Self, get_args

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from perdure.errors import Forbidden, Refused

from .budget import Budget
from .limits import MAX_ATTACHMENTS, MAX_MESSAGE_BYTES, MAX_PIN_BYTES, check_size
from .people import Roles, Sender
from .status import RunStatus
from .text import command_line
from .transcript import Attachment
from .values import Json, Value, digest
from .waits import WAITS


class Signal(Value):
    """A command on its way to a run. A subclass's docstring describes its HTTP route."""

    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    kind: ClassVar[str]
    hint: ClassVar[str]
    """What the Temporal UI says of the signal."""
    did: ClassVar[str] = ""
    """What its sender did, as the record tells it."""
    toast: ClassVar[str] = ""
    """What the console says once it is applied."""
    is_internal: ClassVar[bool] = False
    """Whether only Perdure sends it. Then it has no route and no verdict."""
    needs_seal: ClassVar[bool] = True
    """Whether it can let more happen."""
    fits_an_ending: ClassVar[bool] = False
    """Whether a run that has ended takes it."""
    ends_the_run: ClassVar[bool] = False
    makes_a_call: ClassVar[bool] = False
    set_by_the_client: ClassVar[set[str]] = set()
    """The fields that no request may give."""

    id: str = Field("", max_length=64)
    """A command that is sent again with the same id counts once, and gets the same verdict."""
    who: str = Field("", max_length=200)
    roles: Roles = None
    """Those of its sender's token. Anyone could write them, so they count only if the store has the signal's seal."""

    @model_serializer(mode="wrap")
    def _with_kind(self, dump: SerializerFunctionWrapHandler) -> Json:
        return {"kind": self.kind, **dump(self)}

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        arguments = getattr(self, "arguments", None)
        texts = self.words, getattr(self, "happened", None), arguments and json.dumps(arguments, ensure_ascii=False)
        check_size("The message", "".join(filter(None, texts)), MAX_MESSAGE_BYTES)
        return self

    @classmethod
    def asked_fields(cls) -> set[str]:
        """Those that a request or a form gives."""
        return cls.model_fields.keys() - Signal.model_fields.keys() - cls.set_by_the_client

    @classmethod
    def from_text(cls, text: str) -> Json:
        """The fields that a bare string stands for."""
        return {"text": text}

    def fit(self, status: RunStatus) -> None:
        """Raises `Refused`, saying what to do instead, unless a run with this status can take it."""
        if status.finished:
            _point_to_apply(status)
            resume = command_line("resume", status.id, '"a follow-up"' if status.status == "completed" else "")
            raise Refused(f"run {status.id} has finished ({status.status}).", f"To go on: {resume}")

    @property
    def words(self) -> str:
        """Its `text`, if it has one."""
        return getattr(self, "text", "")

    @property
    def sender(self) -> Sender:
        return Sender(who=self.who, roles=self.roles)

    @property
    def gist(self) -> str:
        """What the audit says of it beside its kind. It outlives the run, so it has none of the run's content."""
        return ""

    @property
    def lets_run(self) -> bool:
        """Whether it lets the call that it answers start, which only the tool's `approvers` may."""
        return False

    @property
    def call_id(self) -> str:
        """Its `call`, if it has one."""
        return getattr(self, "call", "")

    @property
    def interrupts(self) -> bool:
        """Whether it cuts short the calls that are running, as far as they allow that."""
        return self.ends_the_run

    @property
    def outdates_request(self) -> bool:
        """A takeover alone lets a reply arrive, since it is paid for. Once the person acts, it is of no use."""
        return self.interrupts or self.makes_a_call

    @property
    def seal(self) -> str:
        return digest(self.model_dump(mode="json", exclude_defaults=True))


class Worded(Signal):
    """A command that is nothing without its text."""

    fits_an_ending = True

    text: str

    @model_validator(mode="after")
    def _check_text(self) -> Self:
        if not self.text.strip():
            raise ValueError(f"{self.kind} needs some text")
        return self


class Answer(Signal):
    """A command that ends a wait. Of two that answer the same one, the first wins."""

    call: str = Field("", max_length=64)
    """Such as 3.1. Not needed if only one call is pending."""
    seen: str | None = Field(None, max_length=64)
    """The `wait_id`, or the entry of `pending`, that the person was shown. If that wait is over, this is refused."""

    def fit(self, status: RunStatus) -> None:
        """Also names the call and the wait that it answers."""
        super().fit(status)
        self.call = self.call or next(
            (each.call for each in status.pending if self.seen and each.wait_id == self.seen), ""
        )
        calls = [each.call for each in status.pending if self.kind in WAITS[each.waiting_for].answered_by]
        what = "a verdict on its outcome" if isinstance(self, Resolve) else "approval"
        if not calls or (status.status == "running" and not self.call):
            raise Refused(f"no call of run {status.id} waits for {what}.", status.detail)
        if self.call not in calls and (self.call or len(calls) > 1):
            raise Refused(f"name one of the calls that wait for {what}: {', '.join(calls)}.")
        self.call = self.call or calls[0]
        self._bind(status)
        pending = next(each for each in status.pending if each.call == self.call)
        if self.lets_run and (why := pending.why_not_by(self.sender)):
            raise Forbidden(f"{pending.tool} ({pending.call}) was not approved: {why}.")

    def _bind(self, status: RunStatus) -> None:
        """An answer counts for the wait that its sender saw. If they name none, that is the present one."""
        wait_id = status.wait_of(self.call)
        if self.seen not in (None, wait_id):
            raise _too_late(status)
        self.seen = wait_id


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
    set_by_the_client = {"attachments"}

    attachments: list[Attachment] = Field([], max_length=MAX_ATTACHMENTS)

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
            raise _too_late(status)
        if self.seen is not None or status.needs_person or status.finished:
            self._bind(status)
        if status.status == "completed":
            _point_to_apply(status)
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
    def lets_run(self) -> bool:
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
    def lets_run(self) -> bool:
        return self.retry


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


def _point_to_apply(status: RunStatus) -> None:
    """An application takes no follow-up."""
    if status.applies:
        raise Refused(f"run {status.id} has finished.", f"To see what is left: {command_line('apply', status.applies)}")


def _too_late(status: RunStatus) -> Refused:
    return Refused("the wait that it answers is over.", f"To see what stands now: {command_line('status', status.id)}")
