"""Following a run's record: a little at each step for its knowledge, and all of it to say where a value came from."""

import re
import threading
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from cachetools import LRUCache

from perdure.masking import mask
from perdure.protocol.text import preview
from perdure.protocol.transcript import Entry, ToolCall
from perdure.protocol.values import Ref
from perdure.protocol.waits import Origin
from perdure.store.objects import Transcripts
from perdure.store.runs import RunContext, Runs

from ..addresses import as_whole, squeezed
from ..targets import Target, scalars
from .knowledge import Knowledge
from .texts import Ran, Reader, Text

_MAX_CACHED_KEYS = 500_000
_RUN_KEYS = 50
_MARGIN_CHARS = 90
_MASKED_CHARS = 2000


@dataclass
class _Followed:
    knowledge: Knowledge
    reader: Reader
    head: Ref = ""


class Tracer:
    """It keeps nothing that the record does not hold, so after a crash it only reads that again."""

    def __init__(
        self,
        runs: Runs,
        instructions: str,
        sources: Container[str],
        targets_of: Callable[[ToolCall, RunContext], Iterable[Target]],
    ) -> None:
        self._runs, self._instructions, self._sources, self._targets_of = runs, instructions, sources, targets_of
        self._lock = threading.Lock()
        self._followed: LRUCache[str, _Followed] = LRUCache(
            _MAX_CACHED_KEYS, getsizeof=lambda each: min(each.knowledge.size + _RUN_KEYS, _MAX_CACHED_KEYS)
        )

    @contextmanager
    def knowledge(self, run: RunContext) -> Iterator[Knowledge]:
        with self._lock:  # It is taken out, since a late attempt may be at work on the same run.
            followed = self._followed.pop(run.uid, None)
        if not followed or (new := _entries_after(run, followed.head)) is None:
            followed = _Followed(Knowledge(self._instructions, self._sources), Reader(is_child=run.depth > 0))
            self._absorb(followed.knowledge, run, self._inherited(run))
            new = run.transcripts.entries(run.head)
        self._absorb(followed.knowledge, run, followed.reader.read(run.transcripts, new))
        followed.head = run.head
        yield followed.knowledge
        with self._lock:
            self._followed[run.uid] = followed

    def origin_of(self, target: Target, run: RunContext) -> tuple[Origin, bool]:
        """Where the run first read the value, and whether anyone but a model is behind it."""
        pattern, letters, first, was_written = as_whole(target.value), squeezed(target.key), None, False

        def is_in(call: ToolCall | None) -> bool:
            return bool(call) and any(pattern.search(str(each)) for each in scalars(call and call.arguments))

        own = Reader(is_child=run.depth > 0).read(run.transcripts, run.transcripts.entries(run.head))
        for each in (each for record in (self._inherited(run), own) for each in record):
            if isinstance(each, Ran):
                was_written |= each.call.effect in ("once", "idempotent") and is_in(each.call)
                continue
            likely = (str(part) for part in each.parts if letters in squeezed(str(part)))
            found = next(filter(None, (pattern.search(part, concurrent=True) for part in likely)), None)
            if found and not is_in(each.call):
                call, tool = (each.call.id, each.call.tool) if each.call else ("", "")
                origin = Origin(call=call, tool=tool, place=each.place, excerpt=_excerpt(found.string, *found.span()))
                first = first or origin
                if each.origin != "model" and not was_written:
                    return origin, True
        return first or Origin(), False

    def _inherited(self, run: RunContext) -> Iterator[Text | Ran]:
        """A child's task is a model's words, so it knows what the runs above it knew."""
        rows = [self._runs.get(run.uid)] if run.depth else []
        while rows and rows[-1].parent:
            rows.append(self._runs.get(rows[-1].parent))
        if rows and rows[-1].depth:  # A fork of a child.
            yield Text("model", "its task")
        for row in reversed(rows[1:]):
            for each in Reader(is_child=row.depth > 0).read(run.transcripts, run.transcripts.entries(row.head)):
                if isinstance(each, Text):
                    each.place += f" in run {row.id}"
                yield each

    def _absorb(self, knowledge: Knowledge, run: RunContext, found: Iterable[Text | Ran]) -> None:
        for each in found:
            if isinstance(each, Text):
                knowledge.learn(each)
                continue
            knowledge.note_call(each.call, self._targets_of(each.call, run), was_approved=each.was_approved)
            for call in self._calls_below(each, run.transcripts):
                knowledge.note_call(call)

    def _calls_below(self, ran: Ran, transcripts: Transcripts) -> Iterator[ToolCall]:
        """What a child has written, its parent could read back."""
        if ran.child and (row := self._runs.find(ran.child)) and row.family == transcripts.family:
            for each in Reader(is_child=True).read(transcripts, transcripts.entries(row.head)):
                yield from [each.call, *self._calls_below(each, transcripts)] if isinstance(each, Ran) else []


def _entries_after(run: RunContext, old: Ref) -> list[Entry] | None:
    """`None` if the chain has left that head behind, as after a reset."""
    head, found = run.head, list[Entry]()
    while head != old:
        if not head:
            return None
        node = run.transcripts.node(head)
        head = node.parent
        found += reversed(node.entries)
    return found[::-1]


def _excerpt(text: str, start: int, end: int) -> str:
    """A secret that is cut in half would not be masked, so the cut comes last."""
    parts = text[max(0, start - _MASKED_CHARS) : start], text[end : end + _MASKED_CHARS]
    lead, tail = (re.sub(r"\s+", " ", mask(part)) for part in parts)
    before = "…" + lead[-_MARGIN_CHARS:] if len(lead) > _MARGIN_CHARS else lead
    after = tail[:_MARGIN_CHARS] + "…" if len(tail) > _MARGIN_CHARS else tail
    return mask(before + preview(text[start:end], _MARGIN_CHARS) + after).strip()
