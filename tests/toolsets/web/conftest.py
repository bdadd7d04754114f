"""A web site on loopback, and a name server that knows only the test's own names."""

import os
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from perdure.toolsets.web import web_tools


@pytest.fixture(autouse=True)
def names(monkeypatch):
    """Each name's addresses. No other name is looked up, and no proxy of this machine's is used."""
    known, look_up = {"site.test": ["127.0.0.1"]}, socket.getaddrinfo

    def getaddrinfo(host, port, family=0, type=0, proto=0, flags=0):
        addresses = known.get(host, [host])
        return [row for each in addresses for row in look_up(each, port, family, type, proto, socket.AI_NUMERICHOST)]

    monkeypatch.setattr(socket, "getaddrinfo", getaddrinfo)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return known


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self)
        status, headers, body = self.server.pages.get(self.path, (404, {}, b""))
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        with suppress(OSError):
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    do_CONNECT = do_GET

    def log_message(self, *_):
        pass


class Site(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.pages, self.requests = {}, []
        self.host = f"site.test:{self.server_port}"
        self.url = f"http://{self.host}"
        [self.tool] = web_tools([self.host])

    def put(self, body, kind="text/html", path="/", status=200, **headers):
        """The body may be an iterator of bytes."""
        self.pages[path] = status, {"Content_Type": kind, **headers}, body.encode() if isinstance(body, str) else body

    def redirect(self, path, to, **headers):
        self.put("", path=path, status=302, Location=to, **headers)

    async def fetch(self, path="/"):
        return await self.tool(self.url + path)

    async def read(self, body, kind="text/html", **headers):
        self.put(body, kind, **headers)
        return (await self.fetch()).text


@pytest.fixture
def site():
    with Site() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
