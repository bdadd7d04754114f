import os
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from perdure.testing import call


class Machine:
    """A user with a home folder of the test's own, and a workspace in it."""

    def __init__(self, engine):
        self.engine, self.home = engine, engine.folder.resolve() / "home"
        self.workspace = self.home / "work"
        self.workspace.mkdir(parents=True)
        os.environ["HOME"] = str(self.home)
        for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("XDG_CONFIG")]:
            del os.environ[name]
        self.write(".gitconfig", "[user]\nname = Ada\nemail = ada@example.com\n")

    def write(self, name, text="made-up-key", mode=0o644):
        (path := self.home / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(mode)
        return path

    def outside(self, command):
        return subprocess.run(command, shell=True, cwd=self.home, check=True, capture_output=True, text=True).stdout

    def repository(self, name):
        self.write(f"{name}/README", "hello")
        self.outside(f"cd {name} && git init -q -b main && git add -A && git commit -qm first")
        return self.home / name

    async def submit(self, *commands, guard=None, **settings):
        calls = [call("terminal", **({"command": each} if isinstance(each, str) else each)) for each in commands]
        self.engine.model.replies(*calls, "done")
        guard = {"shell": "allow", "stall_steps": 100} | (guard or {})
        await self.engine.serve(**{"workspace": self.workspace, "guard": guard} | settings)
        return await self.engine.submit()

    async def run(self, *commands, **settings):
        """The results, of a run that asked nobody."""
        assert (await (await self.submit(*commands, **settings)).status()).status == "completed"
        return self.results

    @property
    def results(self):
        return self.engine.model.requests[-1].results


@pytest.fixture
def machine(bubblewrap, engine):
    return Machine(engine)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.seen.append((self.requestline, self.headers))
        body = self.server.files.get(Path(self.path).name, b"served")
        self.send_response(200)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_CONNECT(self):
        self.server.seen.append((self.requestline, self.headers))
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    """Starts a server outside the sandbox. It can also stand in for another proxy."""
    servers = []

    def start(host="127.0.0.1", **files):
        servers.append(server := ThreadingHTTPServer((host, 0), _Handler))
        server.seen, server.files, server.address = [], files, f"{host}:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
