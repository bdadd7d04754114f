"""A rehearsal's record as one list: its calls and its children's, in the order in which they would be made again."""

import heapq
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from operator import attrgetter
from typing import Any, Literal

from perdure.protocol.activities import top_queue
from perdure.protocol.placeholders import noted_key
from perdure.protocol.state import DELEGATE_TOOL
from perdure.protocol.text import clean, map_text
from perdure.protocol.transcript import WOULD_ASK, Action, Entry, Happening, Pin, Prompt, Reply, Result, Said, ToolCall
from perdure.protocol.values import Json
from perdure.snapshots.carrying import changes_of
from perdure.snapshots.trees import Change, Trees
from perdure.store import Store
from perdure.store.claims import call_key
from perdure.store.objects import Transcripts
from perdure.store.runs import RunRow
from perdure.store.snapshots import SnapshotRow
from perdure.tools.repairs import BrokenArguments, check_value

_OF_THE_RUN_ITSELF = ("read_result", "load_skill", "deliver_file")


@dataclass(eq=False)
class Noted:
    kind: Literal["read", "held", "files"]
    """A read that was made, a call that was not, or one that was made in the copy of the workspace."""
    run: RunRow
    call: str
    tool: str
    arguments: Json
    result: Result
    transcripts: Transcripts
    at: float
    reasons: list[str] = field(default_factory=list)
    """Why it would have needed approval."""
    snapshots: list[SnapshotRow] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list)

    @cached_property
    def key(self) -> str:
        if self.result.held:
            return self.result.held.key
        return noted_key(
            self.snapshots[0].key if self.snapshots else call_key(self.run.uid, self.call, self.tool, self.arguments)
        )

    @property
    def is_effect(self) -> bool:
        """Whether there is something to apply."""
        return self.kind == "held" or any(change.is_held for change in self.changes)

    @property
    def is_held_read(self) -> bool:
        return self.result.held is not None and self.result.held.effect == "read"

    @property
    def specialist(self) -> str:
        """What the queue of its agent adds to that of the rehearsal."""
        return self.run.queue.removeprefix(top_queue(self.run.queue))

    @cached_property
    def value(self) -> Any:
        return value_of(self.result, self.transcripts)

    def name_in(self, run_id: str) -> str:
        """What a person who looks at that run or batch calls it."""
        return self.call if self.run.id == run_id else f"{self.run.id}:{self.call}"


@dataclass
class Rehearsed:
    calls: list[Noted]
    given: list[str]
    """What the run was told by people and by its prompt. No read can change that."""


def value_of(result: Result, transcripts: Transcripts) -> Any:
    """A result as data, if it has that form, or else its text."""
    text = transcripts.text(result.data) if result.data else transcripts.whole(result)
    with suppress(ValueError, RecursionError, BrokenArguments):
        check_value(value := json.loads(text))
        if result.is_json or result.data or isinstance(value, dict | list):
            return map_text(value, clean)
    return text


def read_rehearsed(store: Store, row: RunRow) -> Rehearsed:
    reader = _Reader(store, row.family)
    entries = reader.transcripts.entries(row.head)
    given = [entry.text for entry in entries if isinstance(entry, Said | Pin | Prompt)]
    attached = (each for entry in entries if isinstance(entry, Said) for each in entry.attachments)
    given += [reader.transcripts.text(each.ref) for each in attached if not each.is_image]
    return Rehearsed(list(reader.calls_of(row)), given)


class _Reader:
    def __init__(self, store: Store, family: str) -> None:
        self._store, self._trees = store, Trees(store.snapshots.get)
        self.transcripts = store.objects.transcripts(family, preload=True)
        self._family = {row.id.partition("~")[0]: row for row in store.runs.family(family)}
        self._snapshots: dict[tuple[str, str], list[SnapshotRow]] = {}
        for row in store.snapshots.of_family(family):
            self._snapshots.setdefault((row.uid, row.call), []).append(row)

    def calls_of(self, row: RunRow) -> Iterator[Noted]:
        """Children that worked side by side are merged by time, since they may have changed the same file."""
        entries, children = self.transcripts.entries(row.head), list[Iterator[Noted]]()
        makers = list(self._makers(row))
        for asking, call, reasons, result in _settled(entries):
            maker = next(run for run, step, own in makers if _came_after(call, step, own))
            if call.tool == DELEGATE_TOOL and (child := self._family.get(f"{maker.id.partition('~')[0]}.{call.id}")):
                children.append(self.calls_of(child))
            elif noted := self._noted(maker, asking, call, result):
                yield from heapq.merge(*children, key=attrgetter("at"))
                children, noted.reasons = [], reasons
                yield noted
        yield from heapq.merge(*children, key=attrgetter("at"))

    def _makers(self, row: RunRow) -> Iterator[tuple[RunRow, int, int]]:
        """The run and those that it is a fork of, each with how many steps and people's calls it has inherited."""
        while (fork := self._store.runs.input_of(row.uid).fork) and (
            original := self._family.get(fork.of.partition("~")[0])
        ):
            yield row, fork.step, fork.person_calls
            row = original
        yield row, 0, 0

    def _noted(self, run: RunRow, asking: Entry, call: ToolCall, result: Result) -> Noted | None:
        noted = Noted("held", run, call.id, call.tool, call.arguments, result, self.transcripts, asking.at)
        if result.outcome == "rehearsed":
            return noted
        if rows := self._snapshots.get((run.uid, call.id)):
            rows = [row for row in rows if row.key == rows[-1].key]  # A Temporal reset may have left another's.
            noted.kind, noted.at, noted.snapshots = "files", rows[0].at, rows
            noted.changes = [change for row in rows for change in changes_of(self._trees, row)]
            return noted
        noted.kind = "read"
        return noted if call.effect == "read" and result.ok and call.tool not in _OF_THE_RUN_ITSELF else None


def _came_after(call: ToolCall, step: int, person_calls: int) -> bool:
    return int(call.id.lstrip("p").partition(".")[0]) > (person_calls if call.id.startswith("p") else step)


def _settled(entries: list[Entry]) -> Iterator[tuple[Entry, ToolCall, list[str], Result]]:
    """Each call that has a result of its own, after the entry that asked for it and before what it would have asked."""
    asked: dict[str, tuple[Entry, ToolCall]] = {}
    reasons: dict[str, list[str]] = {}
    for entry in entries:
        match entry:
            case Reply(calls=calls):
                asked |= {call.id: (entry, call) for call in calls}
            case Action(call=call):
                asked[call.id] = entry, call
            case Happening() if entry.what == WOULD_ASK:
                reasons[entry.call] = entry.reasons
            case Result(repeat="") if entry.call in asked:
                yield *asked.pop(entry.call), reasons.get(entry.call, []), entry
