"""Whether a URL may be fetched, and where the connection for it goes."""

import socket
from typing import NamedTuple

import httpx2

from perdure import hosts
from perdure.errors import ToolError, TryAgain
from perdure.models.transport import proxy_for

_PORTS = {"http": 80, "https": 443}


class Route(NamedTuple):
    connect_to: list[str]
    """The addresses that were judged. A proxy gets the name, since its own rules go by names."""
    proxy: str = ""


def route_to(url: httpx2.URL, allow_hosts: list[str]) -> Route:
    """Looks the name up, and connects nowhere. Raises `ToolError` for what may not be fetched."""
    if url.scheme not in _PORTS or not url.raw_host:
        raise ToolError("Only a whole URL that starts with https:// or http:// can be fetched.")
    if url.userinfo:
        raise ToolError("A URL with a user name or a password in it is not fetched.")
    host, port = url.raw_host.decode(), _PORTS[url.scheme] if url.port is None else url.port
    if not 0 < port < 2**16:
        raise ToolError(f"There is no port {port}.")
    proxy = proxy_for(url)
    try:
        addresses = hosts.addresses_of(allow_hosts, host, port)
    except PermissionError:
        raise _refusal(url, "is a private address") from None
    except (OSError, UnicodeError) as error:
        if not proxy:
            is_passing = isinstance(error, OSError) and error.errno == socket.EAI_AGAIN
            raise (TryAgain if is_passing else ToolError)(f"The host {host} was not found.") from None
        # Behind a proxy, a machine often cannot look up outside names, so there is only the name to go by.
        if not (hosts.looks_public(host) or hosts.is_named(allow_hosts, host, port)):
            raise _refusal(url, "is not a public name") from None
        addresses = [host]
    if any(hosts.is_temporal(address, port) for address in addresses):
        raise ToolError(f"Refused: {url.netloc.decode()} is the Temporal server, which no setting allows.")
    return Route([host], proxy) if proxy else Route(addresses)


def _refusal(url: httpx2.URL, why: str) -> ToolError:
    return ToolError(
        f"Refused: {url.host} {why}. The agent's owner can allow it, "
        f'by adding "{url.netloc.decode()}" to allow_hosts under [guard] in the agent file.'
    )
