"""The rule for hosts, which the sandbox's proxy and `fetch_url` share. It needs only the standard library."""

import ipaddress
import os
import re
import socket
from collections.abc import Iterable
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import urlsplit

_PATTERN = re.compile(r"(?P<host>\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?|\[[\da-fA-F:.]+\])(?::(?P<port>\d{1,5}))?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_IPV4_COMPATIBLE = ipaddress.ip_network("::/96")
_DOTTED_NAME = re.compile(r"([\w-]+\.)+[a-z][a-z0-9-]+")
_PRIVATE_ENDINGS = tuple(".localhost .localdomain .local .lan .internal .intranet .corp .home .arpa .svc".split())
LOOPBACK = ("localhost", "127.0.0.1", "::1")
"""To allow one of these names is to allow them all."""
_temporal_servers: set[str] = set()


def is_pattern(text: str) -> bool:
    return bool(_PATTERN.fullmatch(text))


def host_and_port(address: str) -> tuple[str, int | None]:
    """Of a pattern or a URL."""
    with suppress(ValueError):
        parts = urlsplit(address if "://" in address else f"//{address}")
        return parts.hostname or "", parts.port or {"http": 80, "https": 443}.get(parts.scheme)
    return address, 0


def checked_pattern(pattern: str) -> str:
    if not is_pattern(pattern):
        raise ValueError(f'"{pattern}" is not a host. Write it like "example.com", "*.example.com" or "10.0.0.5:8080"')
    return pattern


def normal_host(host: str) -> str:
    host = host.strip("[]").rstrip(".").lower()
    return ".".join(
        label if label.isascii() else f"xn--{label.encode('punycode').decode()}" for label in host.split(".")
    )


def is_allowed(patterns: Iterable[str], host: str, port: int | None = None) -> bool:
    """A pattern with no port allows every port. With no `port`, only the host is judged."""
    names = LOOPBACK if normal_host(host) in LOOPBACK else [normal_host(host)]
    return any(
        fnmatchcase(name, normal_host(found["host"])) and (not port or int(found["port"] or port) == port)
        for found in filter(None, map(_PATTERN.fullmatch, patterns))
        for name in names
    )


def is_named(patterns: Iterable[str], host: str, port: int | None = None) -> bool:
    """Whether a pattern other than `*` allows it, as a private address needs."""
    return is_allowed([pattern for pattern in patterns if pattern.partition(":")[0] != "*"], host, port)


def is_public(address: str) -> bool:
    """`is_global` alone passes multicast, and a private IPv4 address inside an IPv6 one."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        embedded = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 or ip in _IPV4_COMPATIBLE else None
        ip = ip.ipv4_mapped or ip.sixtofour or embedded or ip
    return ip.is_global and not ip.is_multicast and not getattr(ip, "is_site_local", False)


def looks_public(host: str) -> bool:
    """For a name that cannot be looked up, as behind a proxy."""
    return bool(_DOTTED_NAME.fullmatch(name := normal_host(host))) and not name.endswith(_PRIVATE_ENDINGS)


def addresses_of(patterns: Iterable[str], host: str, port: int) -> list[str]:
    """Those to connect to. Looking the name up again could give others.

    Raises `PermissionError` for a private one, unless a pattern other than `*` names the host, and `OSError` if the
    name is not known.
    """
    found = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    if not is_named(patterns, host, port) and not all(map(is_public, found)):
        raise PermissionError(f"{host} is a private address, and allow_hosts does not name it")
    return list(dict.fromkeys(found))


def note_temporal(*addresses: str | None) -> None:
    """This process uses the Temporal server, or its UI, at these."""
    _temporal_servers.update(filter(None, addresses))


def temporal_servers() -> list[str]:
    return sorted({*_temporal_servers, *filter(None, map(os.environ.get, ("TEMPORAL_ADDRESS", "PERDURE_UI_URL")))})


def is_temporal(address: str, port: int, servers: Iterable[str] | None = None) -> bool:
    """Whoever reaches Temporal can steer runs, so no setting allows it. Ask of each address from `addresses_of`.

    It blocks. `servers` is for a process that has not itself connected.
    """
    return port in temporal_ports(address, temporal_servers() if servers is None else servers)


def temporal_ports(address: str, servers: Iterable[str]) -> set[int]:
    """Those of the named servers, and on Linux each port of a Temporal program that runs on this machine."""
    places, ports = _places(address), set()
    for host, port in map(host_and_port, servers):
        ports |= {port or 7233} if places & _places(host) else set()
    if "here" in places:
        listening = listeners()
        for name in Path("/proc").glob("[0-9]*/comm"):
            with suppress(OSError):
                for descriptor in (name.parent / "fd").iterdir() if name.read_bytes().startswith(b"temporal") else ():
                    with suppress(OSError, KeyError):
                        ports.add(listening[descriptor.readlink().name])
    return ports


def listeners() -> dict[str, int]:
    """The ports on which this machine listens, by the name of each socket. Only Linux tells."""
    found: dict[str, int] = {}
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path("/proc/net", table).read_text().splitlines())
            found |= {f"socket:[{row[9]}]": int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
    return found


def _places(host: str) -> set[str]:
    """Its name and addresses. All those of this machine, which are those that can be bound, count as one."""
    places = {f"name {normal_host(host)}"}
    with suppress(OSError, ValueError):
        for *_, found in socket.getaddrinfo(host.strip("[]"), 0, type=socket.SOCK_STREAM):
            ip = ipaddress.ip_address(found[0])
            ip = getattr(ip, "ipv4_mapped", None) or ip
            places.add(str(ip))
            with suppress(OSError), socket.socket(socket.AF_INET if ip.version == 4 else socket.AF_INET6) as trial:
                trial.bind((str(ip), 0))
                places.add("here")
    return places
