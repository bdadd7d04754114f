"""A scripted model, served over HTTP on loopback. It speaks each API that Perdure does, and is strict."""

import base64
import json
import select
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self

from perdure.models.counting import estimate
from perdure.protocol import prompts
from perdure.protocol.values import Json

from . import anthropic
from .strictness import anthropic_violation, chat_messages, image_urls, violation


@dataclass
class Reply:
    """What the scripted model answers: a text, calls, or both."""

    text: str = ""
    calls: list[tuple[str, Json | str]] = field(default_factory=list)
    """Names and arguments. Arguments that are a text are sent as they are, broken or not."""
    finish: str | None = None
    hold: threading.Event | None = None
    """The reply does not end until this is set, or the client hangs up."""
    thinking: str = ""
    """By Anthropic's API, it comes with a signature that binds it to the request."""

    def __add__(self, other: "Reply") -> "Reply":
        thinking = self.thinking + other.thinking
        return replace(self, text=self.text + other.text, calls=self.calls + other.calls, thinking=thinking)

    def held(self, until: threading.Event | None = None) -> "Reply":
        """The same reply, which hangs until the event is set."""
        return replace(self, hold=until or threading.Event())


@dataclass
class Raw:
    """A response of your own making: a body, or the events of a stream. A text among those is sent as it is."""

    body: Any = None
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    events: Iterable[Json | str | threading.Event] | None = None


def say(text: str) -> Reply:
    """A reply with this text."""
    return Reply(text)


def think(text: str) -> Reply:
    """Reasoning, to add to a reply: `think("It is in the log.") + call("read_file", …)`."""
    return Reply(thinking=text)


def call(tool: str, /, **arguments: Any) -> Reply:
    """Add replies to make several calls at once, or to think aloud: `say("Let me look.") + call("read_file", …)`."""
    return Reply(calls=[(tool, arguments)])


def error(status: int, message: str = "scripted failure", headers: dict[str, str] | None = None, **fields: Any) -> Raw:
    """An HTTP error in OpenAI's form."""
    return Raw({"error": {"message": message, **fields}}, status, headers or {})


@dataclass
class Request:
    """A request that the scripted model received."""

    path: str
    body: Json
    headers: dict[str, str]
    at: float = field(default_factory=time.monotonic)
    hung_up_at: float | None = None

    @property
    def is_anthropic(self) -> bool:
        """Whether it came by Anthropic's Messages API."""
        return self.path.partition("?")[0].endswith("/messages")

    @property
    def _neutral(self) -> Json:
        return anthropic.as_chat(self.body) if self.is_anthropic else self.body

    @property
    def messages(self) -> list[Json]:
        """The messages in the form of Chat Completions, whichever API was used. Their images are in `images`."""
        return chat_messages(self._neutral)

    @property
    def images(self) -> list[bytes]:
        """The images in all messages, in order."""
        return [base64.b64decode(url.partition(",")[2]) for url in image_urls(self._neutral)]

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer."""
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def results(self) -> list[str]:
        """The tools' results, in order."""
        return [message["content"] for message in self.messages if message["role"] == "tool"]

    @property
    def text(self) -> str:
        """The content of all messages."""
        return "\n".join(message.get("content") or "" for message in self.messages)

    @property
    def turn(self) -> int:
        """How many replies of the model's the request holds, not counting those that Perdure filled in."""
        own = [m for m in self.messages if m["role"] == "assistant" and m.get("content") != prompts.BRIDGE]
        return len(own)

    @property
    def tokens(self) -> int:
        """The estimate that the model reports as its input."""
        calls = [json.dumps(each["function"]) for message in self.messages for each in message.get("tool_calls", [])]
        return estimate(self.text + "".join(calls) + json.dumps(self.body.get("tools", "")))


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
            return Raw(anthropic.error_body(anthropic.NEEDS_THINKING), 400)
        problem = (
            anthropic_violation(request.body, request.headers) if request.is_anthropic else violation(request.body)
        )
        if problem:
            self.violations.append(problem)
            return error(400, f"malformed request: {problem}", type="invalid_request_error")
        response = self.script(request)
        if isinstance(response, Raw):
            return response
        reply = say(response) if isinstance(response, str) else response
        calls = [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in reply.calls]
        if request.is_anthropic:
            usage = self._cache.usage(request.body, request.tokens)
            return Raw(events=anthropic.events(reply, calls, request.body, usage))
        events = _responses_events if request.path.endswith("/responses") else _chat_events
        return Raw(events=events(reply, calls, request.tokens, max(1, estimate(reply.text + str(calls or "")))))


def _resolve(reply: Response | Script, request: Request) -> Response:
    return reply(request) if callable(reply) else reply


def _chat_events(reply: Reply, calls: list[tuple[str, str]], read: int, written: int) -> Iterator[Any]:
    def delta(finish: str | None = None, **fields: Any) -> Json:
        return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}

    if reply.thinking:
        yield delta(reasoning=reply.thinking)
    yield delta(role="assistant", content=reply.text)
    if reply.hold:
        yield reply.hold
    for index, (name, arguments) in enumerate(calls):
        half = len(arguments) // 2
        yield delta(
            tool_calls=[{"index": index, "id": f"c{index}", "function": {"name": name, "arguments": arguments[:half]}}]
        )
        yield delta(tool_calls=[{"index": index, "function": {"arguments": arguments[half:]}}])
    yield delta(reply.finish or ("tool_calls" if calls else "stop"))
    yield {"choices": [], "usage": {"prompt_tokens": read, "completion_tokens": written}}
    yield "data: [DONE]\n\n"


def _responses_events(reply: Reply, calls: list[tuple[str, str]], read: int, written: int) -> Iterator[Any]:
    yield {"type": "response.output_text.delta", "delta": reply.text}
    if reply.hold:
        yield reply.hold
    output: list[Json] = [{"type": "message", "content": [{"type": "output_text", "text": reply.text}]}]
    output += [{"type": "function_call", "call_id": "c", "name": name, "arguments": given} for name, given in calls]
    output[:0] = [{"type": "reasoning", "summary": [{"text": reply.thinking}]}] if reply.thinking else []
    response = {"output": output, "usage": {"input_tokens": read, "output_tokens": written}}
    yield {"type": "response.incomplete" if reply.finish == "length" else "response.completed", "response": response}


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
