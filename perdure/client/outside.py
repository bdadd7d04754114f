"""What concerns all runs and is sent to none: outside events, and freeing a tool's key."""

import json
import time
from contextlib import suppress
from typing import Any

from pydantic import BaseModel

from perdure.errors import Forbidden, NotDelivered, PerdureError
from perdure.hosting.waking import wake_waiters
from perdure.masking import masked_preview
from perdure.protocol.limits import MAX_EVENT_BYTES, check_event_key, check_size
from perdure.protocol.people import ANONYMOUS, may_not_approve
from perdure.protocol.status import moment
from perdure.protocol.text import clean, preview
from perdure.protocol.transcript import Happening
from perdure.store.audit import Act
from perdure.store.effect_keys import key_hash
from perdure.threads import in_thread
from perdure.tools.askers import askers_of

from .backend import Backend


class Delivered(BaseModel):
    """What `Client.event` gives."""

    key: str
    runs: list[str] = []
    """The runs that were waiting for it. With none, it is kept for the next call that waits."""
    is_repeat: bool = False
    """Whether an event with this key and id came before, so that this one does not count."""


async def deliver_event(backend: Backend, key: str, payload: Any, sender_id: str | None, who: str | None) -> Delivered:
    sender = await backend.sender(who)
    try:
        text = clean(json.dumps(payload, ensure_ascii=False, allow_nan=False))
        check_event_key(key)
        check_size("The event", text, MAX_EVENT_BYTES)
    except (ValueError, TypeError, RecursionError) as error:
        raise PerdureError(f"Nothing was delivered. {error}.") from None
    runs = await in_thread(backend.store.events.deliver, key, text, sender.who or ANONYMOUS, sender_id, backend.scope)
    with suppress(PerdureError):  # The store has it, and a worker will pass it on.
        await wake_waiters(backend.store, (await backend.connection(start=False)).client)
    return Delivered(key=key, runs=runs or [], is_repeat=runs is None)


async def free_key(backend: Backend, tool: str, key: str, reason: str, who: str | None) -> None:
    store, sender, hashed = backend.store, await backend.sender(who), key_hash(tool, key)
    holder = await in_thread(store.claims.keys.holder, hashed)
    row = await in_thread(store.runs.get, holder.uid) if holder and holder.uid else None
    if not holder or (backend.scope and not (row and backend.sees(row))):
        raise _no_such_key(tool, key)
    barred = await in_thread(askers_of, store, row.family) if row and holder.approvers else []
    detail = f"{holder.call or ''} {tool}".strip()
    if why := may_not_approve(sender, holder.approvers, barred):
        await in_thread(store.audit.enter, Act(sender, "free", detail, why, "refused"), holder.uid or "")
        raise Forbidden(f"The key was not freed: {why}.")
    act = Act(sender, "free", detail, masked_preview(clean(reason), 500))
    now = time.time()
    note = f"{sender.who or ANONYMOUS} freed this call's key on {moment(now):%Y-%m-%d at %H:%M} UTC"
    if not (holder := await in_thread(store.claims.keys.free, hashed, note, act)):
        raise _no_such_key(tool, key)
    if holder.state == "under_way":
        raise NotDelivered("The call that has this key is under way, so it keeps it. Wait for its outcome.")
    if row:
        text = ": ".join(filter(None, [act.detail, act.reason]))
        event = Happening(
            at=now, step=row.step, what="key freed", text=text, who=sender.who or ANONYMOUS, roles=sender.roles
        )
        await in_thread(store.runs.add_side_note, row.uid, event)


def _no_such_key(tool: str, key: str) -> PerdureError:
    return PerdureError(f"No call of {preview(tool)} has the key {preview(key)}. Give it as the tool makes it.")
