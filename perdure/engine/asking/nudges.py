"""Telling an unfinished answer from a finished one, and which call would take the task further."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from itertools import takewhile

from perdure.context import turns
from perdure.protocol import prompts
from perdure.protocol.transcript import Entry, Happening, Pin, Reply, Result, Said, ToolCall
from perdure.store.runs import RunContext
from perdure.tools.tool import Tool

from ..runtime import AgentRuntime

_NOTING_TOOLS = ("update_plan", "pin")
_BOOKKEEPING_TOOLS = (*_NOTING_TOOLS, "sleep")
"""That one of these works mends nothing."""
_TAIL_CHARS = 2000

_Made = tuple[ToolCall, Result]


@dataclass
class Unfinished:
    note: str
    """For the model."""
    cause: str
    """For people."""


def since_a_person(entries: list[Entry]) -> list[Entry]:
    """The record since a person last had a say, newest first. What went wrong before that is theirs to judge."""

    def is_persons(entry: Entry) -> bool:
        if isinstance(entry, Happening):
            return entry.what in ("resume", "deny", "resolve")
        return isinstance(entry, Said | Pin) and entry.source in ("task", "person")

    return list(takewhile(lambda entry: not is_persons(entry), reversed(entries)))


def count(entries: list[Entry]) -> int:
    return sum(map(turns.is_nudge, since_a_person(entries)))


def may_help(entries: list[Entry], most: int) -> bool:
    """A nudge that follows one which brought no call would only be paid for."""
    recent = since_a_person(entries)
    last = next((each for each in recent if turns.is_nudge(each) or (isinstance(each, Reply) and each.calls)), None)
    return count(entries) < most and not (last and turns.is_nudge(last))


def is_repeat(call: ToolCall, entries: list[Entry]) -> bool:
    """Whether it is the call that has just worked. After a sleep it is a new look."""
    latest = _calls_made(since_a_person(entries), ignoring=_NOTING_TOOLS)[:1]
    return any(result.ok and (last.tool, last.arguments) == (call.tool, call.arguments) for last, result in latest)


def look(runtime: AgentRuntime, run: RunContext, answer: str) -> Unfinished | None:
    if not runtime.agent.guard.nudges:
        return None
    return _why_unfinished(run, run.transcripts.entries(run.head), answer, runtime.toolbox.gate(run).tools)


def _why_unfinished(run: RunContext, entries: list[Entry], answer: str, tools: Mapping[str, Tool]) -> Unfinished | None:
    made = _calls_made(since_a_person(entries))
    actions = [(call, result) for call, result in made if call.effect != "read"]
    closed = {
        each[0].tool for each in _calls_made(entries[::-1]) if each[0].effect != "read" and not turns.may_redo(*each)
    }
    task = turns.question_of(turns.said_in_turn(entries), turns.TASK_CHARS)

    def asking_for(candidates: list[str], cause: str) -> Unfinished:
        """A small model does as it is told. So once a call has acted, neither its tool nor the task is named."""
        tool = next((name for name in candidates if name not in closed), None)
        note = prompts.NUDGE_NAMED.format(tool=tool) if tool else prompts.NUDGE
        return Unfinished(note + (prompts.NUDGE_NO_REPEAT if closed else f": {task}"), cause)

    if made and _has_failed(*made[0]):
        call, result = made[0]
        cause = f"the answer follows a failed call of {call.tool} ({call.id}), and nothing succeeded after it"
        if result.outcome == "unknown":
            return Unfinished(prompts.NUDGE_DOUBT.format(tool=call.tool), cause)
        advised = [*_tools_named(run.transcripts.shown(result), tools), *_tools_named(answer, tools)]
        return asking_for([name for name in advised if name != call.tool], cause)
    if actions and turns.may_redo(*actions[0]):
        call = actions[0][0]
        cause = f"the answer follows a failed call of {call.tool} ({call.id}), and only reads succeeded after it"
        return asking_for([call.tool], cause)
    if written := call_written_out(answer, tools):
        return asking_for([written], "the answer writes out a call that was not made")
    return None


def _tools_named(text: str, tools: Collection[str]) -> list[str]:
    """In the order of the text. A name that is also a plain word counts only in quotes."""
    found = re.findall(r"""(?<=[`"])[\w-]+(?=[`"(])|[\w-]*_[\w-]+""", text)
    return [word for word in found if word in tools]


def call_written_out(answer: str, tools: Collection[str]) -> str | None:
    """The tool that the answer calls in JSON, or in code on its last line."""
    known = "|".join(map(re.escape, tools))
    as_json = rf'\{{\s*"(?:name|tool)"\s*:\s*"({known})"\s*,\s*"(?:arguments|parameters)"\s*:'
    as_last_line = rf"^`*({known})\(.*\)\W*\Z"
    found = re.search(f"{as_json}|{as_last_line}", answer[-_TAIL_CHARS:].strip(), re.MULTILINE)
    return found and (found[1] or found[2])


def _calls_made(recent: list[Entry], ignoring: Collection[str] = _BOOKKEEPING_TOOLS) -> list[_Made]:
    """The model's calls that have a result, newest first."""
    results = {entry.call: entry for entry in recent if isinstance(entry, Result)}
    calls = (call for entry in recent if isinstance(entry, Reply) for call in reversed(entry.calls))
    return [(call, results[call.id]) for call in calls if call.id in results and call.tool not in ignoring]


def _has_failed(call: ToolCall, result: Result) -> bool:
    """A call that a person or the run's end kept from starting did not fail."""
    return not result.ok and bool(result.ran or call.refusal)
