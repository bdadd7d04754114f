"""Calls that may have taken effect, by their claims and by what their runs have learnt since."""

from collections.abc import Iterator

from perdure.protocol.transcript import Entry, Result, ToolCall, calls_as_run, calls_of
from perdure.store import Store
from perdure.store.claims import Doubt, call_key
from perdure.store.runs import UnknownRun


def open_doubts(store: Store, family: str, tool: str) -> list[Doubt]:
    """A person or an event may have settled what a claim does not know."""
    doubts = store.claims.doubts(family, tool)
    if keys := {doubt.key for doubt in doubts if not doubt.tool}:
        doubts = [each for each in doubts if each.tool] + [c for c in _calls(store, family, tool) if c.key in keys]
    results = ((doubt, recorded(store, doubt.uid, doubt.call)[1]) for doubt in doubts)
    return [doubt for doubt, result in results if not (result and result.ok)]


def _calls(store: Store, family: str, tool: str) -> Iterator[Doubt]:
    for row in store.runs.family(family):
        for entry in store.objects.transcripts(family).entries_back(row.head):
            for call in (each for each in calls_of(entry) if each.tool == tool):
                yield Doubt(call_key(row.uid, call.id, tool, call.arguments), row.uid, call.id, tool)


def recorded(store: Store, uid: str, call_id: str) -> tuple[ToolCall | None, Result | None]:
    """A call as it ran and its result, as far as its run's record has them."""
    try:
        row, result, later = store.runs.get(uid), None, list[Entry]()
    except UnknownRun:
        return None, None
    for entry in store.objects.transcripts(row.family).entries_back(row.head):
        if isinstance(entry, Result) and entry.call == call_id:
            result = entry
        later.append(entry)
        if any(call.id == call_id for call in calls_of(entry)):
            return calls_as_run(later[::-1])[call_id], result
    return None, None
