"""The rule for hosts, which the sandbox's proxy and `fetch_url` share. It needs only the standard library."""

import ipaddress
import re
import socket
from collections.abc import Iterable
from fnmatch import fnmatchcase

_PATTERN = re.compile(r"(?P<host>\*|(?:\*\.)?[\w-]+(?:\.[\w-]+)*\.?|\[[\da-fA-F:.]+\])(?::(?P<port>\d{1,5}))?")
_NAT64 = ipaddress.ip_network("64:ff9b::/96")
_IPV4_COMPATIBLE = ipaddress.ip_network("::/96")


def checked_pattern(pattern: str) -> str:
    if not _PATTERN.fullmatch(pattern):
        raise ValueError(f'"{pattern}" is not a host. Write it like "example.com", "*.example.com" or "10.0.0.5:8080"')
    return pattern


def normal_host(host: str) -> str:
    host = host.strip("[]").rstrip(".").lower()
    return ".".join(
        label if label.isascii() else f"xn--{label.encode('punycode').decode()}" for label in host.split(".")
    )


def is_allowed(patterns: Iterable[str], host: str, port: int | None = None) -> bool:
    """A pattern with no port allows every port. With no `port`, only the host is judged."""
    return any(
        fnmatchcase(normal_host(host), normal_host(found["host"])) and (not port or int(found["port"] or port) == port)
        for found in filter(None, map(_PATTERN.fullmatch, patterns))
    )


def is_public(address: str) -> bool:
    """`is_global` alone passes multicast, and a private IPv4 address inside an IPv6 one."""
    ip = ipaddress.ip_address(address)
    if isinstance(ip, ipaddress.IPv6Address):
        embedded = ipaddress.IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 or ip in _IPV4_COMPATIBLE else None
        ip = ip.ipv4_mapped or ip.sixtofour or embedded or ip
    return ip.is_global and not ip.is_multicast and not getattr(ip, "is_site_local", False)


def addresses_of(patterns: Iterable[str], host: str, port: int) -> list[str]:
    """Those to connect to. Looking the name up again could give others.

    Raises `PermissionError` for a private one, unless a pattern other than `*` names the host, and `OSError` if the
    name is not known.
    """
    found = [str(each[4][0]) for each in socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)]
    is_named = is_allowed([pattern for pattern in patterns if pattern.partition(":")[0] != "*"], host, port)
    if not is_named and not all(map(is_public, found)):
        raise PermissionError(f"{host} is a private address, and allow_hosts does not name it")
    return list(dict.fromkeys(found))
