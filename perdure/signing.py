"""Signatures of webhooks: checking those that arrive, and making our own."""

import base64
import hashlib
import hmac
import json
import time
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Literal

from .protocol.limits import MAX_SIGNATURE_AGE_SECONDS

Scheme = Literal["github", "stripe", "standard", "token"]
Headers = Mapping[str, str]
"""By their names in lower case."""


class BadSignature(Exception):
    pass


def verified_id(scheme: Scheme, secret: str, headers: Headers, body: bytes) -> str:
    """What tells this delivery from all but its repeats. Raises `BadSignature`, or `ValueError` for a bad secret."""
    return _SCHEMES[scheme](secret, headers, body)


def standard_key(secret: str) -> bytes:
    with suppress(ValueError):
        text = secret.removeprefix("whsec_").rstrip("=")
        if key := base64.b64decode(text + "=" * (-len(text) % 4), validate=True):
            return key
    raise ValueError('its secret must be whsec_ and a key in base64. Make one: echo "whsec_$(openssl rand -base64 32)"')


def standard_signature(key: bytes, message_id: str, timestamp: str, body: bytes) -> str:
    return "v1," + base64.b64encode(hmac.digest(key, _raw(f"{message_id}.{timestamp}.") + body, "sha256")).decode()


def _github(secret: str, headers: Headers, body: bytes) -> str:
    """Its id is not signed, so anyone who has seen a delivery could send it again under a new one."""
    _check([_header(headers, "X-Hub-Signature-256")], ["sha256=" + _hex(secret, body)])
    return hashlib.sha256(body).hexdigest()


def _stripe(secret: str, headers: Headers, body: bytes) -> str:
    parts = [each.strip().partition("=") for each in _header(headers, "Stripe-Signature").split(",")]
    timestamp = next((value for name, _, value in parts if name == "t"), "")
    right = [_hex(each, _raw(f"{timestamp}.") + body) for each in secret.split()]
    _check([value for name, _, value in parts if name == "v1"], right)
    _check_age(timestamp)
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(body)["id"])
    return hashlib.sha256(body).hexdigest()


def _standard(secret: str, headers: Headers, body: bytes) -> str:
    keys = list(map(standard_key, secret.split()))
    message_id, timestamp, given = (_header(headers, f"webhook-{each}") for each in ("id", "timestamp", "signature"))
    _check(given.split(), [standard_signature(key, message_id, timestamp, body) for key in keys])
    _check_age(timestamp)
    return message_id


def _token(secret: str, headers: Headers, body: bytes) -> str:
    """With no id, two that are alike are two."""
    kind, _, token = headers.get("authorization", "").partition(" ")
    if kind.lower() != "bearer":
        raise BadSignature("it has no header `Authorization: Bearer SECRET`")
    _check([token.strip()], [secret])
    return headers.get("idempotency-key") or uuid.uuid4().hex


def _header(headers: Headers, name: str) -> str:
    if not (value := headers.get(name.lower())):
        raise BadSignature(f"it has no header {name}")
    return value


def _check(given: Iterable[str], right: list[str]) -> None:
    if not any(hmac.compare_digest(_raw(one), _raw(other)) for one in given for other in right):
        raise BadSignature("it was not made with this trigger's secret")


def _check_age(timestamp: str) -> None:
    with suppress(ValueError, OverflowError):
        if abs(time.time() - int(timestamp)) <= MAX_SIGNATURE_AGE_SECONDS:
            return
    raise BadSignature(f"its time is over {MAX_SIGNATURE_AGE_SECONDS} seconds from this server's")


def _hex(secret: str, signed: bytes) -> str:
    return hmac.digest(_raw(secret), signed, "sha256").hex()


def _raw(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


_SCHEMES: dict[Scheme, Callable[[str, Headers, bytes], str]] = {
    "github": _github,
    "stripe": _stripe,
    "standard": _standard,
    "token": _token,
}
