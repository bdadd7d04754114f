"""Every way that a request fails, sorted into the few kinds that need different responses."""

import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Literal

from perdure.protocol.text import preview

from . import vendors
from .messages import as_dict, as_text

Kind = Literal["transient", "unreachable", "denied", "rejected", "overflow", "mistake", "filtered"]
_MAX_DELAY_SECONDS = 86400
_WANTS_KEY = "wants a key, and was sent none (name its variable as api_key_env)"


@dataclass
class Fault(Exception):
    kind: Kind
    message: str
    delay_seconds: float = 0
    window_tokens: int | None = None
    body: str = ""
    """What the server said, if it said anything."""
    is_billed: bool = False
    """Whether the model had begun on the request, and the stream was then cut without a word."""

    def __str__(self) -> str:
        return self.message

    @property
    def is_transient(self) -> bool:
        return self.kind in ("transient", "unreachable")


class ServerError(Exception):
    """An error that came inside a response with status 200."""

    def __init__(self, body: Any) -> None:
        self.body = body


def classify(status: int | None, body: Any, headers: Mapping[str, str], server: str, key_name: str | None) -> Fault:
    """Sort an error by its status and its body, which may be an object, a list or text."""
    text = body if isinstance(body, str) else json.dumps(body, ensure_ascii=False, default=str)
    error = _inner_error(body)
    if status is None and re.fullmatch(r"[45]\d\d", code := str(error.get("code") or error.get("status"))):
        status = int(code)
    status = status or vendors.ERROR_STATUSES.get(as_text(error.get("type")))
    said = preview(as_text(error.get("message")) or text, 300)
    kind, verb = _policy_stop(error, said) or _kind(status, text, key_name)
    fault = Fault(kind, f"The model server at {server} {verb}: {said}", stated_delay(headers, text), body=text)
    if kind == "overflow" and (stated := vendors.STATED_WINDOW.search(text)):
        fault.window_tokens = int(next(filter(None, stated.groups())).replace(",", "") or 0) or None
    return fault


def _inner_error(body: Any) -> dict[str, Any]:
    body = body[0] if isinstance(body, list) and body else body
    inner = as_dict(body).get("error", body)
    return {"message": inner} if isinstance(inner, str) else as_dict(inner)


def _policy_stop(error: dict[str, Any], said: str) -> tuple[Kind, str] | None:
    if code := next(filter(vendors.POLICY_CODE.search, (as_text(error.get(name)) for name in ("code", "type"))), None):
        return "filtered", f"stopped the request by its policy ({preview(code, 60)})"
    return ("filtered", "stopped the request by its policy") if vendors.POLICY_MESSAGE.search(said) else None


def _kind(status: int | None, text: str, key_name: str | None) -> tuple[Kind, str]:
    if status in (401, 403) or vendors.BAD_KEY.search(text):
        return "denied", f"refused the key in {key_name}" if key_name else _WANTS_KEY
    is_empty = vendors.NO_CREDIT.search(text) and not vendors.PER_MINUTE.search(text)
    if status == 402 or is_empty or vendors.SPENT.search(text):
        return "denied", "says that the account is out of credit"
    if vendors.OVER_RATE.search(text):
        return "overflow", "found the request too long"
    if status == 429:
        return "transient", "is limiting requests (429)"
    if status == 413 or vendors.OVERFLOW.search(text):
        return "overflow", "found the request too long"
    if vendors.MODEL_MISTAKE.search(text):
        return "mistake", "could not read the model's call"
    if vendors.FILTERED.search(text):
        return "filtered", "filtered the request"
    if status is None:
        return ("rejected", "refused the request") if vendors.BAD_REQUEST.search(text) else ("transient", "failed")
    if status in (408, 409, 425) or status >= 500:
        return "transient", f"failed ({status})"
    return "rejected", f"refused the request ({status})"


def stated_delay(headers: Mapping[str, str], text: str = "") -> float:
    """The seconds that a server asks to be left alone, or 0."""
    stated = vendors.RETRY_DELAY.search(text)
    for read in (
        lambda: float(headers["retry-after-ms"]) / 1000,
        lambda: float(headers["retry-after"]),
        lambda: parsedate_to_datetime(headers["retry-after"]).timestamp() - time.time(),
        lambda: float(stated[1]) if stated else 0,
    ):
        with suppress(KeyError, ValueError):
            if (seconds := read()) > 0:  # type: ignore[no-untyped-call]
                return float(min(seconds, _MAX_DELAY_SECONDS))
    return 0
