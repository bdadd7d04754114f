"""Where a run stands: the JSON of `status`, of the query of that name, and of the workflow's result."""

import json
from collections import Counter
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from .budget import Amounts, Limit, Usage
from .delays import DELAYS, Delay
from .people import Sender
from .text import command_line, first_of, utc
from .transcript import DeliveredFile, Stage
from .waits import WAITS, Cap, Pending, Reason, Takeover, Waiting

Finished = Literal["completed", "stopped", "budget_exhausted", "blocked", "failed"]
Status = Literal["running", "waiting"] | Finished
Mode = Literal["real", "rehearsal", "application"]
"""An application is the run that carries out a rehearsal's effects."""
Model = TypeVar("Model", bound=BaseModel)

AGENT_ATTRIBUTE = "PerdureAgent"
STATUS_ATTRIBUTE = "PerdureStatus"
REASON_ATTRIBUTE = "PerdureWaitingFor"
SEARCH_ATTRIBUTES = (AGENT_ATTRIBUTE, STATUS_ATTRIBUTE, REASON_ATTRIBUTE)

_EXIT_CODES = {"completed": 0, "failed": 1, "stopped": 4, "budget_exhausted": 5, "blocked": 6}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)


class NotDone(BaseModel):
    """A call with an effect that did not succeed, and that no later call made up for."""

    run: str
    call: str
    tool: str
    outcome: Literal["denied", "refused", "not_run", "failed", "unknown"]
    """`refused` is by a guard or a check, and `not_run` for any other reason."""


class RunStatus(BaseModel):
    """Where a run stands. `detail` says why, and which command moves it on."""

    id: str
    agent: str
    status: Status = "running"
    waiting_for: Reason | None = None
    wait_id: str = ""
    """Names the wait or the ending. An answer that gives it as `seen` counts for no other."""
    pending: list[Pending] = []
    detail: str = ""
    answer: str | None = None
    output: Any = None
    verified: bool | None = None
    not_done: list[NotDone] = []
    """Set once it has ended. A run can complete although its payment was denied, whatever its answer says."""
    files: list[DeliveredFile] = []
    """What it has delivered so far, with what its children have."""
    usage: Usage = Usage()
    needs_person: bool = False
    """False while a waiting run may go on by itself, as in an outage of a model that has answered before."""
    task: str = ""
    """The start of the task."""
    budget: Amounts = {}
    plan: list[Stage] = []
    children: list[str] = []
    """The child runs that are still open."""
    waiting_child: str | None = None
    """Set when it is this child run that needs a person."""
    takeover: Takeover | None = None
    question: str | None = None
    """What the model asks."""
    event_key: str | None = None
    """The outside event that a call waits for."""
    cause: str | None = None
    """What led to the wait, the delay or the ending."""
    limit: Limit | None = None
    """The part of the budget that is spent."""
    cap: Cap | None = None
    """The cap across runs that is reached: the agent's `usd_per_day`, or the total of its batch."""
    delay: Delay | None = None
    """Why a run that needs no person is not moving."""
    until: datetime | None = None
    """When it goes on by itself, if that is known."""
    parent: str | None = None
    """The id of the run that delegated to this one."""
    rehearsal: bool = False
    """Whether its effects are only noted."""
    applies: str | None = None
    """The id of the rehearsal whose effects it carries out."""
    submitter: str | None = None
    submitter_verified: bool = False
    """Whether that name came with a token."""
    agent_version: str | None = None
    """That of the agent when the run began, or last went on after an ending."""
    labels: dict[str, str] = {}
    started_at: datetime | None = None
    ended_at: datetime | None = None
    waiting_since: datetime | None = None
    deadline: datetime | None = None
    """When the wait ends if nobody has answered."""

    def output_as(self, model: type[Model]) -> Model:
        """The answer of an agent that has an `output_schema`, as this pydantic model. Raises `ValueError`."""
        if self.output is None:
            raise ValueError(f"Run {self.id} has no typed answer: it is {self.status}, or has no output_schema.")
        return model.model_validate_json(json.dumps(self.output))

    def wait_of(self, call: str) -> str:
        """The name of that call's wait or, with no call, of the run's. Empty if there is none."""
        return next((each.wait_id for each in self.pending if each.call == call), "") if call else self.wait_id

    def waits_for_another(self, sender: Sender) -> bool:
        """Whether it waits for approval, and this sender can give none of those."""
        calls = [each for each in self.pending if each.waiting_for == "approval"]
        return self.waiting_for == "approval" and all(each.why_not_by(sender) for each in calls)

    @property
    def wait(self) -> Waiting | None:
        """What it waits for, with that kind's traits and words."""
        return WAITS[self.waiting_for].model_validate(self) if self.waiting_for else None

    @property
    def finished(self) -> bool:
        """Whether the run has ended, in any way."""
        return self.status not in ("running", "waiting")

    @property
    def went_wrong(self) -> bool:
        """Whether it ended without a verified answer or with something not done, or waits because of a fault."""
        return bool(self.exit_code or self.not_done) if self.finished else bool(self.wait and self.wait.is_fault)

    @property
    def caveats(self) -> str:
        """What must be said wherever its status is, such as `, not verified, 1 denied`."""
        return ", not verified" * (self.verified is False) + shortfall(self.not_done) * (self.status == "completed")

    @property
    def exit_code(self) -> int:
        """What `perdure run` and `perdure wait` exit with."""
        return 7 if self.status == "completed" and self.verified is False else _EXIT_CODES.get(self.status, 3)


def shortfall(not_done: list[NotDone]) -> str:
    counts = Counter(each.outcome.replace("_", " ") for each in not_done)
    return "".join(f", {number} {how}" for how, number in counts.items())


def describe_not_done(status: RunStatus) -> str:
    def told(each: NotDone) -> str:
        how = {"not_run": "did not run", "failed": "failed", "unknown": "has no known outcome"}
        call = each.call if each.run == status.id else f"{each.call} of {each.run}"
        return f"{each.tool} ({call}) {how.get(each.outcome, f'was {each.outcome}')}"

    return f"Not all was done: {', '.join(first_of(list(map(told, status.not_done)), 5))}." if status.not_done else ""


def add_not_done(status: RunStatus, not_done: list[NotDone]) -> None:
    """To a status that has ended. Any other ending says by itself that the work is not done."""
    rest, status.not_done = status.detail.removesuffix(describe_not_done(status)), not_done
    if status.status == "completed":
        status.detail = f"{rest.strip()} {describe_not_done(status)}".strip()


def how_to_apply(name: str) -> str:
    return f"This was a rehearsal. To see and apply its effects: {command_line('apply', name)}"


def next_step(status: RunStatus) -> str:
    """What follows a rehearsal that has completed."""
    return how_to_apply(status.id) if status.rehearsal and status.status == "completed" and not status.parent else ""


def describe_wait(status: RunStatus) -> str:
    """The `detail` of an open run."""
    deadline = f"\nThe deadline is {utc(status.deadline)}." if status.deadline else ""
    return (wait.detail() if (wait := status.wait) else describe_delay(status)) + deadline


def describe_delay(status: RunStatus) -> str:
    return DELAYS[status.delay].detail.format(cause=status.cause, until=utc(status.until)) if status.delay else ""


def take_wait_of(status: RunStatus, other: RunStatus) -> None:
    """Have it wait for whatever the other does, if anything."""
    facts = {name for kind in WAITS.values() for name in kind.model_fields} - {"id"}
    for name in (*facts, "waiting_for", "waiting_since", "deadline"):
        setattr(status, name, getattr(other, name))


def end_from_outside(status: RunStatus, how: str, at: datetime | None) -> None:
    """`how` is Temporal's word for a workflow that closed without a last save, such as `timed out`."""
    take_wait_of(status, RunStatus(id=status.id, agent=status.agent, cause=f"In Temporal this run is {how}."))
    status.status = "stopped" if how in ("terminated", "canceled") else "failed"
    status.children, status.delay, status.ended_at = [], None, at
    status.detail = f"{status.cause} To go on from its last step: {command_line('resume', status.id)}"
