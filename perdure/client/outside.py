"""What concerns all runs and is sent to none: outside events, and freeing a tool's key."""

import json
import time
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from perdure.errors import NotDelivered, PerdureError
from perdure.home import login_name
from perdure.hosting.waking import wake_waiters
from perdure.protocol.limits import MAX_EVENT_BYTES, check_event_key, check_size
from perdure.protocol.status import moment
from perdure.protocol.text import clean, preview
from perdure.protocol.transcript import Happening
from perdure.store.effect_keys import key_hash
from perdure.threads import in_thread

from .backend import Backend


class Delivered(BaseModel):
    """What `Client.event` gives."""

    key: str
    runs: list[str] = []
    """The runs that were waiting for it. With none, it is kept for the next call that waits."""
    is_repeat: bool = False
    """Whether an event with this key and id came before, so that this one does not count."""


async def deliver_event(backend: Backend, key: str, payload: Any, sender_id: str | None, who: str | None) -> Delivered:
    try:
        text = clean(json.dumps(payload, ensure_ascii=False, allow_nan=False))
        check_event_key(key)
        check_size("The event", text, MAX_EVENT_BYTES)
    except (ValueError, TypeError, RecursionError) as error:
        raise PerdureError(f"Nothing was delivered. {error}.") from None
    runs = await in_thread(backend.store.events.deliver, key, text, _sender(who), sender_id)
    with suppress(PerdureError):  # The store has it, and a worker will pass it on.
        await wake_waiters(backend.store, (await backend.connection(start=False)).client)
    return Delivered(key=key, runs=runs or [], is_repeat=runs is None)


async def free_key(backend: Backend, tool: str, key: str, reason: str, who: str | None) -> None:
    store, who, now = backend.store, _sender(who), time.time()
    why = f": {preview(clean(reason), 500)}" if reason else ""
    note = f"{who} freed this call's key on {moment(now):%Y-%m-%d at %H:%M} UTC"
    if not (holder := await in_thread(store.claims.keys.free, key_hash(tool, key), note, why)):
        raise PerdureError(f"No call of {preview(tool)} has the key {preview(key)}. Give it as the tool makes it.")
    if holder.state == "under_way":
        raise NotDelivered("The call that has this key is under way, so it keeps it. Wait for its outcome.")
    if holder.uid:
        event = Happening(at=now, what="key freed", who=who, text=f"{holder.call} {tool}{why}")
        event.step = (await in_thread(store.runs.get, holder.uid)).step
        await in_thread(store.runs.add_side_note, holder.uid, event)


def _sender(who: str | None) -> str:
    return preview(clean(who or login_name() or "A person"), 200)
