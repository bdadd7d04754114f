"""A scripted model, served over HTTP on loopback. It speaks each API that Perdure does, and is strict."""

import json
import select
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from . import anthropic, openai
from .replies import Raw, Reply, error, say
from .requests import Request

Response = Reply | Raw | str
Script = Callable[[Request], Response]


class ScriptedModel:
    """A model server on loopback that replies as you tell it, and refuses malformed requests."""

    def __init__(self, port: int = 0) -> None:
        self.requests: list[Request] = []
        self.violations: list[str] = []
        """Why requests were refused as malformed."""
        self.names = ["scripted"]
        self.script: Script = lambda _: error(400, "the model has no script")
        self.embed: Callable[[list[str]], list[list[float]]] | None = None
        self.port = port
        self._cache = anthropic.PromptCache()
        self._server: ThreadingHTTPServer | None = None

    @property
    def url(self) -> str:
        """The value for `base_url`."""
        return f"http://127.0.0.1:{self.port}/v1"

    def replies(self, *replies: Response | Script) -> None:
        """Reply by the request's turn, so that a request that is sent again gets the same. The last one repeats."""
        self.script = lambda request: _resolve(replies[min(request.turn, len(replies) - 1)], request)

    def in_order(self, *replies: Response | Script) -> None:
        """Give each request the next reply, whatever it holds. The last one repeats."""
        queue = list(replies)
        self.script = lambda request: _resolve(queue.pop(0) if len(queue) > 1 else queue[0], request)

    def start(self) -> Self:
        """Listen, on the same port as before if there was one."""
        self._server = _Server(("127.0.0.1", self.port), type("Handler", (_Handler,), {"model": self}))
        self.port = self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def stop(self) -> None:
        """Refuse connections, until `start`."""
        if server := self._server:
            self._server = None
            server.shutdown()
            server.server_close()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def respond(self, request: Request) -> Raw:
        """Record the request, check it, and ask the script."""
        if request.path.endswith("/embeddings"):
            vectors = self.embed(request.body["input"]) if self.embed else None
            return Raw({"data": [{"embedding": vector} for vector in vectors]}) if vectors else error(404)
        self.requests.append(request)
        if request.is_anthropic and anthropic.lacks_thinking(request.body):
            # Not every model refuses this, so it is no violation.
            return Raw(anthropic.THINKING_ERROR, 400)
        rules = anthropic.rules(request) if request.is_anthropic else openai.rules(request)
        if problem := next((rule for rule, holds in rules.items() if not holds), None):
            self.violations.append(problem)
            return error(400, f"malformed request: {problem}", type="invalid_request_error")
        response = self.script(request)
        if isinstance(response, Raw):
            return response
        reply = say(response) if isinstance(response, str) else response
        if request.is_anthropic:
            return Raw(events=anthropic.events(reply, request.body, self._cache.usage(request.body, request.tokens)))
        return Raw(events=openai.events(reply, request))


def _resolve(reply: Response | Script, request: Request) -> Response:
    return reply(request) if callable(reply) else reply


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    model: ScriptedModel
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        self._send(Raw({"data": [{"id": name} for name in self.model.names]}), None)

    def do_POST(self) -> None:
        with suppress(ConnectionError):
            data = self.rfile.read(length := int(self.headers["Content-Length"]))
            if len(data) == length:
                request = Request(self.path, json.loads(data), {k.lower(): v for k, v in self.headers.items()})
                self._send(self.model.respond(request), request)

    def _send(self, raw: Raw, request: Request | None) -> None:
        self.send_response(raw.status)
        kind = "application/json" if raw.events is None else "text/event-stream"
        for name, value in ({"Content-Type": kind} | raw.headers).items():
            self.send_header(name, value)
        self.end_headers()
        if raw.events is None:
            self.wfile.write((raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode())
        for event in raw.events or ():
            if not isinstance(event, threading.Event):
                self.wfile.write((event if isinstance(event, str) else f"data: {json.dumps(event)}\n\n").encode())
            elif not self._hold(event) and request:
                request.hung_up_at = time.monotonic()
                return

    def _hold(self, until: threading.Event) -> bool:
        """Returns whether the client is still there."""
        while not until.wait(0.02):
            if select.select([self.connection], [], [], 0)[0]:
                return False
        return True

    def log_message(self, *_: Any) -> None:
        pass
