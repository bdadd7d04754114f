"""A run's entries, arranged by step."""

import json
from dataclasses import dataclass, field, replace

from perdure.protocol.budget import Usage
from perdure.protocol.captions import call_label
from perdure.protocol.people import Sender, shown_name
from perdure.protocol.state import UNDO_TOOL
from perdure.protocol.text import count
from perdure.protocol.transcript import (
    Action,
    Attachment,
    Compaction,
    Entry,
    Happening,
    Order,
    Pin,
    Plan,
    Reply,
    Result,
    Said,
    ToolCall,
    edited_arguments,
)
from perdure.protocol.values import Json
from perdure.snapshots.restore import Undone
from perdure.store.objects import Transcripts

from .undoing import describe_undone, undone_in


@dataclass
class Note:
    """Something that happened beside the calls."""

    kind: str
    text: str
    who: str = ""
    event: Happening | None = None
    """Its facts, if it tells of an event."""
    is_verified: bool = False
    """Whether `who` came with a token."""

    @property
    def by(self) -> str:
        """`who`, with a mark if that is only claimed."""
        return shown_name(self.who, self.is_verified)

    def __str__(self) -> str:
        return ": ".join(filter(None, [f"{self.kind} by {self.by}" if self.who else self.kind, self.text]))


@dataclass
class CallRecord:
    """A call and its result. `who` is empty for the model's own calls. `request` has the arguments that ran."""

    request: ToolCall
    who: str = ""
    result: Result | None = None
    text: str = ""
    asked: Json | None = None
    """The model's arguments, if a person changed them."""
    undone: Undone | None = None
    """What it did, if it is an undo."""
    by: str = ""
    """`who`, with a mark if that is only claimed."""

    @property
    def label(self) -> str:
        """Such as `edit_file config.yaml`."""
        return call_label(self.request.tool, self.request.arguments)

    @property
    def failed(self) -> bool:
        """Whether it has ended with an error."""
        return self.result is not None and not self.result.ok

    @property
    def is_rehearsed(self) -> bool:
        """Whether a rehearsal only noted it, so that its result is a stand-in."""
        return self.result is not None and self.result.outcome == "rehearsed"

    @property
    def is_in_doubt(self) -> bool:
        """Whether it may have taken effect, although it did not succeed."""
        return self.result is not None and self.result.outcome == "unknown"

    @property
    def chars(self) -> int:
        """The size of its whole result."""
        return max(self.result.chars, len(self.result.text)) if self.result else 0


@dataclass
class Step:
    """One reply of the model's, and all that followed it. Step 0 holds what came before the first reply."""

    number: int
    reply: Reply | None = None
    calls: list[CallRecord] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    happenings: list[CallRecord | Note] = field(default_factory=list)
    """The notes, and the calls that have ended, in the order of time."""
    attached: list[Attachment] = field(default_factory=list)
    """What people attached."""

    @property
    def timeline(self) -> list[CallRecord | Note]:
        """The notes and calls in the order of time, with open calls last."""
        ended = set(map(id, self.happenings))
        return [*self.happenings, *(call for call in self.calls if id(call) not in ended)]

    @property
    def context_tokens(self) -> int:
        """The size of the request."""
        return self.reply.usage.input_tokens if self.reply else 0

    @property
    def thinking(self) -> str:
        """The reply's reasoning and text."""
        return "\n".join(filter(None, [self.reply.reasoning, self.reply.text])) if self.reply else ""

    def as_json(self) -> Json:
        """The step as `show --json` prints it."""
        calls = [
            {"call": c.request.id, "tool": c.request.tool, "arguments": c.request.arguments, "who": c.who or None}
            | {"ok": c.result.ok if c.result else None, "result": c.text if c.result else None}
            | {"outcome": c.result and c.result.outcome, "at": c.result and c.result.at, "asked": c.asked}
            for c in self.calls
        ]
        return {
            "step": self.number,
            "text": self.reply.text if self.reply else None,
            "calls": calls,
            "notes": [
                {"kind": note.kind, "text": note.text, "who": note.who, "verified": note.is_verified}
                for note in self.notes
            ],
            "context_size": self.context_tokens,
            "usage": self.usage.model_dump(exclude={"steps", "seconds"}),
        }


def notes_of(entry: Entry) -> list[Note]:
    return [replace(note, is_verified=isinstance(entry, Sender) and entry.is_verified) for note in _notes(entry)]


def _notes(entry: Entry) -> list[Note]:
    match entry:
        case Said(source="person" | "task"):
            files = [Note("attached", each.name, entry.who) for each in entry.attachments]
            return [Note("task" if entry.source == "task" else "message", entry.text, entry.who), *files]
        case Said(lasting="firing"):
            return [Note("last firing", entry.text), *(Note("attached", each.name) for each in entry.attachments)]
        case Pin():
            return [Note("pinned", entry.text, entry.who)]
        case Plan():
            stages = ", ".join(f"{stage.title} ({stage.status})" for stage in entry.stages)
            return [Note("plan", f"{stages}. Reason: {entry.reason}")]
        case Happening():
            edit = "" if entry.arguments is None else f", with {json.dumps(entry.arguments, ensure_ascii=False)}"
            return [Note(entry.what, entry.text + edit + (entry.why and f": {entry.why}"), entry.who, entry)]
        case Order():
            skipped = f", leaving out {len(entry.skipped)}" * bool(entry.skipped)
            text = count(len(entry.chosen), "effect") + skipped + (entry.why and f": {entry.why}")
            return [Note("apply", text, entry.who)]
        case Compaction():
            problem = f", without a summary: {entry.problem}" if entry.problem else ""
            return [Note("compaction", f"{entry.before_tokens:,} to {entry.after_tokens:,} tokens{problem}")]
        case Reply(use="closing"):
            return [Note("summary", entry.text)]
        case Reply():
            cut = [Note("repair", "the reply was cut off, so the rest was asked for")] * (entry.use == "partial")
            return cut + [Note("repair", repair) for repair in entry.repairs]
    return []


def arrange(entries: list[Entry], transcripts: Transcripts, changed: dict[str, Json] | None = None) -> list[Step]:
    """`changed` has the arguments that ran in the place of those asked for, if more is known than the entries say."""
    steps: dict[int, Step] = {0: Step(0)}
    calls: dict[str, CallRecord] = {}
    for entry in entries:
        step = steps.setdefault(entry.step, Step(entry.step))
        step.notes += (notes := notes_of(entry))
        step.happenings += notes
        step.attached += entry.attachments if isinstance(entry, Said) else []
        if isinstance(entry, Reply | Happening | Compaction):
            step.usage += entry.usage
        if isinstance(entry, Reply) and entry.use == "step":
            step.reply = entry
            step.calls += [calls.setdefault(request.id, CallRecord(request)) for request in entry.calls]
        elif isinstance(entry, Action):
            by = shown_name(entry.who, entry.is_verified) or "script"
            record = CallRecord(entry.call, entry.who or "script", by=by)
            step.calls.append(calls.setdefault(entry.call.id, record))
        elif isinstance(entry, Result) and (call := calls.get(entry.call)):
            call.result, call.text = entry, transcripts.readable(entry)
            if call.request.tool == UNDO_TOOL and (undone := undone_in(transcripts.whole(entry))):
                call.undone, call.text = undone, describe_undone(undone)
            step.happenings.append(call)
    for call_id, arguments in (edited_arguments(entries) if changed is None else changed).items():
        if call := calls.get(call_id):
            call.asked = None if call.who not in ("", "script") else call.request.arguments
            call.request = call.request.model_copy(update={"arguments": arguments})
    return [steps[number] for number in sorted(steps)]
