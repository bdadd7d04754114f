"""Grounded arguments: each value must be one that a person said or a tool returned."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import regex

from perdure.masking import masked_preview
from perdure.protocol.transcript import Action, Entry, Pin, Result, Said, ToolCall, calls_of
from perdure.protocol.values import digest
from perdure.store.objects import Transcripts
from perdure.store.runs import RunContext, Runs

from .tool import Tool

Scalar = str | int | float

_WORD = r"[\w--[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Thai}]]"
"""A character that would make a value part of a longer one. In those scripts a word may touch the next."""
_START, _END = rf"(?<!{_WORD}|{_WORD}[-.@+])", rf"(?!{_WORD}|[-.@+/]{_WORD})"
_SHOWN_CHARS = 200
_MAX_LOOKUPS = 3
_REREADING_TOOL = "read_result"


@dataclass
class Unsourced:
    """A value of one argument that has no source."""

    name: str
    value: Scalar
    was_refused: bool
    """Whether the model has been told so before, and insists."""

    @property
    def is_figure(self) -> bool:
        return not isinstance(self.value, str) or not any(map(str.isalpha, self.value))


def listed(values: list[Unsourced]) -> str:
    """An `approve --always` holds for this text, so two long lists must not share one."""
    text = ", ".join(f"{each.name} = {json.dumps(each.value, ensure_ascii=False)}" for each in values)
    return masked_preview(text, _SHOWN_CHARS) + (f" (#{digest(text, chars=8)})" if len(text) > _SHOWN_CHARS else "")


def unsourced(call: ToolCall, names: Sequence[str], run: RunContext, runs: Runs | None) -> list[Unsourced]:
    """It reads the whole record, which compaction does not shorten."""
    entries = run.transcripts.entries(run.head)
    # A child's task is a model's words, so its sources are those of the runs above it.
    records, uid = [(entries, not run.depth)], run.uid
    while runs and run.depth and (uid := runs.get(uid).parent):
        records.append((run.transcripts.entries((row := runs.get(uid)).head), not row.parent))
    refused = [c for entry in entries for c in calls_of(entry) if c.tool == call.tool and c.refusal == "ungrounded"]
    return [
        Unsourced(name, value, any(value in scalars(earlier.arguments.get(name)) for earlier in refused))
        for name in names
        for value in dict.fromkeys(scalars(call.arguments.get(name)))
        if not any(_has_source(as_whole(value), run.transcripts, *record) for record in records)
    ]


def likely_lookups(refused: Tool, tools: Iterable[Tool]) -> list[str]:
    """The reads that share most words with the refused tool. A small model does not find them by itself.

    Those that need no argument but the refused tool's come first.
    """

    def words(tool: Tool) -> set[str]:
        text = " ".join([tool.name, tool.description, *tool.schema.get("properties", {})])
        return {word.removesuffix("s") for word in regex.findall(r"\p{L}{4,}", text.lower())}

    reads = [tool for tool in tools if tool.effect == "read" and tool.name not in (refused.name, _REREADING_TOOL)]
    wanted = words(refused)
    shared = Counter({tool.name: len(words(tool) & wanted) for tool in reads})
    known = set(refused.schema.get("properties", {}))
    needs_more = {tool.name: not known.issuperset(tool.schema.get("required", [])) for tool in reads}
    return sorted((name for name, count in shared.most_common(_MAX_LOOKUPS) if count), key=needs_more.__getitem__)


def scalars(value: Any) -> Iterator[Scalar]:
    """The texts and numbers in a JSON value. Truth values, `null` and blanks need no source."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from scalars(item)
    elif isinstance(value, Scalar) and not isinstance(value, bool) and str(value).strip():
        yield value


def as_whole(value: Scalar) -> "regex.Pattern[str]":
    """Matches the value, unless it is part of a longer one: 450 is in "$450.00", and not in "4500" or "A-450"."""
    text = str(value).strip()
    is_number = regex.fullmatch(r"[1-9][0-9]{0,30}", text) if isinstance(value, str) else Decimal(text).is_finite()
    pattern = _number(Decimal(text)) if is_number else r"\s+".join(map(regex.escape, text.split()))
    return regex.compile(_START + pattern + _END, regex.IGNORECASE | regex.VERSION1, cache_pattern=False)


def _number(value: Decimal) -> str:
    whole, _, fraction = f"{value.copy_abs():,f}".partition(".")
    fraction = fraction.rstrip("0")
    sign = "[-−]" if value < 0 else r"(?<![-−.]|[-−]\p{Sc})"
    not_thousands = rf"(?<!{_START}\d{{1,3}}(?:,\d{{3}})*,)" if len(whole.partition(",")[0]) == 3 else ""
    grouped = rf"{not_thousands}{whole}(?!,\d{{3}}(?!\d))"
    digits = f"(?:{grouped}|{whole.replace(',', '')})" if "," in whole else grouped
    return sign + digits + (rf"\.{fraction}0*" if fraction else r"(?:\.0+)?")


def _has_source(value: "regex.Pattern[str]", transcripts: Transcripts, entries: list[Entry], trust_task: bool) -> bool:
    def is_in(data: Any) -> bool:
        return any(value.search(str(each), concurrent=True) for each in scalars(data))

    calls = {call.id: call for entry in entries for call in calls_of(entry)}
    was_written = False
    for entry in entries:
        if is_in(_from_person(entry, transcripts, trust_task)):
            return True
        if not isinstance(entry, Result) or not entry.ran or not (call := calls.get(entry.call)):
            continue
        if is_in(call.arguments):
            # This result may be an echo. And what the model has written somewhere, it can read back.
            was_written |= entry.ok and call.effect in ("once", "idempotent")
        elif not was_written and is_in(_returned(call, entry, transcripts)):
            return True
    return False


def _from_person(entry: Entry, transcripts: Transcripts, trust_task: bool) -> Any:
    match entry:
        case Said(source=source) if source == "person" or (source == "task" and trust_task):
            return [entry.text, *(transcripts.text(each.ref) for each in entry.attachments if not each.is_image)]
        case Pin(source="person"):
            return entry.text
        case Action() if entry.who:
            return entry.call.arguments
    return None


def _returned(call: ToolCall, result: Result, transcripts: Transcripts) -> Any:
    """JSON is read as data, since its text has escapes and runs numbers together. An id may be a key."""
    if call.effect == "control" or call.tool == _REREADING_TOOL:  # These give a model's words, or Perdure's.
        return None
    text = transcripts.whole(result)
    with suppress(ValueError, RecursionError):
        return json.loads(text, object_pairs_hook=lambda pairs: list(map(list, pairs)))
    return text
