"""The only way out of the sandbox's network: an HTTP proxy, and mirrors of the allowed ports of this machine."""

import binascii
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from io import BufferedReader
from urllib.parse import unquote, urlsplit

from perdure import hosts

_CONNECT_SECONDS = 30
_MAX_LINE_BYTES = 65_536
_MAX_HEADERS = 200
_MAX_REFUSALS = 10
_REQUEST = re.compile(
    r"(?P<method>[A-Z]+) (?:http://(?:[^/@\s]*@)?)?(?P<authority>(?P<host>[\w.-]{1,253}|\[[\da-fA-F:.]+\])"
    r"(?::(?P<port>\d{1,5}))?)(?P<path>[/?]\S*)? (?P<version>HTTP/1\.[01])\r?\n",
    re.ASCII,
)
_HEADER = re.compile(r"([\w!#$%&'*+.^`|~-]+):([^\r\n]*)\r?\n")
_OURS = ("host", "connection", "keep-alive", "proxy-connection", "proxy-authorization")


class Proxy:
    def __init__(self, allowed: list[str], barred: list[str], upstream: dict[str, str]) -> None:
        """`upstream` has the machine's own proxies, as `urllib.request.getproxies` gives them."""
        self._allowed, self._barred, self._upstream = allowed, barred, upstream
        self.refused: dict[str, bool] = {}
        """The hosts that were refused, and whether a person could allow each."""

    def local_ports(self) -> list[int]:
        """Those of this machine's servers that are allowed. Commands try loopback with no proxy."""
        if not any(hosts.is_named(self._allowed, name) for name in hosts.LOOPBACK):
            return []
        ports = {port for port in hosts.listeners().values() if hosts.is_named(self._allowed, "localhost", port)}
        return sorted(ports - hosts.temporal_ports("127.0.0.1", self._barred)) if ports else []

    def missed(self, ports: set[int]) -> None:
        """Nothing listened on these inside. Where something does outside, that was probably meant."""
        for port in sorted(ports & set(hosts.listeners().values()) if ports else ()):
            self._refusal(f"127.0.0.1:{port}", not hosts.is_temporal("127.0.0.1", port, self._barred))

    def serve(self, listener: socket.socket, mirrors: list[socket.socket]) -> None:
        _in_background(_accept, listener, self._answer)
        for mirror in mirrors:
            _in_background(_accept, mirror, self._mirror)

    def _mirror(self, client: socket.socket, incoming: BufferedReader) -> None:
        with self._connect("localhost", client.getsockname()[1], None) as server:
            _splice(client, incoming, server)

    def _answer(self, client: socket.socket, incoming: BufferedReader) -> None:
        request, headers = _REQUEST.fullmatch(_line(incoming)), list[tuple[str, str]]()
        while (header := _HEADER.fullmatch(line := _line(incoming))) and len(headers) < _MAX_HEADERS:
            headers.append((header[1], header[2].strip()))
        if not request or line.strip() or (port := int(request["port"] or 80)) > 65_535:
            return _reply(client, "400 Bad Request", "The sandbox's proxy takes http:// requests and CONNECT.")
        is_tunnel = request["method"] == "CONNECT"
        via = self._via(request["host"], port, "https" if is_tunnel else "http")
        sizes = [value for name, value in headers if name.lower() in ("content-length", "transfer-encoding")] or ["0"]
        if via and not (len(sizes) == 1 and sizes[0].isdecimal()):
            return _reply(client, "411 Length Required", "Behind another proxy, a request needs a Content-Length.")
        try:
            server = self._connect(request["host"], port, via)
        except _Refused as refusal:
            return _reply(client, "403 Forbidden", str(refusal))
        except (OSError, ValueError) as error:
            return _reply(client, "502 Bad Gateway", f"{request['host']} cannot be reached: {error}")
        with server:
            if via or not is_tunnel:
                server.sendall(_head(request, headers, via))
            if is_tunnel and (not via or _is_granted(server, client)):
                client.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n")
                return _splice(client, incoming, server)
            # Another proxy would take whatever follows the request for a new one, to any host.
            return _splice(client, incoming, server, int(sizes[0]) if via else None)

    def _connect(self, host: str, port: int, via: str | None) -> socket.socket:
        addresses = self._judge(host, port, via)
        places = [(each, port) for each in addresses]
        if via:
            places = [(urlsplit(via).hostname or "", urlsplit(via).port or 80)]
        for place in places[:-1]:
            with suppress(OSError):
                return socket.create_connection(place, _CONNECT_SECONDS)
        return socket.create_connection(places[-1], _CONNECT_SECONDS)

    def _judge(self, host: str, port: int, via: str | None) -> list[str]:
        """The addresses to connect to. A name that is not allowed is not even looked up, which could carry data."""
        name, addresses = host if port in (80, 443) else f"{host}:{port}", []
        try:
            if not hosts.is_allowed(self._allowed, host, port):
                raise PermissionError
            addresses = hosts.addresses_of(self._allowed, host.strip("[]"), port)
        except PermissionError:
            raise self._refusal(name, may_be_allowed=True) from None
        except socket.gaierror:
            if not via:  # Otherwise names may be known only to that proxy.
                raise
            if not (hosts.looks_public(host) or hosts.is_named(self._allowed, host, port)):
                raise self._refusal(name, may_be_allowed=True) from None
        if any(hosts.is_temporal(each, port, self._barred) for each in addresses or [host]):
            raise self._refusal(name, may_be_allowed=False)
        return addresses

    def _via(self, host: str, port: int, scheme: str) -> str | None:
        url = self._upstream.get(scheme) or self._upstream.get("all")
        if not url or hosts.normal_host(host) in hosts.LOOPBACK:
            return None
        from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]  # It is slow to load.

        url = url if "://" in url else f"http://{url}"
        is_bypassed = proxy_bypass_environment(f"{host}:{port}", self._upstream)
        return url if url.startswith("http://") and not is_bypassed else None

    def _refusal(self, name: str, may_be_allowed: bool) -> "_Refused":
        if len(self.refused) < _MAX_REFUSALS:
            self.refused[name] = may_be_allowed
        return _Refused(f"The sandbox does not allow {name}.")


class _Refused(OSError):
    pass


def _head(request: re.Match[str], headers: list[tuple[str, str]], via: str | None) -> bytes:
    """The request as it goes on. `Host` is the one that was judged, and the connection serves no second request."""
    authority, path = request["authority"], "/" + (request["path"] or "").removeprefix("/")
    if request["method"] == "CONNECT":
        target, kept = authority, []
    else:
        target = f"http://{authority}{path}" if via else path
        kept = [f"{name}: {value}" for name, value in headers if name.lower() not in _OURS] + ["Connection: close"]
    if via and (login := urlsplit(via).netloc.rpartition("@")[0]):
        kept.append(f"Proxy-Authorization: Basic {binascii.b2a_base64(unquote(login).encode()).decode().strip()}")
    lines = [f"{request['method']} {target} {request['version']}", f"Host: {authority}", *kept, "", ""]
    return "\r\n".join(lines).encode("latin-1")


def _is_granted(upstream: socket.socket, client: socket.socket) -> bool:
    """Whether the other proxy opened the tunnel. If not, the client gets its answer."""
    head = b""
    while not head.endswith(b"\r\n\r\n") and len(head) < _MAX_LINE_BYTES and (byte := upstream.recv(1)):
        head += byte
    if not (is_granted := head[9:10] == b"2"):
        client.sendall(head)
    return is_granted


def _line(incoming: BufferedReader) -> str:
    return incoming.readline(_MAX_LINE_BYTES).decode("latin-1")


def _reply(client: socket.socket, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    client.sendall(f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n".encode() + body)


def _splice(client: socket.socket, incoming: BufferedReader, server: socket.socket, limit: int | None = None) -> None:
    """Copy both ways until the server is done. The client gets to send `limit` bytes."""

    def send(left: int | None) -> None:
        with suppress(OSError, ValueError):
            while left != 0 and (data := incoming.read1(min(left or 65_536, 65_536))):
                server.sendall(data)
                left = left and left - len(data)
            if left != 0:
                server.shutdown(socket.SHUT_WR)

    server.settimeout(None)
    for each in (client, server):
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    _in_background(send, limit)
    try:
        while data := server.recv(65_536):
            client.sendall(data)
    finally:
        client.shutdown(socket.SHUT_RDWR)  # This also wakes `send`.


def _accept(listener: socket.socket, answer: Callable[[socket.socket, BufferedReader], None]) -> None:
    def serve(client: socket.socket) -> None:
        with suppress(OSError), client, client.makefile("rb") as incoming:
            answer(client, incoming)

    while True:
        try:
            _in_background(serve, listener.accept()[0])
        except (OSError, RuntimeError):  # Out of descriptors or threads, until a connection ends.
            threading.Event().wait(0.1)


def _in_background(function: Callable[..., None], *arguments: object) -> None:
    threading.Thread(target=function, args=arguments, daemon=True).start()
