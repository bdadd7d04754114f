"""A row of the ledger, and what a run's entries say of one call."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from .activities import CallOutcome
from .people import Sender
from .transcript import WOULD_ASK, Action, Entry, Happening, Reply, Result, ToolCall, calls_of, edited_arguments
from .values import Json

EffectOutcome = Literal["happened", "failed", "unknown", "denied", "duplicate", "rehearsed"]
HELD_BACK = ("denied", "duplicate", "rehearsed")
"""The outcomes of calls that never start, and so have no claim to speak for them."""
_OUTCOMES: dict[str, EffectOutcome] = {
    "done": "happened",
    "empty": "happened",
    "failed": "failed",
    "not_run": "failed",
    "denied": "denied",
    "duplicate": "duplicate",
    "rehearsed": "rehearsed",
}
_NO_REASON_GIVEN = "the tool's settings ask for approval"
"""For every call, or by a rule that gives no text."""


class EffectRecord(BaseModel):
    """One call with an effect, from `Client.effects`."""

    run: str
    call: str
    tool: str
    arguments: Json
    """As they ran, after any change by a person."""
    outcome: EffectOutcome
    """A call that is still under way is `unknown`."""
    at: datetime
    """When it started, or was held back."""
    submitter: str | None = None
    """Who submitted the run or, for a person's own call, that person."""
    submitter_verified: bool = False
    """Whether that name came with a token."""
    approver: str | None = None
    """Who approved it, or denied it."""
    approver_verified: bool = False
    reason: str | None = None
    """The reason that they gave. If they gave none, why it needed approval or would have."""
    agent_version: str | None = None
    """A hash of the agent's settings, prompt and tools' schemas."""
    agent: str
    rehearsal: bool = False
    """Whether its run is one."""
    cursor: str
    """Give it as `before` for the rows that follow this one."""


@dataclass
class Deed:
    """A call, and who stands behind it."""

    call: ToolCall
    caller: Sender = field(default_factory=Sender)
    """The person who made it, if one did."""
    approver: Sender = field(default_factory=Sender)
    words: str = ""
    """The reason that a person gave."""
    reason: str = ""
    """Why it needed approval."""
    agent_version: str = ""
    is_denied: bool = False
    """Whether it was denied, and not merely left unanswered. Whoever did that is the `approver`."""


def outcome_of_result(result: Result) -> EffectOutcome:
    return _OUTCOMES.get(result.outcome, "unknown")


def outcome_of_claim(outcome: CallOutcome) -> EffectOutcome:
    return outcome_of_result(outcome.result) if outcome.result and not outcome.is_in_doubt else "unknown"


def as_reason(asks: Iterable[str]) -> str:
    return "; ".join(dict.fromkeys(ask or _NO_REASON_GIVEN for ask in asks))


def deed_of(call_id: str, entries_back: Iterable[Entry]) -> Deed | None:
    """It reads no further back than the reply that opened the call's step."""
    deed, notes = None, list[Happening]()
    for entry in entries_back:
        if isinstance(entry, Happening) and entry.call == call_id:
            notes.insert(0, entry)
        elif not deed and (call := next((each for each in calls_of(entry) if each.id == call_id), None)):
            deed = Deed(call, entry if isinstance(entry, Action) else Sender())
        if deed and isinstance(entry, Reply) and entry.use == "step":
            deed.agent_version = entry.agent_version
            break
    if deed:
        _add_answers(deed, notes)
    return deed


def _add_answers(deed: Deed, notes: list[Happening]) -> None:
    arguments = edited_arguments([*notes]).get(deed.call.id, deed.call.arguments)
    deed.call = deed.call.model_copy(update={"arguments": arguments})
    for note in notes:
        if note.what in ("approve", "deny", WOULD_ASK):
            deed.approver, deed.is_denied = note, note.what == "deny"
            deed.words, deed.reason = note.remark if deed.is_denied else note.why, as_reason(note.reasons)
        elif note.what == "not approved":
            deed.approver, deed.words = Sender(), ""
