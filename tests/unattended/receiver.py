"""A webhook on loopback."""

import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

SECRET = "whsec_c2lnbi10aGUtbm90aWNlcy1vZi10aGUtdGVzdHM="


@dataclass
class Post:
    path: str
    headers: dict
    content: bytes
    code: int

    @property
    def id(self):
        return self.headers["webhook-id"]

    @property
    def body(self):
        return json.loads(self.content)


class Receiver(ThreadingHTTPServer):
    """`answer` gives the status code for a path."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.posts, self.answer, self.headers = [], lambda path: 200, {}
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def taken(self, event=None):
        """The body of each notice that was taken, once."""
        bodies = {post.id: post.body for post in self.posts if post.code == 200}
        return [body for body in bodies.values() if event in (None, body.get("event"))]

    def handle_error(self, *_):
        """Its clients get killed."""

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        content = self.rfile.read(size := int(self.headers["Content-Length"]))
        if len(content) == size:
            headers = {name.lower(): value for name, value in self.headers.items()}
            self.server.posts.append(post := Post(self.path, headers, content, self.server.answer(self.path)))
            self.send_response(post.code)
            for name, value in self.server.headers.items():
                self.send_header(name, value)
            self.end_headers()

    def log_message(self, *_):
        pass
