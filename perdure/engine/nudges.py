"""Telling an unfinished answer from a finished one: it stands on a failed call, or only announces a call."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import takewhile

from perdure.masking import masked_preview
from perdure.protocol import prompts
from perdure.protocol.transcript import Entry, Event, Pin, Reply, Result, Said, ToolCall
from perdure.store.runs import RunContext

EVENT = "nudge"

_BOOKKEEPING_TOOLS = ("update_plan", "pin", "sleep")
"""That one of these works mends nothing."""
_ERROR_CHARS = 300
_TAIL_CHARS = 2000
_CODE = re.compile(r"```.*?(?:```|\Z)", re.DOTALL)
_SENTENCE_END = re.compile(r"(?<=[.!?:])\s+|\n+")
_INTENT = (
    r"\b(?:(?:I|we)(?:['’]ll| will| shall| need to| must| should|(?:['’]m| am|['’]re| are) going to)|let me|let['’]s)"
    r"(?: (?:now|first|then|next|also|just|need to|have to|go ahead and|proceed (?:to|with|by)|try to|start by))*"
    r" (?:call|use|run|try|retry|check|look|search|find|read|open|fetch|get|list|write|edit|update|create|proceed|"
    r"{verbs})(?:ing)?\b"
)
_OFFER = re.compile(r"\?|\b(?:if|once|when|unless|tomorrow|next time|from now on|in (?:the )?future)\b", re.IGNORECASE)


@dataclass
class Unfinished:
    note: str
    """For the model."""
    cause: str
    """For people."""


def since_a_person(run: RunContext) -> list[Entry]:
    """The record since a person last had a say, newest first. What went wrong before that is theirs to judge."""

    def is_persons(entry: Entry) -> bool:
        if isinstance(entry, Event):
            return entry.what in ("resume", "deny", "resolve")
        return isinstance(entry, Said | Pin) and entry.source in ("task", "person")

    return list(takewhile(lambda entry: not is_persons(entry), run.transcripts.entries_back(run.head)))


def count(recent: list[Entry]) -> int:
    return sum(isinstance(entry, Event) and entry.what == EVENT for entry in recent)


def why_unfinished(run: RunContext, recent: list[Entry], answer: str, tools: Iterable[str]) -> Unfinished | None:
    if failure := _last_failure(recent):
        call, result = failure
        error = masked_preview(run.transcripts.shown(result), _ERROR_CHARS)
        is_in_doubt = prompts.UNKNOWN_EFFECT in result.text or prompts.MAY_HAVE_HAPPENED in result.note
        note = prompts.NUDGE_DOUBT if is_in_doubt else prompts.NUDGE_FAILURE
        cause = f"the answer follows a failed call of {call.tool} ({call.id}), and nothing succeeded after it"
        return Unfinished(note.format(tool=call.tool, error=error), cause)
    if announces_call(answer, tools):
        return Unfinished(prompts.NUDGE_ANNOUNCEMENT, "the answer announces a call that was not made")
    return None


def _last_failure(recent: list[Entry]) -> tuple[ToolCall, Result] | None:
    """The model's last call, if it failed. One that a person or the run's end kept from starting did not fail."""
    results = {entry.call: entry for entry in recent if isinstance(entry, Result)}
    for call in (call for entry in recent if isinstance(entry, Reply) for call in reversed(entry.calls)):
        result = results.get(call.id)
        if result and call.tool not in _BOOKKEEPING_TOOLS:
            return (call, result) if not result.ok and (result.ran or call.refusal) else None
    return None


def announces_call(answer: str, tools: Iterable[str]) -> bool:
    """Whether it writes out a call, or ends by saying in English what it is about to do."""
    tail, names = answer[-_TAIL_CHARS:].strip(), list(tools)
    known = "|".join(map(re.escape, names))
    as_json = rf'\{{\s*"(?:name|tool)"\s*:\s*"(?:{known})"\s*,\s*"(?:arguments|parameters)"\s*:'
    as_last_line = rf"^`*(?:{known})\(.*\)\W*\Z"
    if re.search(f"{as_json}|{as_last_line}", tail, re.MULTILINE):
        return True
    verbs = "|".join(re.escape(re.split(r"[_-]", name)[0]) for name in names)
    intent = re.compile(_INTENT.format(verbs=verbs), re.IGNORECASE)
    last = next(filter(str.strip, reversed(_SENTENCE_END.split(_CODE.sub("", tail)))), "")
    return bool(intent.search(last)) and not _OFFER.search(last)
