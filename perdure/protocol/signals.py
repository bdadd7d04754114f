"""Commands as Temporal delivers them, and what the workflow makes of them."""

from collections.abc import Sequence
from typing import Any, TypeVar, cast

from pydantic import TypeAdapter

from .commands import Halt, Release, Signal, StoredHalt, TakeOver
from .text import clean, map_text, preview
from .values import Value, digest
from .waits import Takeover

S = TypeVar("S", bound=Signal)
_SECOND_NAMES = {"args": "arguments"} | dict.fromkeys(("reason", "note", "message", "answer"), "text")
_HALT: TypeAdapter[Halt] = TypeAdapter(StoredHalt)


class Verdict(Value):
    """What the workflow made of a signal."""

    id: str = ""
    kind: str
    who: str = ""
    call: str = ""
    gist: str = ""
    refusal: str = ""
    """Why it was refused. Empty if it was applied."""


def parse_signal(command: type[S], payloads: Sequence[Any]) -> S:
    """Read no payload, a string or an object. Raises ValueError."""
    match [payload for payload in payloads if payload is not None]:
        case []:
            given: dict[str, Any] = {}
        case [dict() as given]:
            given = {name: value for name, value in given.items() if name != "kind"}
        case [str() as text]:
            given = command.from_text(text)
        case _:
            raise ValueError("send nothing, one string or one object")
    fields = {_SECOND_NAMES.get(name, name): value for name, value in map_text(given, clean).items()}
    if len(fields) < len(given):
        raise ValueError("two of its fields mean the same")
    if stray := fields.keys() - command.model_fields.keys():
        raise ValueError(f"{command.kind} does not take {', '.join(sorted(stray))}")
    return command.model_validate(fields)


def sender_of(command: type[S], payloads: Sequence[Any]) -> S:
    """What can be told of a malformed signal, to record its refusal."""
    fields = payloads[0] if payloads and isinstance(payloads[0], dict) else {}
    known: Any = {name: clean(fields[name])[:64] for name in ("id", "who") if isinstance(fields.get(name), str)}
    return cast(S, command.model_construct(**known))


def read_halt(mark: str | None) -> Halt | None:
    return _HALT.validate_json(mark) if mark else None


def release_by(signal: Signal) -> Release:
    """What children are sent when this signal ends their parent's takeover."""
    return Release(id=signal.id, who=signal.who)


def name_wait(uid: str, *facts: object) -> str:
    """A `wait_id`. It is short enough to stand in a command."""
    return digest(uid, *facts, chars=10)


def takeover_by(signal: TakeOver, uid: str) -> Takeover:
    """A takeover is named after its signal, so that its halt mark and the workflow give it the same name."""
    wait_id = name_wait(uid, "takeover", signal.id) if signal.id else ""
    return Takeover(who=signal.who, reason=preview(signal.text, 1000), wait_id=wait_id)
