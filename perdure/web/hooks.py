"""`POST /hooks/NAME`. A delivery proves itself by its signature, and needs no token."""

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from pydantic import BaseModel

from perdure.client.triggers.receiving import NoSecret, TooLarge, receive
from perdure.client.triggers.shown import ID_CHARS
from perdure.protocol.limits import MAX_DELIVERY_BYTES
from perdure.signing import BadSignature
from perdure.store.triggers import TooManyDeliveries
from perdure.threads import in_thread

from .api.replies import Failure

HOOKS = "/hooks/"
_MEANINGS = {
    401: "The signature is wrong, or too old",
    404: "There is no such trigger",
    413: "The body is too large",
    429: "The trigger has had too many deliveries",
    503: "The store cannot be reached, or the trigger has no secret",
}
router = APIRouter(responses={code: {"model": Failure, "description": text} for code, text in _MEANINGS.items()})


class Received(BaseModel):
    id: str
    """As `trigger show` names it."""
    repeat: bool


@router.post(HOOKS + "{name}", status_code=202, response_model=Received, tags=["triggers"])
async def deliver(name: str, request: Request) -> Response:
    """Deliver a webhook. It is answered once it is stored, also if it is filtered out or a repeat."""
    store, body = request.app.state.client.backend.store, await _body_of(request)
    try:
        delivery, is_new = await in_thread(receive, store, name, request.headers, body)
    except BadSignature as error:
        raise HTTPException(401, f"The delivery was refused: {error}.") from None
    except TooLarge as error:
        return JSONResponse({"error": f"The delivery was refused: {error}."}, 413)
    except TooManyDeliveries as error:
        raise HTTPException(429, f"The delivery was refused: {error}.", {"Retry-After": "60"}) from None
    except NoSecret:
        raise HTTPException(503, "This trigger's secret is missing or wrong. Its owner is shown the cause.") from None
    return JSONResponse({"id": delivery.key[:ID_CHARS], "repeat": not is_new}, 202)


async def _body_of(request: Request) -> bytes | None:
    if int(request.headers.get("content-length", 0)) > MAX_DELIVERY_BYTES:
        return None
    body = bytearray()
    async for part in request.stream():
        body += part
        if len(body) > MAX_DELIVERY_BYTES:
            return None
    return bytes(body)
