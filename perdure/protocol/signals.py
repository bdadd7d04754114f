"""What people send to a run, and the checks on it."""

import json
import re
from collections.abc import Sequence
from typing import Any, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from .budget import Budget
from .limits import MAX_ATTACHMENTS, MAX_MESSAGE_BYTES, MAX_PIN_BYTES, check_size
from .status import Takeover
from .text import clean, map_text, preview
from .transcript import Attachment
from .values import Json, Value, digest

Kind = Literal[
    "stop",
    "takeover",
    "resume",
    "send",
    "steer",
    "approve",
    "deny",
    "resolve",
    "finish",
    "call",
    "undo",
    "release",
    "recheck",
]

_FIELDS: dict[Kind, set[str]] = {
    "stop": {"text"},
    "takeover": {"text"},
    "resume": {"text", "steps", "tokens", "usd", "time", "call", "after", "seen"},
    "send": {"text", "attachments"},
    "steer": {"text", "now", "pin"},
    "approve": {"call", "arguments", "always", "seen"},
    "deny": {"call", "text", "seen"},
    "resolve": {"call", "happened", "retry", "skip", "seen"},
    "finish": {"text"},
    "call": {"tool", "arguments"},
    "undo": {"to", "only"},
    "release": set(),
    "recheck": {"call"},
}


class Signal(Budget):
    kind: Kind
    id: str = Field("", max_length=64)
    """Set by the client, so that a signal counts once and its sender can tell when it was applied."""
    who: str = Field("", max_length=200)
    text: str = Field("", validation_alias=AliasChoices("text", "reason", "note", "message", "answer"))
    attachments: list[Attachment] = Field([], max_length=MAX_ATTACHMENTS)
    now: bool = False
    pin: bool = False
    call: str = Field("", max_length=64)
    tool: str = Field("", max_length=200)
    arguments: Json | None = Field(None, validation_alias=AliasChoices("arguments", "args"))
    always: bool = False
    happened: str | None = None
    retry: bool = False
    skip: bool = False
    after: str = Field("", max_length=64)
    """The id of a stop that the sender of a `resume` knows of, although it may not have been applied yet."""
    seen: str | None = Field(None, max_length=64)
    """The `wait_id` of the wait that it answers. It counts for no other."""
    to: int | None = Field(None, ge=0, le=10**15)
    only: str = Field("", pattern=r"^(p?[0-9]{1,9})?$")
    """The one step, or the one call of a person's, that an `undo` takes back."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if stray := self.model_fields_set - _FIELDS[self.kind] - {"kind", "id", "who"}:
            raise ValueError(f"{self.kind} does not take {', '.join(sorted(stray))}")
        if self.kind in ("send", "steer", "finish") and not self.text.strip():
            raise ValueError(f"{self.kind} needs some text")
        if self.kind == "call" and not self.tool:
            raise ValueError("call needs a tool")
        if self.kind == "undo" and (self.to is None) != bool(self.only):
            raise ValueError(
                'undo needs the step to go back to, as in {"to": 0}, or else one step, as in {"only": "3"}'
            )
        if self.kind == "resolve" and (self.happened is not None) + self.retry + self.skip != 1:
            raise ValueError("resolve needs exactly one of happened, retry and skip")
        arguments = json.dumps(self.arguments, ensure_ascii=False) if self.arguments else ""
        check_size("The message", self.text + (self.happened or "") + arguments, MAX_MESSAGE_BYTES)
        if self.pin:
            check_size("The pin", self.text, MAX_PIN_BYTES)
        return self

    @property
    def needs_seal(self) -> bool:
        """Whether it can let more happen."""
        return self.kind not in ("stop", "takeover", "recheck")

    @property
    def seal(self) -> str:
        return digest(self.model_dump(mode="json", exclude_defaults=True))


def release_by(signal: Signal) -> Signal:
    """What children are sent when this signal ends their parent's takeover."""
    return Signal(kind="release", id=signal.id, who=signal.who)


class Verdict(Value):
    """What the workflow made of a signal."""

    id: str = ""
    kind: Kind
    who: str = ""
    call: str = ""
    refusal: str = ""
    """Why it was refused. Empty if it was applied."""


def name_wait(uid: str, *facts: object) -> str:
    """A `wait_id`. It is short enough to stand in a command."""
    return digest(uid, *facts, chars=10)


def takeover_by(signal: Signal, uid: str) -> Takeover:
    """A takeover is named after its signal, so that its halt mark and the workflow give it the same name."""
    wait_id = name_wait(uid, "takeover", signal.id) if signal.id else ""
    return Takeover(who=signal.who, reason=preview(signal.text, 1000), wait_id=wait_id)


def parse_signal(kind: Kind, payloads: Sequence[Any]) -> Signal:
    """Read no payload, a string or an object. Raises ValueError."""
    match [payload for payload in payloads if payload is not None]:
        case []:
            fields = {}
        case [dict() as fields]:
            pass
        case [str() as text]:
            fields = _from_text(kind, text)
        case _:
            raise ValueError("send nothing, one string or one object")
    return Signal.model_validate(map_text(fields, clean) | {"kind": kind})


def sender_of(kind: Kind, payloads: Sequence[Any]) -> Signal:
    """What can be told of a malformed signal, to record its refusal."""
    fields = payloads[0] if payloads and isinstance(payloads[0], dict) else {}
    known = {name: clean(fields[name])[:64] for name in ("id", "who") if isinstance(fields.get(name), str)}
    return Signal.model_construct(None, kind=kind, **known)  # type: ignore[arg-type]


def _from_text(kind: Kind, text: str) -> Json:
    if kind == "resolve":
        return {text: True} if text in ("retry", "skip") else {}
    names_a_call = kind == "approve" or (kind == "deny" and re.fullmatch(r"p?\d+(\.\d+)*", text))
    return {"call" if names_a_call else "text": text}
