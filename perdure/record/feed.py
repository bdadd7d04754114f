"""A run's events, read from the store. The transcript, the side notes and the milestones each only grow, so a cursor is
how far each has been read.
"""

import re
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from itertools import islice, takewhile
from typing import Self

from perdure.errors import PerdureError
from perdure.protocol.status import RunStatus, moment
from perdure.protocol.text import preview
from perdure.protocol.transcript import Action, Entry, Plan, Reply, Result, with_times
from perdure.protocol.values import Json
from perdure.store import Store
from perdure.store.milestones import read_milestones
from perdure.store.objects import Transcripts
from perdure.store.runs import RunRow

from .events import (
    CallEvent,
    CommandEvent,
    EndEvent,
    NoteEvent,
    ReplyEvent,
    ResultEvent,
    RunEvent,
    TextEvent,
    WaitEvent,
)
from .steps import notes_of
from .story import changed_arguments, with_verified_halts


@dataclass
class FeedCursor:
    entries: int = 0
    within: int = 0
    """How many events of the next entry have been read."""
    side_notes: int = 0
    milestones: int = 0
    ended: int = 0
    """1 if the last event was an ending."""

    @classmethod
    def parse(cls, text: str | None) -> Self:
        if text and not re.fullmatch(r"(\d{1,9}-){4}[01]", text):
            raise PerdureError(f'"{preview(text, 40)}" is not the cursor of an event.')
        return cls(*map(int, text.split("-"))) if text else cls()

    def __str__(self) -> str:
        return "-".join(map(str, astuple(self)))


class Feed:
    def __init__(self, store: Store, after: str | None) -> None:
        self._store, self.cursor = store, FeedCursor.parse(after)
        self._live = ""

    def skip_to_now(self, row: RunRow) -> None:
        entries = self._store.objects.transcripts(row.family).length(row.head)
        milestones = read_milestones(self._store.database, row.uid, 0)
        side_notes = self._store.runs.side_notes(row.uid)
        self.cursor = FeedCursor(entries, 0, len(side_notes), len(milestones), int(row.status.finished))

    def read(self, row: RunRow) -> list[RunEvent]:
        """All that is new, as far as this row has got."""
        found = [event.model_copy(update={"cursor": str(self.cursor)}) for event in self._advance(row)]
        if row.live and row.live != self._live:
            delta = row.live.removeprefix(self._live)
            found.append(TextEvent(cursor=str(self.cursor), step=row.step, text=row.live, delta=delta))
        self._live = row.live
        return found

    def end(self, status: RunStatus) -> list[RunEvent]:
        """An ending that no worker saved, as of a run that was terminated."""
        if self.cursor.ended:
            return []
        self.cursor = replace(self.cursor, ended=1)
        return [EndEvent(cursor=str(self.cursor), step=status.usage.steps, at=status.ended_at, status=status)]

    def _advance(self, row: RunRow) -> Iterator[RunEvent]:
        """The cursor is moved past each event before that is given."""
        transcripts, at = self._store.objects.transcripts(row.family), self.cursor
        side_notes = self._store.runs.side_notes(row.uid, at.side_notes)
        milestones = read_milestones(self._store.database, row.uid, at.milestones)
        entries, edited = self._new_entries(row, transcripts)
        for entry in [*entries, None]:
            while side_notes and (not entry or entry.at >= side_notes[0].at):
                at.side_notes, note = at.side_notes + 1, side_notes.pop(0)
                yield NoteEvent(step=note.step, at=moment(note.at), what=note.what, text=note.text)
            while milestones and milestones[0].entries <= at.entries:
                status = milestones.pop(0).status
                at.milestones, at.ended = at.milestones + 1, int(status.finished)
                kind = EndEvent if status.finished else WaitEvent
                yield kind(step=status.usage.steps, at=status.ended_at or status.waiting_since, status=status)
            if entry:
                for event in list(_events_of(entry, transcripts, edited))[at.within :]:
                    at.within, at.ended, event.step, event.at = at.within + 1, 0, entry.step, moment(entry.at)
                    yield event
                at.entries, at.within = at.entries + 1, 0

    def _new_entries(self, row: RunRow, transcripts: Transcripts) -> tuple[list[Entry], dict[str, Json]]:
        """With the arguments that people gave to calls, perhaps earlier in the same step."""
        if not (new := transcripts.entries(row.head, self.cursor.entries)):
            return [], {}
        earlier = islice(transcripts.entries_back(row.head), len(new), None)
        entries = [*list(takewhile(lambda entry: entry.step == new[0].step, earlier))[::-1], *new]
        entries = with_verified_halts(self._store, row.uid, entries)
        return with_times(entries, row.created_at)[-len(new) :], changed_arguments(self._store, row.uid, entries)


def _events_of(entry: Entry, transcripts: Transcripts, edited: dict[str, Json]) -> Iterator[RunEvent]:
    match entry:
        case Reply(use="step"):
            yield ReplyEvent(text=entry.text, reasoning=entry.reasoning, calls=len(entry.calls))
            yield from (CallEvent(call=call) for call in entry.calls)
        case Action():
            yield CallEvent(call=entry.call, who=entry.who)
        case Result():
            text, arguments = transcripts.readable(entry), edited.get(entry.call)
            yield ResultEvent(call=entry.call, ok=entry.ok, text=text, outcome=entry.outcome, arguments=arguments)
    for note in notes_of(entry):
        if note.who or note.kind in ("task", "message", "attached"):
            yield CommandEvent(what=note.kind, text=note.text, who=note.who, verified=note.is_verified)
        else:
            yield NoteEvent(what=note.kind, text=note.text, plan=entry.stages if isinstance(entry, Plan) else [])
