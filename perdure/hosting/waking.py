"""Telling runs that their outside events have come."""

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

from perdure.protocol.commands import Recheck
from perdure.store import Store
from perdure.threads import in_thread

from .connection import send_signal


async def wake_waiters(store: Store, temporal: Client) -> None:
    """An event's sender does this. Workers do it too, in case the sender died just after the store had the event."""
    for waiter in await in_thread(store.events.unwoken):
        try:
            await send_signal(temporal, waiter.run, Recheck(call=waiter.call))
        except RPCError as error:
            if error.status != RPCStatusCode.NOT_FOUND:
                return
            await in_thread(store.events.keep_waiting, waiter.uid, [])  # It was terminated, so the event is kept.
        else:
            await in_thread(store.events.note_woken, waiter)
