"""What all commands have in common, and what those have that answer a wait."""

import json
from typing import ClassVar, Self

from pydantic import ConfigDict, Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from perdure.errors import Forbidden, Refused

from .limits import MAX_MESSAGE_BYTES, check_size
from .people import Roles, Sender
from .status import RunStatus
from .text import command_line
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
            point_to_apply(status)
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
    def needs_approver(self) -> bool:
        """Whether only its tool's `approvers` may answer a call with it."""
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

    awaited: ClassVar[str] = "approval"
    """What the calls that it answers wait for."""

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
        if not calls or (status.status == "running" and not self.call):
            raise Refused(f"no call of run {status.id} waits for {self.awaited}.", status.detail)
        if self.call not in calls and (self.call or len(calls) > 1):
            raise Refused(f"name one of the calls that wait for {self.awaited}: {', '.join(calls)}.")
        self.call = self.call or calls[0]
        self._bind(status)
        pending = next(each for each in status.pending if each.call == self.call)
        if self.needs_approver and (why := pending.why_not_by(self.sender)):
            raise Forbidden(f"{pending.tool} ({pending.call}) still waits: {why}.")

    def _bind(self, status: RunStatus) -> None:
        """An answer counts for the wait that its sender saw. If they name none, that is the present one."""
        wait_id = status.wait_of(self.call)
        if self.seen not in (None, wait_id):
            raise too_late(status)
        self.seen = wait_id


def point_to_apply(status: RunStatus) -> None:
    """An application takes no follow-up."""
    if status.applies:
        raise Refused(f"run {status.id} has finished.", f"To see what is left: {command_line('apply', status.applies)}")


def too_late(status: RunStatus) -> Refused:
    return Refused("the wait that it answers is over.", f"To see what stands now: {command_line('status', status.id)}")
