"""Reading a run's record as a case."""

import json
import re
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Any, Literal

from perdure.protocol import prompts
from perdure.protocol.state import UNDO_TOOL
from perdure.protocol.transcript import (
    Attachment,
    Entry,
    Happening,
    Pin,
    Prompt,
    Result,
    Said,
    ToolCall,
    calls_of,
    edited_arguments,
)
from perdure.protocol.values import Json
from perdure.record.rehearsals import application_of, read_list
from perdure.store import Store
from perdure.store.runs import RunRow
from perdure.tools.origins.texts import REREADING_TOOL
from perdure.toolsets.skills import SKILL_TOOL
from perdure.toolsets.terminal.guard.judging import judge
from perdure.toolsets.terminal.tool import TERMINAL

from .cases import FORMAT, Case, File, Memories, Message, Recorded, compact_json

_QUESTION_TOOL = "ask_user"
_LATER_NOTES = (prompts.EDITED, prompts.REUSED, prompts.TRY_ANOTHER_WAY, prompts.STALL_WARNING)
"""These depend on how the run went, so a replay adds its own."""
_LATER_NOTE = re.compile(
    "|".join(
        re.sub(
            r"\\{\w+\\}", lambda _: r"\S+", re.escape(note).replace(r"\{arguments\}", ".*").replace(r"\{who\}", ".+")
        )
        for note in _LATER_NOTES
    )
)


def kind_of(tool: str, arguments: Json, effect: str) -> Literal["read", "effect", "question"] | None:
    """`None` for a call that only works on the run itself or the agent's skills, and so is made afresh."""
    if effect == "control" or tool in (REREADING_TOOL, SKILL_TOOL):
        return "question" if tool == _QUESTION_TOOL else None
    command = arguments.get("command") if tool == TERMINAL else None
    only_reads = isinstance(command, str) and judge(command, Path("/workspace")).only_reads
    return "read" if effect == "read" or only_reads else "effect"


def case_of(store: Store, row: RunRow) -> Case:
    """A fork's case has the whole way that led to it."""
    reader, status = _Reader(store, row), row.status
    entries = reader.transcripts.entries(row.head)
    task = next(entry for entry in entries if isinstance(entry, Said) and entry.source == "task")
    day = next((entry.day for entry in entries if isinstance(entry, Prompt)), "")
    calls = reader.calls(row, entries)
    return Case(
        format=FORMAT,
        id=row.id,
        agent=status.agent,
        rehearsal=status.rehearsal,
        date=date.fromisoformat(day) if day else date.fromtimestamp(row.created_at),
        labels=status.labels,
        task=task.text,
        pins=[entry.text for entry in entries if isinstance(entry, Pin) and _is_first_pin(entry)],
        attachments=reader.files(task.attachments),
        memories={name: each for name, each in reader.memories.items() if each.preferences or each.recalled},
        messages=reader.messages(entries),
        calls=calls,
        ended="unverified" if status.verified is False else status.status,
        answer=status.answer or "",
    )


def _left_out(store: Store, row: RunRow) -> set[tuple[str, str]]:
    """The calls that a person did not apply, each after its run's uid if that is a child. A fork inherits calls."""
    if row.mode != "rehearsal" or not application_of(store, row):
        return set()
    skipped = (each for each in read_list(store, row).effects if each.state == "skipped")
    return {(each.uid if store.runs.get(each.uid).parent else "", each.call) for each in skipped}


def _is_first_pin(pin: Pin) -> bool:
    return pin.source == "person" and not (pin.who or pin.step)


class _Reader:
    def __init__(self, store: Store, row: RunRow) -> None:
        self._store, self.transcripts = store, store.objects.transcripts(row.family, preload=True)
        self._lead, self._left_out = row.status.agent, _left_out(store, row)
        self.memories: dict[str, Memories] = {}

    def files(self, attachments: list[Attachment]) -> list[File]:
        return [
            File(content=self.transcripts.text(each.ref), **each.model_dump(exclude={"ref"})) for each in attachments
        ]

    def calls(self, row: RunRow, entries: list[Entry]) -> list[Recorded]:
        """A child's calls stand where it began, since in a replay children work in turn."""
        prompt = next((entry.text for entry in entries if isinstance(entry, Prompt)), "")
        self.memories.setdefault(row.status.agent, _memories_in(prompt))
        results, edits = {each.call: each for each in entries if isinstance(each, Result)}, edited_arguments(entries)
        denied = {each.call for each in entries if isinstance(each, Happening) and each.what == "deny"}
        answers = {each.text for each in entries if isinstance(each, Said) and each.question}
        found: list[Recorded] = []
        for entry in entries:
            if child := self._child(row, entry):
                found += self.calls(child, self.transcripts.entries(child.head))
            for call in calls_of(entry):
                result = results.get(call.id) or Result(outcome="unknown", text=prompts.UNANSWERED)
                if recorded := self._recorded(call, result):
                    recorded.specialist = "" if row.status.agent == self._lead else row.status.agent
                    recorded.edited = edits.get(call.id) if edits.get(call.id) != call.arguments else None
                    recorded.denied = call.id in denied or (row.uid if row.parent else "", call.id) in self._left_out
                    recorded.by_person = recorded.kind == "question" and recorded.text in answers
                    found.append(recorded)
        return found

    def _child(self, row: RunRow, entry: Entry) -> RunRow | None:
        child = self._store.runs.find(entry.text) if isinstance(entry, Happening) and entry.what == "child" else None
        return child if child and child.family == row.family else None

    def _recorded(self, call: ToolCall, result: Result) -> Recorded | None:
        """The gate refuses calls and merges twins in a replay too."""
        if call.refusal or result.repeat == "twin" or call.id.startswith("p"):
            return None
        if not (kind := kind_of(call.tool, call.arguments, call.effect)):
            return None
        text = self.transcripts.whole(result)
        value = _value_of(text) if result.is_json else text
        return Recorded(
            kind="effect" if result.outcome == "rehearsed" else kind,
            tool=call.tool,
            arguments=call.arguments | result.defaults,
            outcome=result.outcome,
            result=value,
            is_json=result.is_json and isinstance(value, str),
            note=_LATER_NOTE.sub("", result.note).strip(),
            data=self.transcripts.text(result.data) if result.data else "",
            untrusted=result.untrusted,
            masked=result.masked,
            images=self.files(result.attachments),
        )

    def messages(self, entries: list[Entry]) -> list[Message]:
        calls, found, step = {call.id: call for entry in entries for call in calls_of(entry)}, list[Message](), 0
        for entry in entries:
            if message := self._message(entry, calls):
                message.after_steps = 0 if message.kind == "follow_up" else max(0, entry.step - step)
                found.append(message)
                step = entry.step
        return found

    def _message(self, entry: Entry, calls: dict[str, ToolCall]) -> Message | None:
        match entry:
            case Said(source="person", question="") if entry.text.strip():
                kind: Literal["follow_up", "steer"] = "follow_up" if entry.follow_up else "steer"
                return Message(kind=kind, text=entry.text, attachments=self.files(entry.attachments))
            case Said() if entry.day:
                return Message(kind="date", text=entry.day)
            case Said(lasting="fork" | "firing"):
                return Message(kind="note", text=entry.text, attachments=self.files(entry.attachments))
            case Happening(what="finish") if entry.text.strip():
                return Message(kind="finish", text=entry.text)
            case Pin(source="person") if not _is_first_pin(entry):
                return Message(kind="pin", text=entry.text)
            case Result() if entry.call.startswith("p") and (call := calls.get(entry.call)):
                tool, arguments = "undo" if call.tool == UNDO_TOOL else call.tool, compact_json(call.arguments)
                result = self.transcripts.readable(entry)
                text = prompts.PERSON_CALLED.format(who="A person", tool=tool, arguments=arguments, result=result)
                return Message(kind="note", text=text)
        return None


def _value_of(text: str) -> Any:
    """JSON is kept as a value, which reads better, if that gives the same text again."""
    with suppress(ValueError, RecursionError):
        if not isinstance(value := json.loads(text), str) and compact_json(value) == text:
            return value
    return text


def _memories_in(prompt: str) -> Memories:
    """They stand between the prompt's lasting parts and its last line, which has the date."""
    rest, lists = prompt.rpartition("\n\n")[0], []
    for template in (prompts.RECALLED, prompts.PROFILE):
        before, heading, listed = rest.rpartition("\n\n" + template.format(memories=""))
        lists.append(re.split(r"\n(?=- \d{4}-)", listed) if heading else [])
        rest = before if heading else rest
    return Memories(recalled=lists[0], preferences=lists[1])
