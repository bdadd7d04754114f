"""Each thing that a run can wait for: its facts, its traits and its words.

The rules, deadlines, notices and front ends go by the traits, so a new kind of wait needs no code in them.
"""

import json
from datetime import datetime
from typing import ClassVar, Literal

from pydantic import BaseModel

from .budget import Limit
from .people import Sender, may_not_approve
from .text import command_line, first_of, sentence, utc
from .values import Json

Reason = Literal[
    "takeover",
    "approval",
    "question",
    "stall",
    "budget",
    "unknown_effect",
    "provider",
    "worker",
    "event",
    "cap",
    "limit",
]
Cap = Literal["day", "batch"]
MORE = {"steps": "--steps 30", "tokens": "--tokens 100000", "usd": "--usd 1", "time": "--time 30m"}
STOPS_THE_RUN = "the run stops"


class Origin(BaseModel):
    """Where a value that is in doubt came from. If it cannot be traced, only `value` is set."""

    value: str = ""
    call: str = ""
    """The call whose result first held it. Empty for an attachment, a memory or a batch's cell."""
    tool: str = ""
    place: str = ""
    """The same in words, for any kind of text."""
    excerpt: str = ""
    """The words around it. A stranger may have written them."""


class Pending(BaseModel):
    """A call that waits for a person."""

    call: str
    tool: str
    arguments: Json
    waiting_for: Reason = "approval"
    reasons: list[str] = []
    """Why it needs approval, if a guard has said."""
    origins: dict[str, Origin] = {}
    """By argument. A second value of the argument `to` is under `to (2)`."""
    diff: str | None = None
    """What an edit that waits for approval would do to its file."""
    wait_id: str = ""
    """Names this wait of the call. If it has to wait again, that has another name."""
    approvers: list[str] = []
    """The roles that may approve it, or have it tried again. With none, anyone may."""
    barred: list[str] = []
    """Those who may not, whatever their roles, since they had a hand in asking for it."""

    def why_not_by(self, sender: Sender) -> str:
        """Empty if they may approve it."""
        return may_not_approve(sender, self.approvers, self.barred)


class Takeover(BaseModel):
    """Who holds a run, and why."""

    who: str = ""
    reason: str = ""
    wait_id: str = ""


class Waiting(BaseModel, from_attributes=True):
    """One kind of wait. Its fields are read from those of the same name in a `RunStatus`."""

    reason: ClassVar[Reason]
    title: ClassVar[str]
    answered_by: ClassVar[tuple[str, ...]] = ("resume",)
    """The commands that end it, apart from those that end the run."""
    signals: ClassVar[str]
    """What the Temporal UI says to send."""
    call_state: ClassVar[str] = ""
    """The state of the calls that it lists as `pending`, if it is about calls."""
    timer: ClassVar[str] = ""
    """Names the timer that ends it at `until`, if it can end by itself."""
    is_for_a_person: ClassVar[bool] = True
    is_fault: ClassVar[bool] = False
    """Whether it was no part of the plan."""
    sends_notice: ClassVar[bool] = True
    at_deadline: ClassVar[str] = STOPS_THE_RUN
    """What happens if a person is wanted and none answers in time."""
    button: ClassVar[str] = "Resume"
    """That of the console's form for `resume`. With none, it has no such form."""
    note_label: ClassVar[str] = "A note for the agent"
    """That of the form's text, if it takes one."""

    id: str
    wait_id: str
    needs_person: bool
    cause: str | None

    def detail(self) -> str:
        """What it needs and the command that gives it, for terminals and notices."""
        return f"{self._cause} To go on: {self._resume}"

    def explanation(self) -> str:
        """The same for the console, whose readers may never have seen a terminal."""
        return self._cause

    @property
    def is_answered(self) -> bool:
        """Whether a person has answered, and no worker has heard of that yet."""
        return not (self.needs_person or self.timer)

    @property
    def _cause(self) -> str:
        return sentence(self.cause or "")

    @property
    def _resume(self) -> str:
        return command_line("resume", self.id)


class TakenOver(Waiting):
    reason = "takeover"
    title = "Taken over"
    signals = "`resume` (a text is a note to the model), `finish` with the answer, or `stop`"
    button = "Hand back"

    takeover: Takeover | None

    def detail(self, caveat: str = "") -> str:
        return f"{self._holder}{caveat} To hand it back: {self._resume}"

    def explanation(self) -> str:
        return f"{self._holder} The agent starts nothing until the run is handed back."

    @property
    def _holder(self) -> str:
        held = self.takeover or Takeover()
        return sentence(f"{held.who or 'A person'} has taken over" + (held.reason and f": {held.reason}"))


class Approval(Waiting):
    reason = call_state = "approval"
    title = "Needs approval"
    answered_by = ("approve", "deny")
    signals = "`approve` or `deny`, with the call's id as a text if several are pending"
    at_deadline = "it is denied"

    pending: list[Pending]

    def detail(self) -> str:
        calls, approve = [c for c in self.pending if c.waiting_for == self.reason], command_line("approve", self.id)
        return "\n".join(
            f"{needs_approval(call)}: {approve} {call.call}{_seen(call)}{excerpts(call)}" for call in calls
        )

    def explanation(self) -> str:
        return "The agent may not go ahead until a person agrees."


class Question(Waiting):
    reason = call_state = "question"
    title = "Has a question"
    answered_by = ("resume", "send")
    signals = "`resume` with the answer as a text"
    at_deadline = "the agent goes on without an answer"

    question: str | None

    def detail(self) -> str:
        return f'The agent asks: {self.question}\nTo answer: {self._resume} "your answer"{_seen(self)}'

    def explanation(self) -> str:
        return "The agent has asked a question."


class UnknownEffect(Waiting):
    reason, call_state = "unknown_effect", "unknown"
    title = "Outcome unknown"
    answered_by = ("resolve",)
    signals = '`resolve` with `{"happened": "the result"}`, `"retry"` or `"skip"`'
    is_fault = True

    pending: list[Pending]

    def detail(self) -> str:
        call = next(call for call in self.pending if call.waiting_for == self.reason)
        resolve = command_line("resolve", self.id, f'{call.call} --happened "result"{_seen(call)}')
        return f"It is not known whether {call.tool} took effect. Check, then: {resolve} (or --retry, or --skip)"

    def explanation(self) -> str:
        return "The agent was interrupted in the middle of an action, and cannot tell whether it went through."


class OutOfBudget(Waiting):
    reason = "budget"
    title = "Needs more budget"
    signals = '`resume` with more budget, such as `{"steps": 30}`, or `stop`'
    is_fault = True

    limit: Limit | None

    def detail(self) -> str:
        return f"{self._cause} To go on: {self._resume} {MORE[self.limit or 'steps']}{_seen(self)}"


class Stalled(Waiting):
    reason = "stall"
    title = "Stuck"
    answered_by = ("resume", "send", "steer")
    signals = "`resume` with advice as a text, or `stop`"
    is_fault = True
    note_label = "Advice for the agent"

    def detail(self) -> str:
        return f'{self._cause} To go on: {self._resume} "your advice"'

    def explanation(self) -> str:
        return f"The agent has stopped making progress. Some advice may get it going. {self._cause}"


class ModelDown(Waiting):
    reason = "provider"
    title = "Model unavailable"
    signals = "`resume` to try at once, or `stop`"
    timer = "until the next try (provider)"
    is_fault = True
    button, note_label = "Try again now", ""

    def detail(self) -> str:
        next_move = "Mend that, then" if self.needs_person else "The run keeps trying. To try now"
        return f"{self._cause}\n{next_move}: {self._resume}"

    def explanation(self) -> str:
        next_move = "That must be mended before it can go on." if self.needs_person else "It keeps trying."
        return f"The model does not answer. {self._cause} {next_move}"


class Unhosted(Waiting):
    """Only a client sees this one: the run's `perdure run` is gone."""

    reason = "worker"
    title = "Interrupted"
    signals = button = ""

    def detail(self) -> str:
        return f"The process that ran it is gone. To go on: {self._resume}"

    def explanation(self) -> str:
        return "The program that ran this was closed. Whoever started the run can resume it on that computer."


class OutsideEvent(Waiting):
    reason = "event"
    title = "Awaits an event"
    answered_by = ()
    signals = "`stop`, if the event will never come"
    timer = "the event's timeout"
    is_for_a_person = sends_notice = False

    event_key: str | None
    until: datetime | None

    def detail(self) -> str:
        until = f", until {utc(self.until)}" if self.until else ""
        return f"A call waits for an event{until}. To deliver it: {command_line('event', self.event_key or '')}"

    def explanation(self) -> str:
        return "It waits for word from another system, and then goes on by itself."


class Capped(Waiting):
    reason = "cap"
    title = "At its spending cap"
    signals = "`resume` to try at once, or `stop`"
    timer = "until the next day (cap)"
    is_for_a_person = False

    cap: Cap | None
    until: datetime | None

    def detail(self) -> str:
        return f"{self._cause} It goes on by itself at {utc(self.until)}. If the cap has been raised: {self._resume}"

    def explanation(self) -> str:
        whose = "Its batch has spent its total" if self.cap == "batch" else "Its agent has spent today's allowance"
        return f"{whose}, so it waits."


class Limited(Waiting):
    reason = call_state = "limit"
    title = "At a tool's limit"
    answered_by = ("resume", "deny")
    signals = "`resume` to try at once, `deny` to go on without the call, or `stop`"
    timer = "until the period turns (limit)"
    is_fault = True
    button, note_label = "Try again now", ""

    until: datetime | None

    def detail(self) -> str:
        return f"{self.explanation()} To drop it: {command_line('deny', self.id)}{_seen(self)}"

    def explanation(self) -> str:
        when = f"at {utc(self.until)}, or as soon as there is room" if self.until else "once the limit is raised"
        return f"{self._cause} A worker makes it {when}."


WAITS: dict[Reason, type[Waiting]] = {kind.reason: kind for kind in Waiting.__subclasses__()}
CALL_REASONS = {kind.call_state: reason for reason, kind in WAITS.items() if kind.call_state}
"""By a call's state, what it then waits for."""


def needs_approval(call: Pending) -> str:
    reasons = [*call.reasons, *[f"not by {' or '.join(first_of(call.barred, 5))}"] * bool(call.barred)]
    return f"{call.tool} needs approval" + (f" ({'; '.join(reasons)})" if reasons else "")


def excerpts(call: Pending) -> str:
    """Each on a new line and in quotes, so that a stranger's words cannot pass for Perdure's."""
    quoted = dict.fromkeys((each.place, each.excerpt) for each in call.origins.values() if each.place)
    return "".join(f"\n  In {place}: {json.dumps(excerpt, ensure_ascii=False)}" for place, excerpt in quoted)


def _seen(shown: Waiting | Pending) -> str:
    """A printed command may be given much later, or by two of its readers."""
    return shown.wait_id and f" --seen {shown.wait_id}"
