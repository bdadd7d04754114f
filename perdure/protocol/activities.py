"""What each activity takes and returns."""

from typing import Any, Literal

from pydantic import AliasChoices, Field

from .budget import Amounts, Limit, Usage
from .commands import StoredHalt
from .notices import Topic
from .state import Awaited, Call, Hold, RunInput, RunState, Script
from .status import NotDone, RunStatus
from .transcript import Entry, Result
from .values import Ref, Value

CONTROL = {
    "open_run",
    "save",
    "mark_halt",
    "mark_interrupted",
    "end_call",
    "vet_call",
    "collect_child",
    "notify",
    "vouch",
}
"""The activities that have a queue and slots of their own, so that work cannot crowd them out."""
OF_A_CALL = {"pick_call", "vet_call", "run_call", "end_call"}
"""The activities that need the tools of the agent whose call it is."""
BAD_INPUT = "BadInput"
"""The error type of a run that cannot start."""


def specialist_queue(queue: str, agent: str) -> str:
    return f"{queue}/agents/{agent}"


def top_queue(queue: str) -> str:
    """The queue of the agent whose worker serves this one."""
    return queue.partition("/agents/")[0]


def control_queue(queue: str) -> str:
    return f"{queue}/control"


class Cursor(Value):
    """How far a run has got. An activity first appends `new` to `head`, and any attempt gets the same node."""

    uid: str
    order: int
    """The fencing token. A job with a lower one than the store's is late, and starts nothing."""
    head: Ref
    new: list[Entry] = []
    step: int = 0
    spent: Usage = Usage()


class Job(Value):
    at: Cursor
    left: Amounts = {}


class ActivityResult(Value):
    head: Ref = ""
    usage: Usage = Usage()
    seconds: float = 0
    halt: StoredHalt | None = None
    """A stop or takeover found in the store. The work was not started."""
    hold: Hold | None = Field(None, validation_alias=AliasChoices("hold", "capped"))
    """What the run must wait for before this work can start. Format 2 called it `capped`."""


class Saved(ActivityResult):
    notify_on: list[Topic] | None = None
    """What the agent's present targets hear of, if that is not what the run's rules say."""
    not_done: list[NotDone] = []


class OpenInput(Value):
    input: RunInput
    execution: str
    order: int
    parent_id: str | None = None
    """The id of the workflow that started this one, by Temporal's word. `None` if that was not asked."""
    is_retry: bool = False
    """Whether a caller's retry policy started this workflow."""
    is_cron: bool = False


class AskInput(Job):
    model: int = 0
    window_tokens: int | None = None
    probing: bool = False
    answered: bool = True
    compacted: bool = False
    reasks: int = 0
    paid_faults: int = 0


class AskResult(ActivityResult):
    verdict: Literal[
        "calls", "answer", "again", "compact", "overflow", "later", "unavailable", "unaffordable", "failed", "nothing"
    ] = "calls"
    text: str = ""
    """A preview of the thinking, the answer, or the cause of the trouble."""
    calls: list[Call] = []
    is_unfinished: bool = False
    """Whether the answer is one to nudge. Any other needs no activity unless the agent has a review."""
    context_tokens: int = 0
    window_tokens: int | None = None
    delay_seconds: float = 0
    limit: Limit | None = None
    needs: float = 0
    """How much of that limit the step needs."""
    denied: bool = False
    """Whether the server refused the key or the request, which time will not mend."""


class PickInput(Job):
    specialist: str = ""


class Picked(ActivityResult):
    verdict: Literal["calls", "again", "done", "refused", "failed", "nothing"] = "nothing"
    calls: list[Call] = []
    text: str = ""
    specialist: str = ""
    """The one to make these calls, or to pick again."""


class CompactInput(Job):
    model: int = 0
    window_tokens: int | None = None
    overflowed: bool = False


class SummariseInput(Job):
    model: int = 0
    cause: str
    ask_model: bool = False


class SummaryResult(ActivityResult):
    text: str = ""


class ReviewInput(Job):
    answer: str
    objections: int = 0
    reflected: bool = False


class ReviewResult(ActivityResult):
    verdict: Literal["accept", "reflect", "object", "invalid", "nothing"] = "nothing"
    text: str = ""
    output: Any = None
    verified: bool | None = None


class CallInput(Job):
    call: Call


class CallOutcome(ActivityResult):
    verdict: Literal[
        "result",
        "vetted",
        "approval",
        "unknown",
        "later",
        "question",
        "sleep",
        "delegate",
        "script",
        "event",
        "limit",
        "nothing",
    ] = "result"
    result: Result | None = None
    text: str = ""
    """A preview of the result, or what the verdict is about."""
    news: str = ""
    """The progress key: a hash of what the call brought. It is progress if `RunState.seen` lacks it."""
    asks: list[str] = []
    """Why the call needs approval, as found just before it would have started."""
    paused: bool = False
    child_seconds: float = 0
    delay_seconds: float = 0
    queue: str = ""
    """That of the specialist to delegate to."""
    call: Call | None = None
    script: Script | None = None
    event: Awaited | None = None
    had_no_effect: bool = False
    """Whether the call failed, and certainly did nothing."""
    may_have_crashed: bool = False
    """Whether its error may be a refusal or a crash after the effect. Only the very same call is then held back."""
    entry: Entry | None = None

    @property
    def is_in_doubt(self) -> bool:
        """Whether the call failed, and may have had its effect."""
        return self.may_have_crashed or (self.result is not None and self.result.outcome == "unknown")


class SaveInput(Job):
    state: RunState
    status: RunStatus
    is_news: bool = False
    """Whether a wait or an ending has just begun, or is just over."""


class VouchInput(Value):
    uid: str
    signal_id: str
    seal: str
    has_roles: bool = False
    """Then it needs its seal on any server."""


class MarkInput(Value):
    uid: str
    signal: StoredHalt
    lift: bool = False


class HeartbeatDetails(Value):
    """Travels in Temporal's heartbeat details, so it survives the worker."""

    skipped: int = 0
    """Attempts that do not count, because a worker passed them on without trying."""
    accounted: int = 0
    """Attempts whose cost is in `paid`."""
    paid: Usage = Usage()
    seconds: float = 0
    outage: str = ""
    """Why the worker cannot use the store just now."""
