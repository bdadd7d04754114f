"""A run's record, read as texts that each have an origin.

Compaction shortens only what the model is sent, so summaries are never read here.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import regex

from perdure.protocol.state import DELEGATE_TOOL
from perdure.protocol.template import Holes
from perdure.protocol.transcript import Action, Entry, Happening, Pin, Prompt, Result, Said, ToolCall, calls_of
from perdure.protocol.values import Json
from perdure.store.objects import Transcripts

from ..targets.addresses import addresses_in, as_address
from ..targets.finding import scalars
from ..targets.spelling import Scalar, could_be_address, folded, key_of

REREADING_TOOL = "read_result"
BREAK = "\0"
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]{5}")
_MAX_VALUE_WORDS = 2
_MAX_VALUE_CHARS = 40


@dataclass
class Text:
    origin: Literal["person", "record", "outside", "model"]
    """Of a `record`, all counts. `model` is what a model wrote after reading who knows what, such as a memory."""
    place: str
    """Where it stands, in words for a person."""
    text: str = ""
    fields: list[Scalar] = field(default_factory=list)
    """The values of a structured text, each of which is a record as a whole."""
    keys: list[Scalar] = field(default_factory=list)
    """Those count too, since an id may be a key."""
    untrusted: list[str] = field(default_factory=list)
    """Its other values, which strangers write, each after its field's name."""
    call: ToolCall | None = None
    """The call that it is the result of."""
    is_ok: bool = True

    @cached_property
    def whole(self) -> str:
        """All of it, folded. No value runs on from one part into the next."""
        return BREAK.join(
            folded(str(each)) for each in [self.text, *self.untrusted, *self.fields, *self.keys] if each != ""
        )

    @property
    def can_instruct(self) -> bool:
        """Whether it has room for a stranger's words."""
        is_open = self.text or self.untrusted or not (values := self.fields + self.keys) or any(map(_is_prose, values))
        return self.origin in ("outside", "model") and bool(is_open)


@dataclass
class Ran:
    """A call that was started, with the arguments that it was started with."""

    call: ToolCall
    was_approved: bool
    child: str = ""
    """The id of the run that it delegated to."""


class Reader:
    """Takes a record a few entries at a time, and holds only the calls that have no result yet."""

    def __init__(self, *, is_child: bool) -> None:
        self._is_child = is_child
        self._open: dict[str, ToolCall] = {}
        self._approved: dict[str, ToolCall] = {}
        self._children: list[str] = []
        self._resolved = ""

    def read(self, transcripts: Transcripts, entries: Iterable[Entry]) -> Iterator[Text | Ran]:
        for entry in entries:
            self._open |= {call.id: call for call in calls_of(entry)}
            match entry:
                case Prompt(is_own=False):
                    yield Text("model", "a memory, or the workspace's notes", entry.text)
                case Said():
                    yield from self._said(transcripts, entry)
                case Pin(source="person"):
                    yield Text("person", "a pin", entry.text)
                case Action() if entry.who:
                    # Whoever checks an address has not vouched for it. It counts if their call goes there.
                    given = [each for each in scalars(entry.call.arguments) if not could_be_address(key_of(each))]
                    self._approved[entry.call.id] = self._open[entry.call.id]
                    yield Text("person", f"call {entry.call.id}", fields=given)
                case Happening(what="resolve", remark="happened"):
                    self._resolved = entry.call
                case Happening(what="approve" | "edit") if call := self._open.get(entry.call):
                    edit = {} if entry.arguments is None else {"arguments": entry.arguments}
                    self._approved[call.id] = self._approved.get(call.id, call).model_copy(update=edit)
                case Happening(what="not approved"):
                    self._approved.pop(entry.call, None)
                case Happening(what="child"):
                    self._children.append(entry.text)
                case Result() if call := self._open.pop(entry.call, None):
                    approved = self._approved.pop(call.id, None)
                    if entry.outcome not in ("denied", "not_run") and not entry.repeat:
                        is_typed = entry.call == self._resolved
                        typed = [Text("person", "a result that a person gave", entry.text)]
                        yield from typed if is_typed else _returned(transcripts, approved or call, entry)
                        yield Ran(approved or call, bool(approved), self._child_of(call))

    def _child_of(self, call: ToolCall) -> str:
        children = reversed(self._children) if call.tool == DELEGATE_TOOL else ()
        return next((each for each in children if each.endswith(f".{call.id}")), "")

    def _said(self, transcripts: Transcripts, said: Said) -> Iterator[Text]:
        if said.holes:
            holes = Holes.model_validate_json(transcripts.text(said.holes))
            yield Text("person", "the task", holes.words)
            yield from (Text("record", "a trusted part of the task", cell) for cell in holes.trusted)
            yield from (Text("outside", "a webhook", value) for value in holes.outside if value)
            yield from (Text("outside", "a cell of the row", fields=[cell]) for cell in holes.others if cell)
        elif said.lasting == "fork":
            yield Text("model", "a result of the run that this one is a fork of", said.text)
        elif said.lasting == "firing":
            yield Text("model", "the answer of the schedule's last run", said.text)
        elif said.source == "person" or (said.source == "task" and not self._is_child):
            yield Text("person", "a message", said.text)
        for each in said.attachments:
            yield Text("outside", f"the attachment {each.name}", "" if each.is_image else transcripts.text(each.ref))


def _returned(transcripts: Transcripts, call: ToolCall, result: Result) -> Iterator[Text]:
    place, whole = f"call {call.id} ({call.tool})", transcripts.whole(result)
    if call.effect == "control" or call.tool == REREADING_TOOL:  # These say again what stands elsewhere.
        yield from [Text("model", place, whole, call=call)] * (call.tool == DELEGATE_TOOL)
        return
    text = Text(
        "record" if result.untrusted is False and result.ok else "outside", place, whole, call=call, is_ok=result.ok
    )
    if result.attachments:
        yield Text(text.origin, place, call=call)
    if result.is_json or result.data:
        with suppress(ValueError, RecursionError):
            data = json.loads(transcripts.text(result.data) if result.data else whole)
            _take_apart(text, data, result.untrusted or [])
            text.text = "" if result.is_json else whole
    elif result.ok and not result.untrusted and not _is_prose(whole):  # One value, such as an address.
        text.text, text.fields = "", [whole.strip()] * bool(whole.strip())
    if text.text or text.fields or text.keys or text.untrusted:
        yield text


def _take_apart(text: Text, data: Any, untrusted: list[str] | bool) -> None:
    names = tuple(f".{name.lower()}" for name in untrusted) if isinstance(untrusted, list) else ()

    def walk(value: Any, path: str, is_trusted: bool) -> None:
        if isinstance(value, dict):
            text.keys += value if is_trusted else ()
            text.untrusted += () if is_trusted else value
            for name, item in value.items():
                walk(item, inner := f"{path}.{name.lower()}", is_trusted and not inner.endswith(names))
        elif isinstance(value, list):
            for item in value:
                walk(item, path, is_trusted)
        elif is_trusted:
            text.fields += scalars(value)
        else:
            text.untrusted += (f"{path[1:]}: {each}".removeprefix(": ") for each in scalars(value))

    walk(data, "", untrusted is not True)


def arguments_text(arguments: Json) -> str:
    """A call's values in the form of `Text.whole`, so that one pattern searches both."""
    return folded(BREAK.join(map(str, scalars(arguments))))


def values_of(whole: Scalar) -> list[Scalar]:
    """A field may be a list of addresses."""
    pieces = re.split(r"[,;]", whole) if isinstance(whole, str) and "@" in whole else []
    return [*pieces] if pieces and all(map(as_address, pieces)) else [whole]


def _is_prose(value: Scalar) -> bool:
    if not isinstance(value, str) or all(as_address(folded(str(each))) for each in values_of(value)):
        return False
    if len(value) > _MAX_VALUE_CHARS or len(words := value.split()) > _MAX_VALUE_WORDS or _UNSPACED.search(value):
        return True
    has_word = any(map(str.isalpha, words))
    return any(addresses_in(value)) or (has_word and any(could_be_address(key_of(word)) for word in words))
