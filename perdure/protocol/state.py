"""A run's input, and the small state that the workflow holds and carries across continue-as-new."""

from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, model_validator

from .budget import Amounts, Budget, Limit, Usage
from .commands import ByKind, Release, Stop, TakeOver
from .limits import MAX_ATTACHMENTS, MAX_MESSAGE_BYTES, MAX_PIN_BYTES, MAX_PINS_AT_START, MAX_TASK_BYTES, check_size
from .people import Sender
from .run_labels import Labels
from .signals import Verdict
from .status import Finished, Mode, NotDone
from .text import Seconds, SecondsOrZero, clean
from .transcript import Attachment, DeliveredFile, Effect, Entry, Result, Said, Stage
from .values import Json, Ref, Value, digest
from .waits import Cap, Origin, Reason, Takeover

WORKFLOW = "AgentRun"
DELEGATE_TOOL = "delegate_task"
CODE_TOOL = "execute_code"
UNDO_TOOL = "perdure.undo"
CARRY_TOOL = "perdure.carry"
"""No tool of an agent's can have these names."""
APPLICATION = ".apply"
"""After a rehearsal's id, it names the run that applies it."""
WORKFLOW_TASK_SECONDS = 5
"""Half of Temporal's default. A worker that dies in the middle of a workflow task is replaced after this long."""
Refusal = Literal["", "name", "arguments", "blocked", "role"]


class Fork(Value):
    of: str
    head: Ref
    step: int
    person_calls: int = 0


class RunInput(Budget):
    """A task and its limits. The other fields only tie the run to its row in the store."""

    task: str = ""
    pins: list[str] = Field([], max_length=MAX_PINS_AT_START)
    attachments: list[Attachment] = Field([], max_length=MAX_ATTACHMENTS)
    labels: Labels = {}
    who: str = Field("", max_length=200)
    is_verified: bool = False
    """Whether `who` came with a token. It counts only in an input that came from the store."""
    coauthors: list[str] = []
    """Others who wrote a part of it, as by editing its schedule."""
    wait_timeout: SecondsOrZero | None = None
    rehearse: bool = False
    """Only note the effects, for a person to see and apply."""
    applies: bool = False
    """Whether it carries out its family's rehearsals, and has no model."""
    tz: str | None = None
    """The zone whose date the model is told, if that is not the worker's."""
    schedule: str = ""
    trigger: str = ""
    """Each is the uid of the one that started it."""
    holes: Ref = ""
    """Holds the `Holes` of a task that was made from a template."""
    is_specialist: bool = False
    """Whether it is a child with an agent of its own, and not a copy of its parent."""
    uid: str = ""
    store: str = ""
    parent: str = ""
    fork: Fork | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not self.task.strip() and not self.fork:
            raise ValueError("The task is empty. Say what the agent should do")
        what, max_bytes = ("The message", MAX_MESSAGE_BYTES) if self.fork else ("The task", MAX_TASK_BYTES)
        self.task = check_size(what, clean(self.task), max_bytes)
        self.pins = [check_size("A pin", clean(pin), MAX_PIN_BYTES) for pin in self.pins if pin.strip()]
        return self


class Timing(Value):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True)

    heartbeat: Annotated[Seconds, Field(ge=1)] = 4
    """Silence of its pulse after which a worker counts as dead. Also the lease on a claimed call."""
    retry: Seconds = 1
    """The first pause after a transient fault. It doubles with each attempt."""
    outage: Seconds = 15
    """The first pause when no model answers. It doubles up to 16 times this."""
    reuse: Seconds = 60
    """How long the result of a read may be reused, if its tool has `reuse`."""
    drain: Seconds = 20
    """How long a worker that was told to end lets work finish. Unless this is set, a `once` call gets its timeout."""
    continue_after_events: int = Field(2000, ge=20, le=20_000)
    """The length of history at which the workflow continues as new."""

    @property
    def last_resort(self) -> float:
        """The heartbeat timeout of a request or call. A death shows in the pulse, so this is for work gone astray."""
        return max(self.heartbeat, min(15 * self.heartbeat, 60))


class Rules(Value):
    """The part of the agent's settings that the workflow acts on. Recorded, so that replay does not read a file."""

    agent: str
    on_exhausted: Literal["finish", "wait"] = "finish"
    stall_steps: int = 5
    on_stall: Literal["wait", "finish"] = "wait"
    on_unknown_effect: Literal["wait", "tell_model"] = "wait"
    max_failed_steps: int = 5
    max_children: int = 3
    max_refunds: int = 0
    models: int = 1
    reviews: bool = False
    nudges: bool = False
    notifies: bool = False
    """Only in histories of formats 1 and 2, which started the activity `notify` at each wait."""
    notify_on: list[str] = []
    """The events that some `[[notify]]` target wants to hear of."""
    wait_timeout: float | None = None
    remind_every: float | None = None
    searchable: bool = False
    trusts_signals: bool = False
    """Whether Temporal has access control of its own. The embedded server has none."""
    turn_budget: Amounts = {}
    """The limits that each follow-up starts with, if it does."""
    mode: Mode = "real"
    submitter: Sender = Sender()
    agent_version: str = ""
    timing: Timing = Timing()


class Script(Value):
    """Where a call of `execute_code` has got to."""

    snapshot: Ref
    calls: int
    feed: Result | None = None


class Awaited(Value):
    """The outside event that will be a call's result."""

    key: str
    until: float | None = None


class Call(Value):
    """A call that has no result yet."""

    id: str
    tool: str
    arguments: Json = {}
    whole: Ref = ""
    """Holds the arguments, when those above are only for show: shortened, or with their defaults."""
    effect: Effect = "read"
    state: Literal[
        "unvetted",
        "approval",
        "ready",
        "unknown",
        "question",
        "sleeping",
        "scripting",
        "queued",
        "delegated",
        "awaiting",
        "limit",
    ] = "ready"
    refusal: Refusal = ""
    text: str = ""
    """The refusal's message, the question, the child's task, or the limit that it would pass."""
    asks: list[str] = []
    """Why it needs approval."""
    origins: dict[str, Origin] = {}
    tool_version: str = ""
    """That of the tool when the gate passed the call, if it has an effect or needs approval."""
    edit: Json | None = None
    who: str = ""
    """The person who made the call or edited its arguments."""
    caller: Sender | None = None
    """The person who made it."""
    approvers: list[str] = []
    barred: list[str] = []
    """Both as in `Pending`."""
    approver: Sender | None = None
    """Who lets it run, also by an `approve --always` of an earlier call."""
    twins: list[str] = []
    """The ids of its duplicates in the same reply, which get its result."""
    effect_key: str = ""
    """One that an application gives it, for a tool that has none. It holds across a Temporal reset."""
    reuse_key: str = ""
    quick: bool = False
    """Only in histories of formats 1 and 2, which tried such a read as a local activity first."""
    interruptible: bool = True
    doubted: bool = False
    """Whether its effect may have happened already."""
    generation: int = 0
    answers: int = 0
    """How often a person has answered it. This tells one of its waits from the next."""
    not_before: float = 0
    script: Script | None = None
    event: Awaited | None = None
    share: Amounts = {}
    """The part of the budget that its child run holds."""
    queue: str = ""
    """Where that child runs, if it is a specialist."""
    began_seconds: float = 0
    """The run's active time when that child started."""

    @property
    def by_person(self) -> bool:
        return self.id.startswith("p")

    @property
    def is_its_own_approval(self) -> bool:
        return self.by_person and not self.approvers

    @property
    def is_undo(self) -> bool:
        return self.tool == UNDO_TOOL and self.effect == "idempotent"

    @property
    def restores_files(self) -> bool:
        """Whether it is one of Perdure's own calls that write what snapshots hold."""
        return self.tool in (UNDO_TOOL, CARRY_TOOL) and self.effect == "idempotent"

    @property
    def script_id(self) -> str:
        """The call whose script made this one, if any."""
        return self.id.rpartition(".")[0] if self.id.count(".") > 1 else ""

    def is_control(self, tool: str) -> bool:
        return self.effect == "control" and self.tool == tool


def child_uid(parent_uid: str, call: Call) -> str:
    """After a Temporal reset, the same call id may carry another task."""
    return digest(parent_uid, call.id, call.whole or call.arguments)


class Tally(Value):
    """What the open step has done so far."""

    thinking: str = ""
    context_tokens: int = 0
    usd: float | None = None
    actions: list[str] = []
    observations: list[str] = []
    succeeded: bool = False
    progressed: bool = False
    only_unknown_names: bool = False
    only_code: bool = False
    early: list[tuple[Call, Result]] = []
    """Results that came before that of an earlier call of their tool. They are counted and recorded after it."""


class Streaks(Value):
    """Things that have gone wrong in a row. A person's word clears them."""

    idle_steps: int = 0
    failed_steps: int = 0
    unknown_name_steps: int = 0
    reasks: int = 0
    overflows: int = 0
    paid_faults: int = 0
    objections: int = 0
    reflected: bool = False
    tool_failures: dict[str, int] = {}


class Route(Value):
    """Which model to ask, and when."""

    model: int = 0
    since: float = 0
    probing: bool = False
    """Whether to try just once, because this model was down when last asked."""
    outages: int = 0
    down_since: float = 0
    """When the first of those began."""
    answered: bool = False
    not_before: float = 0
    windows: dict[int, int] = {}
    """Context windows learnt from overflow errors, by model."""


class Read(Value):
    at: float
    result: Result


class Hold(Value):
    """A wait that is about no call. It lasts until a `resume`, or its `until`."""

    reason: Reason
    cause: str = ""
    may_pass: bool = False
    """Whether the fault is transient, so that the run may go on without a person."""
    cap: Cap | None = None
    until: float | None = None


class Ending(Value):
    status: Finished
    cause: str = ""
    answer: str | None = None
    output: Any = None
    verified: bool | None = None
    needs_summary: bool = False
    cap: Cap | None = None
    not_done: list[NotDone] = []
    timed_out: bool = False
    """Whether a wait passed its deadline. A `resume` that does not answer it returns to it."""
    signal: str | None = None
    """The id of the `stop` or `finish` that is ending this workflow. A `resume` that knows nothing of it is refused."""


class RunState(Value):
    id: str
    uid: str
    task: str
    rules: Rules
    budget: Amounts
    head: Ref
    labels: dict[str, str] = {}
    started_at: float = 0
    occasion: str = ""
    """Names the wait or the ending that was last saved."""
    since: float = 0
    """When that began."""
    reminded_at: float = 0
    uses_events: bool = False
    unsaved: list[Entry] = []
    order: int = 0
    """The fencing token. It rises with each write to the store, so that a late attempt cannot undo a newer one."""
    now: float = 0
    step: int = 0
    spent: Usage = Usage()
    refunds: int = 0
    short_of: Limit | None = None
    """A limit that is not yet reached, but cannot pay for another step."""
    needs: float = 0
    """How much of `short_of` the next step needs."""
    compaction: Literal["due", "done", ""] = ""
    route: Route = Route()
    calls: list[Call] = []
    tally: Tally | None = None
    answer: str | None = None
    """The model's final answer, before it counts."""
    answer_is_unfinished: bool = False
    streaks: Streaks = Streaks()
    seen: list[str] = []
    """The latest progress keys, by which the stall gate tells what is new."""
    reads: dict[str, Read] = {}
    plan: list[Stage] = []
    files: list[DeliveredFile] = []
    allowed: list[str] = []
    allowed_by: dict[str, Sender] = {}
    """Who allowed each of those."""
    taken_over: bool = False
    takeover: Takeover | None = None
    """The latest one."""
    answers: int = 0
    """How many waits and endings a signal has ended. This tells each from the next of its kind."""
    person_acted: bool = False
    person_calls: int = 0
    hold: Hold | None = None
    heard: list[str] = []
    """The ids of the latest signals that the loop has taken in, so that a repeat counts once."""
    heard_before: str = ""
    """Short hashes of earlier ids, end to end."""
    verdicts: list[Verdict] = []
    """Those that the store does not have yet."""
    lost_before: float = 0
    """Set until the next save: a command that was sent before this time went to a workflow that ended unawares."""
    for_children: list[Annotated[Stop | TakeOver | Release, ByKind]] = []
    ending: Ending | None = None
    specialist: str = ""
    """What an application adds to its queue just now, to reach the agent whose calls it makes."""

    def record(self, entry: Entry) -> None:
        """Add the entry, stamped with where the run stands."""
        if isinstance(entry, Said) and entry.source == "person" and self.ending and self.ending.status == "completed":
            entry = entry.model_copy(update={"follow_up": True})
        self.unsaved.append(entry.model_copy(update={"step": self.step, "at": round(self.now, 2)}))

    def calls_in(self, *states: str) -> list[Call]:
        return [call for call in self.calls if call.state in states]
