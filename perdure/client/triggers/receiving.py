"""Taking a webhook in: its signature is checked, and it is stored. This needs nothing but the store."""

import os
import time

from perdure.errors import NotFound, PerdureError, Unavailable
from perdure.log import logger
from perdure.protocol.limits import MAX_DELIVERY_BYTES
from perdure.protocol.text import clean, preview
from perdure.protocol.values import digest
from perdure.signing import BadSignature, Headers, verified_id
from perdure.store import Store
from perdure.store.deliveries import DeliveryRow
from perdure.store.triggers import TooManyDeliveries, TriggerRow

from .reading import sorted_in

_QUIET_SECONDS = 1
"""Between two refusals that are noted, so that a flood of forgeries causes no flood of writes."""


class NoSecret(Unavailable):
    pass


class TooLarge(PerdureError):
    pass


def receive(store: Store, name: str, headers: Headers, body: bytes | None) -> tuple[DeliveryRow, bool]:
    """With whether it is new. `body` is `None` if it is past the limit, and so was not read."""
    if not (trigger := store.triggers.find(clean(name))):
        raise NotFound("There is no such trigger.")
    try:
        if body is None:
            raise TooLarge(f"it is over the limit of {MAX_DELIVERY_BYTES:,} bytes")
        key = digest("delivery", trigger.uid, _verified_id(trigger, headers, body))
        event = preview(headers.get("x-github-event", ""), 64) if trigger.hook.verify == "github" else ""
        delivery = sorted_in(trigger, DeliveryRow(key, trigger.uid, time.time(), event=event), body)
        is_new = store.triggers.receive(delivery, body)
    except (BadSignature, NoSecret, TooLarge, TooManyDeliveries) as error:
        if time.time() > trigger.refused_at + _QUIET_SECONDS:
            logger.warning("delivery refused", trigger=name, cause=str(error))
            store.triggers.note_refusal(trigger.uid, str(error))
        raise
    if is_new and delivery.state == "failed":
        logger.warning("delivery failed", trigger=name, cause=delivery.cause)
    return delivery, is_new


def _verified_id(trigger: TriggerRow, headers: Headers, body: bytes) -> str:
    hook = trigger.hook
    if not (secret := os.environ.get(hook.secret_env, "").strip()):
        raise NoSecret(f"{hook.secret_env} is not set where `perdure web` runs")
    try:
        return verified_id(hook.verify, secret, headers, body)
    except ValueError as error:
        raise NoSecret(f"{hook.secret_env} is wrong: {error}") from None
