"""The result of a call that a person has made in a run."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import islice

from perdure.errors import Forbidden, NotDelivered
from perdure.protocol.status import RunStatus
from perdure.protocol.transcript import Action, Result
from perdure.store import Store
from perdure.store.commands import Command
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend

_POLL_SECONDS = 0.1


@dataclass
class CallResult:
    """What `Run.call` gives: the call's id, whether it succeeded, and its whole result."""

    call: str
    ok: bool
    text: str
    waits: bool = False
    """Whether it has not run yet, since its tool has `approvers`. `text` then says who must approve it."""


async def result_of(backend: Backend, read_status: Callable[[], Awaitable[RunStatus]], sent: Command) -> CallResult:
    """Waits for a worker to make the call."""
    while True:
        status = await read_status()
        row = await backend.row(status.id)
        call, result = await in_thread(find_call, backend.store, row, sent.id)
        if result:
            return result
        if call and any((each.call, each.waiting_for) == (call, "approval") for each in status.pending):
            return CallResult(call, False, status.detail, waits=True)
        unknown = status.waiting_for == "unknown_effect" and call in [pending.call for pending in status.pending]
        if status.finished or unknown or (sent.id in row.heard and not call):
            raise NotDelivered(f"The call has no result. {status.detail or 'The run had stopped waiting.'}")
        await asyncio.sleep(_POLL_SECONDS)


def find_call(store: Store, row: RunRow, signal_id: str) -> tuple[str, CallResult | None]:
    """The id of the call that this signal made, and its result so far. Raises `Forbidden` if it was denied."""
    transcripts, results = store.objects.transcripts(row.family), dict[str, Result]()
    for entry in islice(transcripts.entries_back(row.head), 1000):
        if isinstance(entry, Result):
            results[entry.call] = entry
        if isinstance(entry, Action) and entry.signal == signal_id:
            if (result := results.get(call := entry.call.id)) and result.outcome == "denied":
                raise Forbidden(result.text)
            return call, CallResult(call, result.ok, transcripts.readable(result, whole=True)) if result else None
    return "", None
