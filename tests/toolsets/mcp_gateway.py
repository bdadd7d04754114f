"""An MCP server of the protocol of 2025 behind a gateway, written out by hand so that it can go wrong in any way."""

import json
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def listing(name, **fields):
    return {"name": name, "inputSchema": {"type": "object"}, **fields}


def text(*texts, **fields):
    return {"content": [{"type": "text", "text": each} for each in texts], **fields}


class Gateway(ThreadingHTTPServer):
    """Each call takes effect, which is to be noted in `calls`. Then `answer` is given the exchange."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Exchange)
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        self.tools, self.calls, self.sessions = [listing("pay")], [], set()
        self.answer = lambda exchange: exchange.result(text("paid"))
        self.instructions = self.refusal = None
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self.shutdown()
        self.socket.close()


class Exchange(BaseHTTPRequestHandler):
    def do_POST(self):
        gateway, self.message = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.session, method = self.headers["Mcp-Session-Id"], self.message.get("method")
        if gateway.refusal:
            self.reply(gateway.refusal)
        elif method == "initialize":
            self.session = uuid.uuid4().hex
            gateway.sessions.add(self.session)
            about = {"protocolVersion": "2025-11-25", "serverInfo": {"name": "bank", "version": "1"}}
            about |= {"instructions": gateway.instructions} if gateway.instructions else {}
            self.result(about | {"capabilities": {"tools": {"listChanged": True}}})
        elif self.session not in gateway.sessions:
            self.reply(404 if self.session else 400)
        elif method == "tools/list":
            self.result({"tools": gateway.tools})
        elif method == "tools/call":
            gateway.calls.append(self.message["params"]["name"])
            gateway.answer(self)
        else:
            self.reply(202)

    def do_GET(self):
        self.session = None
        self.reply(405)

    do_DELETE = do_GET

    def reply(self, status, body="", kind="text/html"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        if self.session:
            self.send_header("Mcp-Session-Id", self.session)
        self.end_headers()
        self.wfile.write(body.encode())

    def result(self, result, *, after=()):
        """As a stream of events, with the notifications `after` which it comes."""
        messages = [*({"method": method} for method in after), {"id": self.message["id"], "result": result}]
        events = [f"data: {json.dumps({'jsonrpc': '2.0', **message})}\n\n" for message in messages]
        self.reply(200, "".join(events), "text/event-stream")

    def error(self, code, status=200):
        body = {"jsonrpc": "2.0", "id": self.message["id"], "error": {"code": code, "message": "Out of cheese"}}
        self.reply(status, json.dumps(body), "application/json")

    def log_message(self, *_):
        pass
