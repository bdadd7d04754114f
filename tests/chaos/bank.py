"""An MCP server whose tool has an effect: python bank.py PORT. And a gateway in front of it that can fail."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2


class Gateway(ThreadingHTTPServer):
    def __init__(self, bank_port):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        # Each worker leaves a subscription open when it is killed, and those must not use up a pool.
        # Nor is a connection used again, which the bank may be closing just then.
        unlimited = httpx2.Limits(max_connections=None, max_keepalive_connections=0)
        self.bank = httpx2.Client(base_url=f"http://127.0.0.1:{bank_port}", timeout=60, limits=unlimited)
        self.failures = []
        self.url = f"http://127.0.0.1:{self.server_port}/mcp"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *_):
        """Its clients get killed."""


class _Forwarder(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        sent = {name: value for name, value in self.headers.items() if name.lower() != "host"}
        reply = self.server.bank.post(self.path, content=body, headers=sent)
        if b'"tools/call"' in body and self.server.failures:
            reply = httpx2.Response(self.server.failures.pop(), text="The gateway gave up.")
        self.send_response(reply.status_code)
        self.send_header("Content-Type", reply.headers.get("content-type", "text/plain"))
        self.end_headers()
        self.wfile.write(reply.content)

    def log_message(self, *_):
        pass


if __name__ == "__main__":
    from mcp.server import MCPServer

    server = MCPServer("bank", log_level="ERROR")

    @server.tool()
    def wire(entry: str) -> str:
        with open("ledger", "a") as file:  # noqa: PTH123
            file.write(f"{entry}\n")
        return entry

    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]), stateless_http=True, json_response=True)
