"""Server-sent events. A stream ends when its token is revoked or expires, and when the server does."""

import asyncio
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from fastapi import HTTPException
from sse_starlette import EventSourceResponse
from starlette.types import Receive, Scope, Send

from perdure.client import Client
from perdure.errors import Unavailable
from perdure.protocol.limits import MAX_STREAMS
from perdure.store.tokens import Person

_CHECK_SECONDS = 1
_SEND_SECONDS = 60


class EventStream(EventSourceResponse):
    """The response for any route that streams."""

    def __init__(self, events: AsyncIterable[Any]) -> None:
        super().__init__(events, sep="\n", send_timeout=_SEND_SECONDS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(TimeoutError):  # It was ended here, or its reader has stalled.
            async with asyncio.timeout(None) as ending:
                with scope["app"].state.streams.holding(ending, scope["state"]["person"]):
                    await super().__call__(scope, receive, send)
        if ending.expired():
            await send({"type": "http.response.body"})


class OpenStreams:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._owners: dict[asyncio.Timeout, Person] = {}
        self._checking: asyncio.Task[None] | None = None

    @contextmanager
    def holding(self, ending: asyncio.Timeout, owner: Person) -> Iterator[None]:
        if len(self._owners) >= MAX_STREAMS:
            raise HTTPException(429, f"This server has {MAX_STREAMS} streams open. Close some, or start another.")
        self._checking = self._checking or asyncio.create_task(self._end_revoked())
        self._owners[ending] = owner
        try:
            yield
        finally:
            del self._owners[ending]
            if not self._owners:
                self._checking.cancel()
                self._checking = None

    def end_all(self) -> None:
        for ending in self._owners:
            _end(ending)

    async def _end_revoked(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            with suppress(Unavailable):
                owners, people = dict(self._owners), await self._client.tokens.list()
                for ending, owner in owners.items():
                    if (owner not in people or owner.has_expired) and ending in self._owners:
                        _end(ending)


def _end(ending: asyncio.Timeout) -> None:
    if not ending.expired():
        ending.reschedule(0)
