"""All that a request may say. No field names a file on the server, a parent, a uid or a queue."""

import re
import uuid
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, BaseModel, ConfigDict, Field, WithJsonSchema

from perdure.protocol.activities import control_queue, top_queue
from perdure.protocol.budget import Count, Dollars
from perdure.protocol.limits import MAX_ID_CHARS, MAX_LABELS, MAX_PINS_AT_START
from perdure.protocol.run_labels import Labels
from perdure.protocol.status import Pending
from perdure.protocol.text import Seconds, SecondsOrZero
from perdure.protocol.values import Json
from perdure.store.filters import HOSTED_PREFIX
from perdure.tools.repairs import BrokenArguments, check_value

_TEMPORALS_OWN = ("/_sys/", "temporal-sys")
_DURATION = WithJsonSchema({"type": ["number", "string"], "examples": [90, "15m"]})


def _public_agent(name: str) -> str:
    """An agent's name is its task queue, and some queues serve only one run or one parent."""
    if not name.isprintable() or name != name.strip():
        raise ValueError("must be printable, with no space at either end")
    is_private = re.match(f"{HOSTED_PREFIX}[0-9a-f]{{16}}", name) or name.endswith(control_queue(""))
    if is_private or top_queue(name) != name or name.startswith(_TEMPORALS_OWN):
        raise ValueError("that is a private queue. Give the name of an agent that `perdure worker` serves")
    return name


def _plain_json(value: Any) -> Any:
    if isinstance(value, bytes):  # As FastAPI gives a body of any other type.
        raise ValueError("must be JSON")
    try:
        check_value(value)
    except BrokenArguments as error:
        raise ValueError(f"its values {error}") from None
    return value


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


Duration = Annotated[Seconds, _DURATION]
Arguments = Annotated[Json, AfterValidator(_plain_json)]
Payload = Annotated[Any, AfterValidator(_plain_json)]
Text = Annotated[str, Field(validation_alias=AliasChoices("text", "reason", "note", "message", "answer"))]
CallId = Annotated[str, Field(max_length=64, description="Such as 3.1. Not needed if only one call is pending.")]
_ID = "A letter or digit, then also . _ - : @ + =. Given again, it starts nothing new."
RunId = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARS, description=_ID)]
Step = Annotated[int, Field(ge=0, le=10**9)]
_ARGUMENTS = AliasChoices("arguments", "args")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    who: str | None = Field(None, exclude=True)
    """Ignored. The record names the token's owner."""

    def fields(self) -> dict[str, Any]:
        """As keywords for `Client`."""
        return {name: value for name, value in self if name != "who"}


class _Limits(Body):
    steps: Count | None = None
    tokens: Count | None = None
    usd: Dollars | None = None
    time: Duration | None = None


class _Task(_Limits):
    task: str = Field(min_length=1)
    agent: Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_public_agent)]
    """The agent's name. The run waits until a worker serves it."""
    labels: Labels = Field({}, max_length=MAX_LABELS)
    """A name is a letter, then letters, digits, _ . or -. A value is a short, printable text."""
    pins: list[str] = Field([], max_length=MAX_PINS_AT_START)
    wait_timeout: Annotated[SecondsOrZero, _DURATION] | None = None


class NewRun(_Task):
    model_config = _example(task="Refund order A-17", agent="refunds", id="ticket-42", labels={"customer": "c-7"})

    id: RunId | None = None


class NewSchedule(_Task):
    """It needs either `cron` or `every`."""

    model_config = _example(name="morning", task="Count the stock", agent="shop", cron="0 6 * * *", tz="Europe/Berlin")

    name: str = Field(min_length=1, max_length=64)
    """A letter or digit, then also . _ -"""
    cron: str | None = None
    tz: str | None = None
    """The time zone of `cron`. By default it is UTC."""
    every: Duration | None = None


class _Command(Body):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16], min_length=1, max_length=64)
    """A command that is sent again with the same id counts once, and gets the same verdict."""


class Trigger(_Command):
    """Fires a schedule."""


class Message(_Command):
    text: Text = Field(min_length=1)


class Reason(_Command):
    text: Text = ""


class Steer(Message):
    now: bool = False
    pin: bool = False


class _Answer(_Command):
    seen: Pending | Annotated[str, Field(max_length=64)] | None = None
    """The `wait_id`, or the entry of `pending`, that the person was shown. If that wait is over, this is refused."""


class Resume(Reason, _Answer, _Limits):
    """The amounts add to the limits that the run has."""


class Approve(_Answer):
    call: CallId | None = None
    arguments: Arguments | None = Field(None, validation_alias=_ARGUMENTS)
    """Run it with these instead."""
    always: bool = False
    """Also allow calls like it for the rest of the run."""


class Deny(Reason, _Answer):
    call: CallId | None = None


class Resolve(_Answer):
    """It needs exactly one of `happened`, which is the call's result, `retry` and `skip`."""

    model_config = _example(happened="Refunded 450 cents.")
    call: CallId | None = None
    happened: str | None = None
    retry: bool = False
    skip: bool = False


class Call(_Command):
    tool: str = Field(min_length=1, max_length=200)
    arguments: Arguments = Field({}, validation_alias=_ARGUMENTS)


class Undo(_Command):
    """It needs either `to` or `only`."""

    model_config = _example(to=0)
    to: Step | None = None
    only: Step | Annotated[str, Field(max_length=10)] | None = None
    """The one step to take back, or the one call of a person's, such as the undo p1."""


class Fork(Body):
    at: Step
    text: Text = ""
    id: RunId | None = None
    restore: bool = False
