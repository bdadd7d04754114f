"""Where a run stands: the JSON of `status`, of the query of that name, and of the workflow's result."""

import json
from datetime import UTC, datetime
from typing import Any, Literal, TypeVar

from pydantic import BaseModel

from .budget import Amounts, Limit, Usage
from .transcript import Stage
from .values import Json

Finished = Literal["completed", "stopped", "budget_exhausted", "blocked", "failed"]
Status = Literal["running", "waiting"] | Finished
Reason = Literal[
    "takeover", "approval", "question", "stall", "budget", "unknown_effect", "provider", "worker", "event", "cap"
]
Delay = Literal["sleep", "rate_limit", "retry", "busy_worker", "no_worker", "store_outage", "no_temporal", "broken"]
Cap = Literal["day", "batch"]
FAULTS: tuple[Reason, ...] = ("stall", "budget", "unknown_effect", "provider")
"""The waits that were no part of the plan."""
Model = TypeVar("Model", bound=BaseModel)

AGENT_ATTRIBUTE = "PerdureAgent"
STATUS_ATTRIBUTE = "PerdureStatus"
REASON_ATTRIBUTE = "PerdureWaitingFor"
SEARCH_ATTRIBUTES = (AGENT_ATTRIBUTE, STATUS_ATTRIBUTE, REASON_ATTRIBUTE)

_EXIT_CODES = {"completed": 0, "failed": 1, "stopped": 4, "budget_exhausted": 5, "blocked": 6}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(round(seconds, 3), UTC)


class Pending(BaseModel):
    """A call that waits for a person."""

    call: str
    tool: str
    arguments: Json
    waiting_for: Reason = "approval"
    reasons: list[str] = []
    """Why it needs approval, if a guard has said."""
    diff: str | None = None
    """What an edit that waits for approval would do to its file."""
    wait_id: str = ""
    """Names this wait of the call. If it has to wait again, that has another name."""


class Takeover(BaseModel):
    """Who holds a run, and why."""

    who: str = ""
    reason: str = ""
    wait_id: str = ""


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

    @property
    def finished(self) -> bool:
        """Whether the run has ended, in any way."""
        return self.status not in ("running", "waiting")

    @property
    def went_wrong(self) -> bool:
        """Whether it ended without a verified answer, or waits because of a fault."""
        return self.exit_code != 0 if self.finished else self.waiting_for in FAULTS

    @property
    def exit_code(self) -> int:
        """What `perdure run` and `perdure wait` exit with."""
        return 7 if self.status == "completed" and self.verified is False else _EXIT_CODES.get(self.status, 3)
