"""HTTP to a model server: JSON out, events back, and every failure as a `Fault`.

The `openai` package carries the bytes of every API. It neither retries nor validates.
"""

import asyncio
import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any
from urllib.request import getproxies, proxy_bypass

import httpx2
import openai
import pydantic_core
from socksio import SOCKSError

from perdure.agent.keys import is_loopback
from perdure.errors import PerdureError
from perdure.protocol.values import Json

from .address import Address, without_credentials
from .faults import Fault, ServerError, classify
from .messages import as_dict

CONNECT_SECONDS = 10
_BUSY_STREAMS = 5
_SHORT_REPLY_SECONDS = 0.5
_PAUSE_SECONDS_A_STREAM = 0.016
_MAX_PAUSE_SECONDS = 0.8
_PAUSE_OVER_AGE = 0.2
"""So a short reply is hardly delayed."""
_TICK_SECONDS = 0.2
"""Pauses end on a tick, so that one turn of the event loop serves many streams."""
_FAILURES = (openai.APIError, httpx2.HTTPError, SOCKSError, ServerError, TimeoutError, ValueError, LookupError)


class Transport:
    def __init__(self, address: Address, headers: dict[str, str]) -> None:
        url = httpx2.URL(address.url)
        self._key_name, proxy = address.key_name, without_credentials(proxy_for(url))
        self._server = address.shown + (f" (through the proxy at {proxy})" if proxy else "")
        self._streams = 0
        self.at = f"The model server at {self._server}"
        self._options: openai.RequestOptions = {"headers": {} if address.is_openai else _omissions() | headers}
        self._client = openai.AsyncOpenAI(
            base_url=url.copy_with(query=None),
            default_query=dict(url.params),
            api_key=address.key or "none",
            max_retries=0,
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            # A redirect to another host loses Authorization, but would take a key in any other header along.
            http_client=_http_client(address.url, follows_redirects=not headers or "Authorization" in headers),
        )

    async def close(self) -> None:
        await self._client.close()

    async def get(self, path: str) -> Json:
        return as_dict(await self._client.get(path, cast_to=object, options=self._options))

    async def post(self, path: str, body: Json) -> Json:
        return as_dict(await self._client.post(path, body=body, cast_to=object, options=self._options))

    @asynccontextmanager
    async def stream(self, path: str, body: Json) -> AsyncIterator[AsyncIterator[Json]]:
        stream = await self._client.post(
            path,
            content=pydantic_core.to_json(body),  # The package is slow to convert a long transcript.
            cast_to=object,
            stream=True,
            stream_cls=openai.AsyncStream[object],
            options=self._options,
        )
        self._streams += 1
        try:
            async with stream:
                yield self._paced(_events(stream))
        finally:
            self._streams -= 1

    async def _paced(self, events: AsyncIterator[Json]) -> AsyncIterator[Json]:
        """Waking for each piece of a reply costs more than reading it. So a busy worker lets the pieces gather."""
        loop, has_waited = asyncio.get_running_loop(), asyncio.Event()
        began = loop.time()
        loop.call_soon(has_waited.set)  # That runs only when what has arrived is used up.
        async for event in events:
            yield event
            if has_waited.is_set() and self._streams >= _BUSY_STREAMS and loop.time() > began + _SHORT_REPLY_SECONDS:
                most = min((loop.time() - began) * _PAUSE_OVER_AGE, _MAX_PAUSE_SECONDS)
                pause = min(self._streams * _PAUSE_SECONDS_A_STREAM, most)
                await asyncio.sleep(pause + -(loop.time() + pause) % _TICK_SECONDS)
                has_waited.clear()
                loop.call_soon(has_waited.set)

    @asynccontextmanager
    async def faults(self) -> AsyncIterator[None]:
        """Goes around a request and the reading of its reply."""
        try:
            yield
        except _FAILURES as error:
            raise self._fault(error) from None

    def _fault(self, error: Exception) -> Fault:
        at, cause = self.at, error.__cause__ or error
        match error:
            case openai.APIStatusError():
                body = error.body or ""
                return classify(error.status_code, body, error.response.headers, self._server, self._key_name)
            case TimeoutError() | openai.APITimeoutError():
                return Fault("transient", f"{at} sent nothing for too long.")
            case _ if isinstance(cause, httpx2.ConnectError | httpx2.ProxyError | SOCKSError):
                return Fault("unreachable", f"{at} cannot be reached: {cause}.")
            case openai.APIConnectionError() | httpx2.HTTPError():
                return Fault("transient", f"{at} dropped the connection.")
            case openai.APIError() | ServerError():
                return classify(None, error.body, {}, self._server, self._key_name)
        return Fault("transient", f"{at} sent something that is not a reply: {error}.")


def _omissions() -> dict[str, Any]:
    """The package would send the environment's OpenAI headers to any server."""
    custom = [line.partition(":")[0].strip() for line in os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()]
    return dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom, "Authorization"], openai.omit)


def _http_client(url: str, follows_redirects: bool) -> httpx2.AsyncClient:
    """A server on this machine is reached directly: to a proxy, its address means the proxy's own machine."""
    direct = httpx2.AsyncHTTPTransport(limits=openai.DEFAULT_CONNECTION_LIMITS) if is_loopback(url) else None
    try:
        return openai.DefaultAsyncHttpxClient(transport=direct, follow_redirects=follows_redirects)
    except (ValueError, httpx2.InvalidURL):
        raise PerdureError(
            "HTTP_PROXY, HTTPS_PROXY or ALL_PROXY names a proxy that cannot be used. "
            "Write it as http://, https://, socks5:// or socks5h://, with a host and a port."
        ) from None


def proxy_for(url: httpx2.URL) -> str:
    """The proxy that this machine's settings name for the URL, with its login. Empty if there is none."""
    proxy = getproxies().get(url.scheme) or getproxies().get("all")
    if not proxy or is_loopback(str(url)) or proxy_bypass(url.netloc.decode()):
        return ""
    return proxy if "://" in proxy else f"http://{proxy}"


async def _events(stream: openai.AsyncStream[object]) -> AsyncIterator[Json]:
    """The stream's events or, from a server that answered in one piece, that piece."""
    if not re.search("json|html", stream.response.headers.get("content-type", "")):
        async for event in stream:
            yield as_dict(event)
        return
    text = (await stream.response.aread()).decode(errors="replace")
    try:
        whole = json.loads(text)
    except ValueError:
        raise ServerError(text) from None
    if as_dict(whole).get("error") or not any(map(as_dict(whole).get, ("choices", "output", "stop_reason"))):
        raise ServerError(whole)
    yield whole
