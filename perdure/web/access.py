"""Who is asking. A program sends its token as a bearer, and a browser keeps it in a cookie."""

import asyncio
import time
from collections import deque
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Response

from perdure.client import Client
from perdure.client.tokens import INVITATION
from perdure.errors import Forbidden
from perdure.store.tokens import Person

from .origins import is_https

COOKIE = "perdure_token"
_COOKIE_SECONDS = 30 * 86400
_PAUSE_STEP_SECONDS = 0.05
_COUNTED_FAILURES = 20
_MEMORY_SECONDS = 60
_MAX_WAITING_FAILURES = 30


class Brake:
    """Wrong tokens are answered one at a time, each later than the last. A right token never waits behind them."""

    def __init__(self) -> None:
        self._failures: deque[float] = deque(maxlen=_COUNTED_FAILURES)
        self._one_at_a_time, self._waiting = asyncio.Lock(), 0

    async def pause(self) -> None:
        if self._waiting >= _MAX_WAITING_FAILURES:
            raise HTTPException(429, "Too many wrong tokens. Try again in a minute.", {"Retry-After": "60"})
        self._failures.append(now := time.monotonic())
        recent = sum(now - then < _MEMORY_SECONDS for then in self._failures)
        self._waiting += 1
        try:
            async with self._one_at_a_time:
                await asyncio.sleep(recent * _PAUSE_STEP_SECONDS)
        finally:
            self._waiting -= 1


async def client_of(request: Request) -> Client:
    """One that acts for the request's sender, so that no route can reach what they may not see."""
    client: Client = request.app.state.client
    return client.acting_for(getattr(request.state, "person", None))


async def reader(request: Request) -> Person:
    """The request's sender. Raises a 401 if it has no valid token."""
    if not hasattr(request.state, "person"):
        scheme, _, bearer = request.headers.get("authorization", "").partition(" ")
        if not (token := bearer if scheme.lower() == "bearer" else request.cookies.get(COOKIE)):
            raise HTTPException(401, "Send a token as `Authorization: Bearer TOKEN`. Make one: perdure token add NAME")
        request.state.person = await _owner(request, token)
    person: Person = request.state.person
    return person


async def writer(request: Request) -> Person:
    """The request's sender. Raises a 403 if their token is read-only."""
    if (person := await reader(request)).read_only:
        raise HTTPException(403, f"The token of {person.name} is read-only, so nothing was changed.")
    return person


ClientOf = Annotated[Client, Depends(client_of)]
Reader = Annotated[Person, Depends(reader)]
Writer = Annotated[Person, Depends(writer)]


async def sign_in(request: Request, response: Response, pasted: str) -> Person:
    """Set the cookie, from a token or a link. Raises `HTTPException`: 401 if it is wrong, or 429 amid a flood."""
    token = pasted.rpartition("#token=")[2].strip()
    if token.startswith(INVITATION) and not (token := await (await client_of(request)).tokens.accept(token) or ""):
        await request.app.state.brake.pause()
        raise HTTPException(401, "That link has been used, or is too old. Make a token: perdure token add NAME")
    person = await _owner(request, token)
    # Lax, so that the link in a notification opens signed in. It is safe because a GET changes nothing.
    response.set_cookie(COOKIE, token, _COOKIE_SECONDS, secure=is_https(request), httponly=True, samesite="lax")
    return person


def sign_out(response: Response) -> None:
    response.delete_cookie(COOKIE, httponly=True)


async def _owner(request: Request, token: str) -> Person:
    try:
        person = (await (await client_of(request)).with_token(token)).person
    except Forbidden as error:
        await request.app.state.brake.pause()
        raise HTTPException(401, str(error)) from None
    assert person
    return person
