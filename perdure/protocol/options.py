"""The keywords that several of the client's methods take. The commands' flags and HTTP bodies are made from them."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, NamedTuple, TypedDict


class Flag(NamedTuple):
    name: str
    help: str
    metavar: str | None = None
    kind: type = str


WHO_HELP = "A name to claim, for the record. Default: the owner of `PERDURE_TOKEN`, or else your login."
_LABEL = Flag("--label", "A label of the run. Repeats.", "KEY=VALUE", list[str])


class Limits(TypedDict, total=False):
    steps: Annotated[int | None, Flag("--steps", "Budget in steps.", kind=int)]
    tokens: Annotated[int | None, Flag("--tokens", "Budget in tokens.", kind=int)]
    usd: Annotated[float | None, Flag("--usd", "Budget in dollars.", kind=float)]
    time: Annotated[float | str | None, Flag("--time", "Budget in active time, such as 90s, 15m or 2h.")]


class RunOptions(Limits, total=False):
    """What any start of a run takes. `None` means that one is not given.

    `attach` names files on this machine, which are copied to the store. The others are fields of `RunInput`.
    """

    pins: Annotated[Sequence[str] | None, Flag("--pin", "A constraint for every request. Repeats.", "TEXT", list[str])]
    attach: Annotated[
        Sequence[str | Path] | None,
        Flag("--attach", "An image or a document to go with it. Repeats.", "FILE", list[Path]),
    ]
    labels: Annotated[Mapping[str, str] | None, _LABEL]
    who: Annotated[str | None, Flag("--who", WHO_HELP, "NAME")]
    wait_timeout: Annotated[
        float | str | None,
        Flag("--wait-timeout", "How long to wait for a person, such as 4h. 0 asks nobody.", "DURATION"),
    ]
    rehearse: Annotated[
        bool | None, Flag("--rehearse/--no-rehearse", "Only note the effects, to see them before `apply`.", kind=bool)
    ]


class Selection(TypedDict, total=False):
    """The filters of a command whose `agent` means something else."""

    status: Annotated[str | None, Flag("--status", "Only runs with this status, such as failed.")]
    labels: Annotated[Mapping[str, str] | None, _LABEL]
    since: Annotated[
        float | str | datetime | None, Flag("--since", "Only what started this recently, such as 12h.", "DURATION")
    ]
    """The earliest start: a time, or how long ago, in seconds or as a text."""
    until: float | str | datetime | None
    """A run must have started before this."""
    went_wrong: bool
    """Only runs that ended without a verified answer or with something not done, or that wait because of a fault."""
    waiting: Annotated[bool, Flag("--waiting", "Only runs that wait.", kind=bool)]
    search: str | None
    """A part of the id or the task, in any case."""


class Filters(Selection, total=False):
    agent: Annotated[str | None, Flag("--agent", "Only this agent's runs. Its file will do.", "NAME")]


def check_keywords(given: Mapping[str, object], known: type) -> None:
    if unknown := given.keys() - known.__annotations__:
        raise TypeError(f"There is no keyword {min(unknown)}. There are: {', '.join(known.__annotations__)}")
