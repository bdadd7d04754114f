"""All that a request may say. No field names a file on the server, a parent, a uid or a queue."""

import re
import uuid
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, create_model

from perdure.protocol.activities import control_queue, top_queue
from perdure.protocol.commands import Signal
from perdure.protocol.limits import MAX_ID_CHARS
from perdure.protocol.options import RunOptions
from perdure.protocol.state import RunInput
from perdure.protocol.text import Seconds
from perdure.protocol.values import Json
from perdure.protocol.waits import Pending
from perdure.signing import Scheme
from perdure.store.filters import HOSTED_PREFIX
from perdure.tools.repairs import BrokenArguments, check_value

_TEMPORALS_OWN = ("/_sys/", "temporal-sys")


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


Payload = Annotated[Any, AfterValidator(_plain_json)]
Step = Annotated[int, Field(ge=0, le=10**9)]
_ID = "A letter or digit, then also . _ - : @ + =. Given again, it starts nothing new."
RunId = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARS, description=_ID)]
_AS_SENT: dict[str, Any] = {
    "arguments": Annotated[Json, AfterValidator(_plain_json)] | None,
    "call": Annotated[str, Field(max_length=64)] | None,
    "only": Step | Annotated[str, Field(max_length=10)] | None,
    "seen": Pending | Annotated[str, Field(max_length=64)] | None,
}
"""The fields that a request may give in other forms than a signal has them."""
_HAS_NO_SOURCE = {"use_attribute_docstrings": False}
"""Pydantic would search every module for the source of a model that is made at run time."""


class Body(BaseModel, extra="forbid", strict=True, use_attribute_docstrings=True):
    """A request's body. `dict(body)` gives its keywords for `Client`."""


class WithId(Body):
    id: str = Field(default_factory=lambda: uuid.uuid4().hex[:16], min_length=1, max_length=64)
    """A command that is sent again with the same id counts once, and gets the same verdict."""


def _fields_of(model: type[BaseModel], names: Iterable[str]) -> dict[str, Any]:
    return {
        name: (_AS_SENT[name], Field(None, description=field.description))
        if name in _AS_SENT
        else (field.annotation, field)
        for name, field in model.model_fields.items()
        if name in names
    }


def body_of(command: type[Signal]) -> type[WithId]:
    settings = {"json_schema_extra": command.model_config.get("json_schema_extra"), **_HAS_NO_SOURCE}
    return create_model(
        command.__name__, __base__=WithId, __cls_kwargs__=settings, **_fields_of(command, command.asked_fields())
    )


_Options: Any = create_model(
    "Options",
    __base__=Body,
    __cls_kwargs__=_HAS_NO_SOURCE,
    **_fields_of(RunInput, RunOptions.__optional_keys__ - {"who"}),
)


class _Task(_Options, use_attribute_docstrings=True):
    task: str = Field(min_length=1)
    agent: Annotated[str, Field(min_length=1, max_length=100), AfterValidator(_public_agent)]
    """The agent's name. The run waits until a worker serves it."""


def _example(**fields: Any) -> ConfigDict:
    return ConfigDict(json_schema_extra={"examples": [fields]})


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
    every: Seconds | None = None


class NewTrigger(_Task):
    """Its task is a template."""

    model_config = _example(
        name="fix", task="Fix: {issue.title}", agent="coder", verify="github", secret_env="GITHUB_HOOK"
    )

    name: str = Field(min_length=1, max_length=64)
    """A letter or digit, then also . _ -"""
    verify: Scheme
    secret_env: str = Field(pattern="HOOK")
    """The server's variable that holds the secret. Its name must have `HOOK` in it, so that no other can be probed."""
    when: str | None = Field(None, max_length=2000)
    conversation: str | None = Field(None, max_length=2000)
    trust: list[str] = []


class Retried(Body):
    delivery: str | None = Field(None, min_length=1, max_length=64)
    """Its id. With none, all that have failed."""


class NewFork(Body):
    at: Step
    text: str = ""
    id: RunId | None = None
    restore: bool = False


class Choice(Body):
    skip: list[str] = []
    """The names of effects to leave out, now and from now on."""
    also: list[str] = []
    """Those to apply, although they were left out before."""
    seen: str | None = None
    """That of the list which was shown. If the list has changed, nothing is applied."""
    text: str = ""
    """The reason, for the record."""
