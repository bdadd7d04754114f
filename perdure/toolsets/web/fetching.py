"""One GET with its redirects, limited in bytes and time.

It uses a bare transport. A client would add what must not be sent: cookies, and logins.
"""

import asyncio
import ssl
from contextlib import aclosing, suppress
from dataclasses import dataclass

import httpx2
from socksio import SOCKSError

from perdure.errors import ToolError, TryAgain
from perdure.models.address import without_credentials
from perdure.protocol.limits import MAX_FETCH_BYTES, MAX_FETCH_REDIRECTS, MAX_FETCH_SECONDS
from perdure.protocol.text import preview

from .route import Route, route_to

_HEADERS = {"User-Agent": "Perdure", "Accept": "*/*", "Accept-Encoding": "gzip"}
_PACKINGS = {"", "identity", "gzip", "deflate"}
"""One layer only: several could keep the worker unpacking for hours, with no byte to count."""
_PASSING_STATUSES = {408, 429, 500, 502, 503, 504}
_CONNECT_SECONDS = 10
_URL_CHARS = 2000
_ERROR_CHARS = 500


@dataclass
class Download:
    url: httpx2.URL
    """Where the redirects ended."""
    media_type: str
    charset: str
    body: bytes
    note: str = ""


async def download(address: str, allow_hosts: list[str]) -> Download:
    """Raises `ToolError`, which is `TryAgain` if the fault may pass."""
    note = ""
    try:
        async with asyncio.timeout(MAX_FETCH_SECONDS):
            url = httpx2.URL(address.strip())
            for _ in range(MAX_FETCH_REDIRECTS + 1):
                found = await _get(url, await asyncio.to_thread(route_to, url, allow_hosts))
                if isinstance(found, Download):
                    found.note = note
                    return found
                url, note = found, f"Redirected to {preview(str(found), _URL_CHARS)} ."
        failure = ToolError(f"There were over {MAX_FETCH_REDIRECTS} redirects.")
    except TimeoutError:
        failure = ToolError(f"The download took over {MAX_FETCH_SECONDS} s.")
    except (httpx2.InvalidURL, UnicodeError) as error:
        failure = ToolError(f"The URL, or one that it redirects to, is not valid: {preview(str(error))}")
    except ToolError as error:
        failure = error
    raise type(failure)(f"{note} {failure}".strip())


async def _get(url: httpx2.URL, route: Route) -> Download | httpx2.URL:
    """The content, or where a redirect leads."""
    try:
        transport = await asyncio.to_thread(httpx2.AsyncHTTPTransport, proxy=route.proxy or None)
    except (ValueError, httpx2.InvalidURL):
        raise ToolError("The worker's HTTP_PROXY, HTTPS_PROXY or ALL_PROXY names no usable proxy.") from None
    try:
        async with transport, aclosing(await _send(transport, url, route)) as response:
            if response.has_redirect_location:
                return url.join(response.headers["Location"])
            media_type = response.headers.get("Content-Type", "").partition(";")[0].strip().lower()
            if not response.is_success:
                raise await _status_error(response, media_type)
            return Download(url, media_type, response.charset_encoding or "", await _body(response))
    except httpx2.DecodingError as error:
        raise ToolError(f"The content cannot be unpacked: {error}") from None
    except (httpx2.TransportError, SOCKSError, ssl.SSLError) as error:
        through = f" through the proxy at {without_credentials(route.proxy)}" if route.proxy else ""
        why = preview(str(error), _ERROR_CHARS) or type(error).__name__
        is_lasting = "CERTIFICATE_VERIFY_FAILED" in why or (isinstance(error, httpx2.ProxyError) and why[0] == "4")
        raise (ToolError if is_lasting else TryAgain)(f"The connection to {url.host}{through} failed: {why}") from None


async def _send(transport: httpx2.AsyncHTTPTransport, url: httpx2.URL, route: Route) -> httpx2.Response:
    """To the first address that answers, under the URL's own name."""
    headers = {"Host": url.netloc.decode(), **_HEADERS}
    extensions = {"sni_hostname": url.raw_host.decode().rstrip("."), "timeout": {"connect": _CONNECT_SECONDS}}
    *others, last = (
        httpx2.Request("GET", url.copy_with(host=address), headers=headers, extensions=extensions)
        for address in route.connect_to
    )
    for request in others:
        with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
            return await transport.handle_async_request(request)
    return await transport.handle_async_request(last)


async def _body(response: httpx2.Response) -> bytes:
    too_large = ToolError(f"The content is over {MAX_FETCH_BYTES:,} bytes, too large to fetch.")
    if int(response.headers.get("Content-Length", 0)) > MAX_FETCH_BYTES:
        raise too_large
    if (packing := response.headers.get("Content-Encoding", "").lower()) not in _PACKINGS:
        raise ToolError(f'The content is packed as "{preview(packing)}", which was not asked for.')
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_FETCH_BYTES:
            raise too_large
    return bytes(body)


async def _status_error(response: httpx2.Response, media_type: str) -> ToolError:
    """An API often says what was wrong. A page of HTML seldom does."""
    said = ""
    if media_type == "text/plain" or media_type.endswith("json"):
        with suppress(ToolError, httpx2.HTTPError):
            said = preview((await _body(response)).decode(errors="replace"), _ERROR_CHARS)
    status = f"{response.status_code} {httpx2.codes.get_reason_phrase(response.status_code)}".strip()
    kind = TryAgain if response.status_code in _PASSING_STATUSES else ToolError
    return kind(f"The server answered {status}. {said}".strip())
