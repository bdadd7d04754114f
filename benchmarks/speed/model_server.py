"""A stateless OpenAI-compatible chat-completions server.

The user says `steps=N size=B run=ID`. The server calls `fetch_page(page=i, size=B)` for i = 1..N,
one per turn, then says `done N`. It reads i from the most recent tool result, so a client may
compact its history as long as that result and the `steps=N size=B` text survive.

It answers at once, unless the id holds such as `400in10`: then each reply is 400 pieces over 10 seconds.
A request without tools is for a summary, and gets a short one.

Usage: python -m benchmarks.speed.model_server PORT ARRIVAL_LOG
"""

import asyncio
import json
import re
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from aiohttp import web

from benchmarks.speed.workload import Arrival, record

Json = dict[str, Any]
TASK = re.compile(r"steps=(\d+) size=(\d+)(?: run=([\w-]+))?")
HEAD = {"id": "chatcmpl-bench", "created": 1, "model": "bench"}
PAGE = re.compile(r"page (\d+)(?:\n|\\n)")
PACE = re.compile(r"(\d+)in(\d+)")
LOG = web.AppKey("log", Path)


def text_of(message: Json) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def next_message(steps: int, size: int, page: int, result: str) -> Json:
    if page < 0:
        return {"role": "assistant", "content": f"tool error: {result[:500]}"}
    if page >= steps:
        return {"role": "assistant", "content": f"done {steps}"}
    function = {"name": "fetch_page", "arguments": json.dumps({"page": page + 1, "size": size})}
    call = {"id": f"call_{page + 1}", "type": "function", "function": function}
    return {"role": "assistant", "content": None, "tool_calls": [call]}


def event(chunk: Json) -> str:
    return f"data: {json.dumps({**HEAD, 'object': 'chat.completion.chunk', **chunk})}\n\n"


async def trickle(request: web.Request, ending: web.Response, pieces: int, seconds: int) -> web.StreamResponse:
    response, began = web.StreamResponse(headers={"content-type": "text/event-stream"}), time.monotonic()
    piece = event({"choices": [{"index": 0, "delta": {"content": "word "}, "finish_reason": None}]}).encode()
    await response.prepare(request)
    with suppress(ConnectionError):
        for number in range(1, pieces + 1):
            await asyncio.sleep(began + seconds * number / pieces - time.monotonic())
            await response.write(piece)
        await response.write_eof(str(ending.text).encode())
    return response


def respond(body: Json, message: Json, request_bytes: int) -> web.Response:
    finish = "tool_calls" if "tool_calls" in message else "stop"
    tokens = request_bytes // 4
    usage = {"prompt_tokens": tokens, "completion_tokens": 10, "total_tokens": tokens + 10}
    if not body.get("stream"):
        choice = {"index": 0, "message": message, "finish_reason": finish}
        return web.json_response({**HEAD, "object": "chat.completion", "choices": [choice], "usage": usage})
    for index, call in enumerate(message.get("tool_calls", [])):
        call["index"] = index
    chunks: list[Json] = [
        {"choices": [{"index": 0, "delta": message, "finish_reason": None}]},
        {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}]},
    ]
    if (body.get("stream_options") or {}).get("include_usage"):
        chunks.append({"choices": [], "usage": usage})
    return web.Response(text="".join(map(event, chunks)) + "data: [DONE]\n\n", content_type="text/event-stream")


async def completions(request: web.Request) -> web.StreamResponse:
    at = time.monotonic()
    raw = await request.read()
    body = json.loads(raw)
    messages: list[Json] = body["messages"]
    if not body.get("tools"):
        return respond(body, {"role": "assistant", "content": "Pages were read. []"}, len(raw))
    task = next((t for m in messages if m["role"] != "tool" and (t := TASK.search(text_of(m)))), None)
    if task is None:
        return web.json_response({"error": {"message": "no message says 'steps=N size=B'"}}, status=400)
    result = next((text_of(m) for m in reversed(messages) if m["role"] == "tool"), None)
    page = 0 if result is None else int(found[1]) if (found := PAGE.search(result)) else -1
    record(request.app[LOG], Arrival(task[3] or "", at, page, len(raw), len(result or "")))
    if task[3] and task[3].startswith("waiting"):
        function = {"name": "ask_user", "arguments": '{"question": "Go on?"}'}
        return respond(body, {"role": "assistant", "tool_calls": [{"id": "ask", "function": function}]}, len(raw))
    response = respond(body, next_message(int(task[1]), int(task[2]), page, result or ""), len(raw))
    if pace := PACE.search(task[3] or ""):
        assert body.get("stream"), "This scenario is for peers that stream."
        return await trickle(request, response, int(pace[1]), int(pace[2]))
    return response


if __name__ == "__main__":
    app = web.Application(client_max_size=256 << 20)
    app[LOG] = Path(sys.argv[2])
    app.router.add_post("/v1/chat/completions", completions)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]), backlog=2048, access_log=None, print=None)
