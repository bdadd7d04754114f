"""A run's record, or some steps of it."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

from perdure.errors import PerdureError
from perdure.models.messages import RequestSettings, ToolSpec
from perdure.protocol.commands import Stop, TakeOver
from perdure.protocol.effects import EffectRecord
from perdure.protocol.status import RunStatus
from perdure.protocol.text import count
from perdure.protocol.transcript import (
    Action,
    Entry,
    Happening,
    Reply,
    Result,
    Said,
    calls_of,
    edited_arguments,
    with_times,
)
from perdure.protocol.values import Json, Ref
from perdure.store import Store
from perdure.store.objects import Transcripts
from perdure.store.runs import RunRow

from .changes import Diff, list_changes
from .steps import CallRecord, Step, arrange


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
    task: str = ""
    """In full."""
    live: str = ""
    """Text that is still arriving."""
    tools: list[ToolSpec] = field(default_factory=list)
    """Those that the model was last offered."""
    is_whole: bool = True
    """A page of the console reads only some steps, and then no `changes`."""
    last_step: int = 0
    """The number of the run's latest step."""
    read_effects: Callable[[], list[EffectRecord]] = list
    """Gives its own rows of the ledger."""

    def exchanges(self, number: int) -> list[Json]:
        """Each request of a step, as it was sent, with its reply. An application sends none, and has `None` there."""
        from perdure.context.view import Context
        from perdure.models.wire import request_body

        found = []
        for node in self.transcripts.nodes_back(self.head):
            if isinstance(reply := node.entries[0], Reply) and reply.step == number:
                body = None
                if reply.shape:
                    settings = RequestSettings.model_validate_json(self.transcripts.text(reply.shape))
                    body = request_body(settings, Context.load(self.transcripts, node.parent).messages(reply.prompt))
                shown = {"use", "model", "text", "reasoning", "calls", "repairs", "usage"}
                found.append({"request": body, "reply": reply.model_dump(include=shown)})
        if not found:
            raise PerdureError(f"There is no step {number}. The run has {count(self.steps[-1].number, 'step')}.")
        return found[::-1]

    def export(self) -> Iterator[Json]:
        """Every entry, with results and attachments in full and the arguments that ran. Then each effect."""
        records = {record.request.id: record for step in self.steps for record in step.calls}
        for entry in [*self.entries, *self.side_notes]:
            line: Json = {"kind": entry.kind} | entry.model_dump(
                exclude={"kept", "shape", "ref", "whole", "keep_chars"}
            )
            for each in line.get("attachments", ()):
                each["data"] = self.transcripts.text(each["ref"])
            for call in [line["call"]] if isinstance(entry, Action) else line.get("calls", ()):
                call |= _as_run(records[call["id"]])
            yield line | self._in_full(entry) if isinstance(entry, Result) else line
        for effect in self.read_effects():
            yield {"kind": "effect"} | effect.model_dump(exclude={"cursor"}) | {"at": effect.at.timestamp()}

    def _in_full(self, result: Result) -> Json:
        return {"text": self.transcripts.whole(result), "ok": result.ok, "ran": result.ran}


def _as_run(record: CallRecord) -> Json:
    return {"arguments": record.request.arguments} | ({} if record.asked is None else {"asked": record.asked})


def changed_arguments(store: Store, uid: str, entries: list[Entry]) -> dict[str, Json]:
    """By call, those that ran in the place of what was asked for. The gate may mend what a person writes."""
    asked = {call.id: call.arguments for entry in entries for call in calls_of(entry)}
    approved = {entry.call for entry in entries if isinstance(entry, Happening) and entry.what == "approve"}
    own = {entry.call.id for entry in entries if isinstance(entry, Action) and entry.who}
    ran = edited_arguments(entries) | store.ledger.arguments_of(uid, approved | own)
    return {call: arguments for call, arguments in ran.items() if arguments != asked.get(call, arguments)}


def read_story(
    store: Store, row: RunRow, status: RunStatus, steps: int | None = None, until: int | None = None
) -> Story:
    """All steps, or so many up to the step `until` or the latest. Those cost the same however long the run is."""
    last = row.step if until is None else min(until, row.step)
    first = last - steps + 1 if steps and last > steps else 0
    transcripts = store.objects.transcripts(row.family, preload=steps is None or last < row.step)

    def is_shown(entry: Entry) -> bool:
        return first <= entry.step and (entry.step <= last or last == row.step)  # A reply is saved before its step is.

    def is_late_enough(entry: Entry) -> bool:
        return not (isinstance(entry, Reply) and entry.use == "step" and entry.step < first)

    entries = list(filter(is_shown, takewhile(is_late_enough, transcripts.entries_back(row.head))))[::-1]
    entries, changed = with_times(entries, row.created_at), changed_arguments(store, row.uid, entries)
    entries = with_verified_halts(store, row.uid, entries)
    side_notes = list(filter(is_shown, read_side_notes(store, row)))
    arranged = [step for step in arrange([*side_notes, *entries], transcripts, changed) if step.number >= first]
    children = [child.status for child in store.runs.children(row.uid)]
    story = Story(status, arranged, entries, side_notes, children, transcripts, row.head)
    story.task, story.last_step, story.live = store.runs.input_of(row.uid).task or status.task, row.step, row.live
    story.is_whole = not first and last == row.step
    story.changes = list_changes(store, row) if story.is_whole else Diff()
    story.read_effects = partial(store.ledger.of_run, row.uid)
    if shape := next((step.reply.shape for step in reversed(arranged) if step.reply), None):
        story.tools = RequestSettings.model_validate_json(transcripts.text(shape)).tools
    return story


def with_verified_halts(store: Store, uid: str, entries: list[Entry]) -> list[Entry]:
    """A stop or a takeover counts before the store has vouched for its sender, so only its command says who it was."""

    def is_verified(halt: Happening) -> bool:
        sent = (each for each in store.commands.of_run(uid) if each.verdict != "refused")
        return {each.is_verified for each in sent if (each.kind, each.who) == (halt.what, halt.who)} == {True}

    return [
        entry.model_copy(update={"roles": []})
        if isinstance(entry, Happening) and entry.what in (Stop.kind, TakeOver.kind) and is_verified(entry)
        else entry
        for entry in entries
    ]


def read_image(store: Store, row: RunRow, ref: str) -> tuple[str, bytes] | None:
    """The media type and the bytes, if the run's record has such an image."""
    transcripts = store.objects.transcripts(row.family)
    for entry in transcripts.entries_back(row.head):
        for each in entry.attachments if isinstance(entry, Said | Result) else ():
            if each.ref == ref and each.is_image:
                return each.media_type, base64.b64decode(transcripts.text(ref))
    return None


def read_side_notes(store: Store, row: RunRow) -> list[Happening]:
    """What the record holds beside the transcript."""
    side_notes = store.runs.side_notes(row.uid)
    # A command that was applied is in the transcript.
    for sent in (each for each in store.commands.of_run(row.uid) if each.verdict != "applied"):
        remark = sent.reason or sent.text
        text = ": ".join(filter(None, [f"{sent.kind} {sent.call}".strip(), remark]))
        what = "waiting message" if sent.text and sent.kind in ("send", "steer") else f"{sent.verdict} command"
        step = row.step if sent.verdict == "queued" else sent.step
        side_notes.append(note := Happening(step=step, at=sent.at, what=what, text=text, who=sent.who, remark=remark))
        note.roles = [] if sent.is_verified else None
    return side_notes
