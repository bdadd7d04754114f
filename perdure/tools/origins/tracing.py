"""Following a run's record: a little at each step for its knowledge, and all of it to say where a value came from."""

import re
import threading
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain

from cachetools import LRUCache

from perdure.masking import mask
from perdure.protocol.text import preview
from perdure.protocol.transcript import Entry, ToolCall
from perdure.protocol.values import Ref
from perdure.protocol.waits import Origin
from perdure.store.objects import Transcripts
from perdure.store.runs import RunContext, Runs

from ..targets.addresses import squeezed
from ..targets.finding import Target
from ..targets.spelling import as_whole
from .knowledge import Knowledge
from .texts import BREAK, Ran, Reader, Text, arguments_text

_MAX_CACHED_KEYS = 500_000
_RUN_KEYS = 50
_MARGIN_CHARS = 90
_MASKED_CHARS = 2000


@dataclass
class _Followed:
    knowledge: Knowledge
    reader: Reader
    head: Ref = ""


class Trace:
    """One value's way through a record."""

    def __init__(self, target: Target) -> None:
        self.origin = Origin()
        """Where the run first read it."""
        self.has_source = False
        """Whether anyone but a model is behind it."""
        self.letters = squeezed(target.key)
        self._value, self._was_written, self._is_exact = target.value, False, False

    def follow(self, step: Text | Ran, arguments: str) -> None:
        was_given = bool((pattern := as_whole(self._value)).search(arguments))
        if isinstance(step, Ran):
            self._was_written |= was_given and step.call.effect in ("once", "idempotent")
        elif not was_given and (found := pattern.search(step.whole, concurrent=True)):
            self.has_source |= step.origin != "model" and not self._was_written
            # A URL is compared by its host, but the passage to show is the one that has the page.
            page = str(self._value).partition("?")[0] if "/" in str(self._value) else found[0]
            start = step.whole.find(page, found.start() if page == found[0] else 0)
            if not self.origin.place or (start >= 0 and not self._is_exact):
                self._is_exact = start >= 0
                excerpt = _excerpt(step.whole, *((start, start + len(page)) if self._is_exact else found.span()))
                call, tool = (step.call.id, step.call.tool) if step.call else ("", "")
                self.origin = Origin(call=call, tool=tool, place=step.place, excerpt=excerpt)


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

    def trace(self, targets: Iterable[Target], run: RunContext) -> dict[Target, Trace]:
        """This reads the whole record, so it is only for values that the run's knowledge could not clear."""
        if not (traces := {each: Trace(each) for each in targets}):
            return {}
        own = Reader(is_child=run.depth > 0).read(run.transcripts, run.transcripts.entries(run.head))
        for each in chain(self._inherited(run), own):
            given = arguments_text(each.call.arguments) if each.call else ""
            letters = squeezed(each.whole if isinstance(each, Text) else given)
            for trace in (trace for trace in traces.values() if trace.letters in letters):
                trace.follow(each, given)
        return traces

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
            for below in self._calls_below(each, run.transcripts):
                approved = self._targets_of(below.call, run) if below.was_approved else ()
                knowledge.note_call(below.call, approved, was_approved=True)

    def _calls_below(self, ran: Ran, transcripts: Transcripts) -> Iterator[Ran]:
        """What a child has written, its parent could read back. What a person approved there, it knows too."""
        if ran.child and (row := self._runs.find(ran.child)) and row.family == transcripts.family:
            for each in Reader(is_child=True).read(transcripts, transcripts.entries(row.head)):
                yield from [each, *self._calls_below(each, transcripts)] if isinstance(each, Ran) else []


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
    parts = (
        text[max(0, start - _MASKED_CHARS) : start].rpartition(BREAK)[2],
        text[end : end + _MASKED_CHARS].partition(BREAK)[0],
    )
    lead, tail = (re.sub(r"\s+", " ", mask(part)) for part in parts)
    before = "…" + lead[-_MARGIN_CHARS:] if len(lead) > _MARGIN_CHARS else lead
    after = tail[:_MARGIN_CHARS] + "…" if len(tail) > _MARGIN_CHARS else tail
    return mask(before + preview(text[start:end], _MARGIN_CHARS) + after).strip()
