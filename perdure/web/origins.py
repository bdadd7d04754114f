"""Which names the server answers to, and which pages may send it commands."""

import ipaddress
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

from fastapi import HTTPException, Request

from perdure.errors import PerdureError
from perdure.links import web_link
from perdure.protocol.text import preview

_DEFAULT_PORTS = {"http": 80, "https": 443}


@dataclass(frozen=True)
class Origin:
    scheme: str
    host: str
    port: int

    @classmethod
    def parse(cls, url: str) -> Self | None:
        """`None` unless the URL is a scheme and an address, and nothing else."""
        with suppress(ValueError, KeyError):
            parts = urlsplit(url)
            default_port = _DEFAULT_PORTS[parts.scheme]
            if parts.hostname and "@" not in parts.netloc and not (parts.path or parts.query or parts.fragment):
                return cls(parts.scheme, parts.hostname, parts.port or default_port)
        return None


def public_origin() -> Origin | None:
    """Where people reach the server, such as at a proxy that adds TLS."""
    url = web_link()
    if url and not Origin.parse(url):
        raise PerdureError("PERDURE_WEB_URL must be an address with no path, such as https://agents.example.com")
    return Origin.parse(url or "")


def check_host(request: Request) -> None:
    """Another site can point its own name at this server, so only names of ours will do. An IP address is no name."""
    addressed, public = _addressed(request), request.app.state.public_origin
    if not addressed or not (addressed.host in ("localhost", public and public.host) or _is_ip(addressed.host)):
        host = preview(request.headers.get("host", ""), 80)
        raise HTTPException(400, f'This server does not answer to "{host}". Set PERDURE_WEB_URL to that address.')


def check_origin(request: Request) -> None:
    """Browsers say which site's page sends a request. Other programs say nothing, and have no cookie to abuse."""
    if (origin := request.headers.get("origin")) is not None:
        is_own = (sender := Origin.parse(origin)) and sender in (_addressed(request), request.app.state.public_origin)
    else:
        is_own = request.headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    if not is_own:
        raise HTTPException(
            403, "Nothing was changed: the request came from another site. Behind a proxy, set PERDURE_WEB_URL."
        )


def is_https(request: Request) -> bool:
    """Whether the browser's own connection has TLS, whatever a proxy makes of it."""
    sender, addressed = Origin.parse(request.headers.get("origin", "")), _addressed(request)
    public = request.app.state.public_origin
    seen = sender or (public if public and addressed and public.host == addressed.host else addressed)
    return seen is not None and seen.scheme == "https"


def _addressed(request: Request) -> Origin | None:
    return Origin.parse(f"{request.scope['scheme']}://{request.headers.get('host', '')}")


def _is_ip(host: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(host))
    return False
