"""A run's record, arranged by step."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field

from perdure.errors import PerdureError
from perdure.protocol.budget import Usage
from perdure.protocol.captions import call_label
from perdure.protocol.state import UNDO_TOOL
from perdure.protocol.status import RunStatus
from perdure.protocol.text import count
from perdure.protocol.transcript import (
    Action,
    Compaction,
    Entry,
    Happening,
    Pin,
    Plan,
    Reply,
    Result,
    Said,
    ToolCall,
    edited_arguments,
)
from perdure.protocol.values import Json, Ref
from perdure.snapshots.restore import Undone
from perdure.store import Store
from perdure.store.objects import Transcripts
from perdure.store.runs import RunRow

from .changes import Diff, list_changes
from .undoing import describe_undone, undone_in


@dataclass
class Note:
    """Something that happened beside the calls."""

    kind: str
    text: str
    who: str = ""
    event: Happening | None = None
    """Its facts, if it tells of an event."""

    def __str__(self) -> str:
        return ": ".join(filter(None, [f"{self.kind} by {self.who}" if self.who else self.kind, self.text]))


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

    @property
    def label(self) -> str:
        """Such as `edit_file config.yaml`."""
        return call_label(self.request.tool, self.request.arguments)

    @property
    def failed(self) -> bool:
        """Whether it has ended with an error."""
        return self.result is not None and not self.result.ok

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
            for c in self.calls
        ]
        return {
            "step": self.number,
            "text": self.reply.text if self.reply else None,
            "calls": calls,
            "notes": [{"kind": note.kind, "text": note.text, "who": note.who} for note in self.notes],
            "context_size": self.context_tokens,
            "usage": self.usage.model_dump(exclude={"steps", "seconds"}),
        }


def notes_of(entry: Entry) -> list[Note]:
    match entry:
        case Said(source="person" | "task"):
            files = [Note("attached", each.name, entry.who) for each in entry.attachments]
            return [Note("task" if entry.source == "task" else "message", entry.text, entry.who), *files]
        case Pin():
            return [Note("pinned", entry.text, entry.who)]
        case Plan():
            stages = ", ".join(f"{stage.title} ({stage.status})" for stage in entry.stages)
            return [Note("plan", f"{stages}. Reason: {entry.reason}")]
        case Happening():
            edit = "" if entry.arguments is None else f", with {json.dumps(entry.arguments, ensure_ascii=False)}"
            return [Note(entry.what, entry.text + edit, entry.who, entry)]
        case Compaction():
            problem = f", without a summary: {entry.problem}" if entry.problem else ""
            return [Note("compaction", f"{entry.before_tokens:,} to {entry.after_tokens:,} tokens{problem}")]
        case Reply(use="closing"):
            return [Note("summary", entry.text)]
        case Reply():
            cut = [Note("repair", "the reply was cut off, so the rest was asked for")] * (entry.use == "partial")
            return cut + [Note("repair", repair) for repair in entry.repairs]
    return []


@dataclass
class Story:
    """All that has happened in a run, from `Run.story`."""

    status: RunStatus
    steps: list[Step]
    entries: list[Entry]
    side_notes: list[Happening]
    children: list[RunStatus]
    transcripts: Transcripts
    head: Ref
    changes: Diff = field(default_factory=Diff)
    """The files that the run changed. `Run.diff` also gives the text."""

    def exchanges(self, number: int) -> list[Json]:
        """Each request of a step, as it was sent, with its reply."""
        from perdure.context.view import Context
        from perdure.models.messages import RequestSettings
        from perdure.models.wire import request_body

        found = []
        for node in self.transcripts.nodes_back(self.head):
            if isinstance(reply := node.entries[0], Reply) and reply.step == number:
                settings = RequestSettings.model_validate_json(self.transcripts.text(reply.shape))
                body = request_body(settings, Context.load(self.transcripts, node.parent).messages(reply.prompt))
                shown = {"use", "model", "text", "reasoning", "calls", "repairs", "usage"}
                found.append({"request": body, "reply": reply.model_dump(include=shown)})
        if not found:
            raise PerdureError(f"There is no step {number}. The run has {count(self.steps[-1].number, 'step')}.")
        return found[::-1]

    def export(self) -> Iterator[Json]:
        """Every entry, with results and attachments in full."""
        for entry in [*self.entries, *self.side_notes]:
            line: Json = {"kind": entry.kind} | entry.model_dump(
                exclude={"kept", "shape", "ref", "whole", "keep_chars"}
            )
            for each in line.get("attachments", ()):
                each["data"] = self.transcripts.text(each["ref"])
            yield line | self._in_full(entry) if isinstance(entry, Result) else line

    def _in_full(self, result: Result) -> Json:
        return {"text": self.transcripts.whole(result), "ok": result.ok, "ran": result.ran}


def read_story(store: Store, row: RunRow, status: RunStatus) -> Story:
    transcripts = store.objects.transcripts(row.family, preload=True)
    entries, side_notes = transcripts.entries(row.head), read_side_notes(store, row)
    children = [child.status for child in store.runs.children(row.uid)]
    steps = arrange([*side_notes, *entries], transcripts)
    return Story(status, steps, entries, side_notes, children, transcripts, row.head, list_changes(store, row))


def read_side_notes(store: Store, row: RunRow) -> list[Happening]:
    """What the record holds beside the transcript."""
    side_notes = store.runs.side_notes(row.uid)
    # A command that was applied is in the transcript.
    for sent in (each for each in store.commands.of_run(row.uid) if each.verdict != "applied"):
        remark = sent.reason or sent.text
        text = ": ".join(filter(None, [f"{sent.kind} {sent.call}".strip(), remark]))
        what = "waiting message" if sent.text and sent.kind in ("send", "steer") else f"{sent.verdict} command"
        step = row.step if sent.verdict == "queued" else sent.step
        side_notes.append(Happening(step=step, at=sent.at, what=what, text=text, who=sent.who, remark=remark))
    return side_notes


def arrange(entries: list[Entry], transcripts: Transcripts) -> list[Step]:
    steps: dict[int, Step] = {0: Step(0)}
    calls: dict[str, CallRecord] = {}
    for entry in entries:
        step = steps.setdefault(entry.step, Step(entry.step))
        step.notes += (notes := notes_of(entry))
        step.happenings += notes
        if isinstance(entry, Reply | Happening | Compaction):
            step.usage += entry.usage
        if isinstance(entry, Reply) and entry.use == "step":
            step.reply = entry
            step.calls += [calls.setdefault(request.id, CallRecord(request)) for request in entry.calls]
        elif isinstance(entry, Action):
            step.calls.append(calls.setdefault(entry.call.id, CallRecord(entry.call, entry.who or "script")))
        elif isinstance(entry, Result) and (call := calls.get(entry.call)):
            call.result, call.text = entry, transcripts.readable(entry)
            if call.request.tool == UNDO_TOOL and (undone := undone_in(transcripts.whole(entry))):
                call.undone, call.text = undone, describe_undone(undone)
            step.happenings.append(call)
    for call_id, arguments in edited_arguments(entries).items():
        if call := calls.get(call_id):
            call.asked, call.request = call.request.arguments, call.request.model_copy(update={"arguments": arguments})
    return [steps[number] for number in sorted(steps)]
