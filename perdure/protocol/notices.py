"""A notice: what a `[[notify]]` target is told of a wait, an ending or skipped firings."""

import json
from datetime import datetime, timedelta
from typing import Literal

from pydantic import model_validator

from . import older
from .status import Finished, RunStatus
from .text import head_bytes
from .values import Value, digest

NOTIFICATION = "PerdureNotification"
NOTICE_LIFETIME = timedelta(days=30)
"""Ends a notice whose queue never has a worker again, as after `perdure run`."""
Topic = Literal["waiting", Finished, "skipped"]
_TEXT_BYTES = 2_000
_VALUE_BYTES = 1_000
_CALLS = 3
_ORIGINS = 2
_LISTED = 20


class Skips(Value):
    """Firings of one schedule that started no run."""

    schedule: str
    count: int
    """0 if the schedule cannot fire at all."""
    first: datetime
    last: datetime
    cause: str
    """That of the last."""
    run: str | None = None
    """The run that is in the way."""


class Notice(Value):
    id: str
    """The same in each attempt, and for each target."""
    event: Topic
    status: RunStatus | None = None
    uid: str = ""
    """That of the run, if it was opened."""
    is_cut: bool = False
    reminder: int = 0
    replaced_at: float | None = None
    """When a reminder takes its place."""
    skips: Skips | None = None


class Addressee(Value):
    number: int
    """Its place in the agent file, from 1, by which messages name it. Slack has 0."""
    key: str
    """What it is known by, wherever it stands. A URL is a secret, so this is a short hash."""


class DeliverInput(Value):
    notice: Notice
    target: int
    key: str = ""
    """As in `Addressee`. Format 2 has only the number."""


class Receipt(Value):
    """What became of a notice at one target. After `replaced`, the agent's present targets are looked up again."""

    outcome: Literal["delivered", "dropped", "replaced", "given_up"]
    cause: str = ""

    _from_older = model_validator(mode="before")(older.receipt_fields)


def notice_id(*parts: object) -> str:
    return f"msg_{digest(*parts)}"


def topic_of(status: RunStatus) -> Topic | None:
    return None if status.status == "running" or (status.wait and not status.wait.sends_notice) else status.status


def notice_of(status: RunStatus, uid: str, *occasion: object) -> Notice:
    """Receivers expect a small body, so long parts of the status are cut or left out."""
    assert status.status != "running"
    short = status.model_copy(update={"pending": status.pending[-_CALLS:]}, deep=True)
    for name in ("detail", "answer", "question", "cause"):
        if text := getattr(short, name):
            setattr(short, name, head_bytes(text, _TEXT_BYTES))
    for call in short.pending:
        call.arguments = call.arguments if _is_small(call.arguments) else {}
        call.reasons = call.reasons if _is_small(call.reasons) else []
        call.origins = dict(list(call.origins.items())[:_ORIGINS])
    short.not_done, short.files = short.not_done[:_LISTED], short.files[-_LISTED:]
    short.output = short.output if _is_small(short.output) else None
    short.plan = short.plan if _is_small([stage.model_dump() for stage in short.plan]) else []
    return Notice(id=notice_id(uid, *occasion), event=status.status, status=short, uid=uid, is_cut=short != status)


def _is_small(value: object) -> bool:
    return len(json.dumps(value)) <= _VALUE_BYTES
