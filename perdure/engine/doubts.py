"""Calls that may have taken effect, by their claims and by what their runs have learnt since."""

from perdure.protocol.transcript import Result, ToolCall, calls_of
from perdure.store import Store
from perdure.store.claims import Doubt
from perdure.store.runs import UnknownRun


def open_doubts(store: Store, family: str, tool: str) -> list[Doubt]:
    """A person or an event may have settled what a claim does not know."""
    results = ((doubt, recorded(store, doubt.uid, doubt.call)[1]) for doubt in store.claims.doubts(family, tool))
    return [doubt for doubt, result in results if not (result and result.ok)]


def recorded(store: Store, uid: str, call_id: str) -> tuple[ToolCall | None, Result | None]:
    """A call and its result, as far as its run's record has them."""
    try:
        row, result = store.runs.get(uid), None
    except UnknownRun:
        return None, None
    for entry in store.objects.transcripts(row.family).entries_back(row.head):
        if isinstance(entry, Result) and entry.call == call_id:
            result = entry
        if call := next((call for call in calls_of(entry) if call.id == call_id), None):
            return call, result
    return None, None
