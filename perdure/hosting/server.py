"""The embedded server: Temporal's own development server with its UI, on a database file in the home folder."""

import asyncio
import os
import random
import socket
import subprocess
import threading
import time
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import psutil
from pydantic import BaseModel
from temporalio.api.workflowservice.v1 import UpdateNamespaceRequest
from temporalio.client import Client
from temporalio.service import RPCError

from perdure.errors import Unavailable
from perdure.home import home, locked, make_private
from perdure.processes import birth_of, living
from perdure.protocol.status import SEARCH_ATTRIBUTES

from .programs import TEMPORAL, program

SERVER_FLAGS = (
    # The stock limit on this queue makes each step take 200 ms.
    "--dynamic-config-value=history.transferProcessorMaxPollRPS=10000",
    "--dynamic-config-value=system.enableActivityEagerExecution=true",
    # The stock server fires no timer sooner than a second from now, which adds to each recovery.
    '--dynamic-config-value=history.timerProcessorMaxTimeShift="50ms"',
    "--sqlite-pragma=journal_mode=WAL",
    "--sqlite-pragma=synchronous=FULL",
    *(f"--search-attribute={name}=Keyword" for name in SEARCH_ATTRIBUTES),
)
RETENTION = timedelta(days=90)
_START_SECONDS = 60
_TRIES = 3
_INHERITED = ("PATH", "HOME", "TMPDIR", "GOMAXPROCS")
_DATABASE_FLAG = "--db-filename=temporal.db"


class Server(BaseModel):
    """What is known of the server. Its ports are kept, so that workers find it again after a restart."""

    port: int = 7233
    ui_port: int = 8233
    pid: int | None = None
    """`None` after `server stop`. A dead process here has crashed."""
    birth: str = ""

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def ui(self) -> str:
        return f"http://127.0.0.1:{self.ui_port}"

    def process(self) -> psutil.Process | None:
        if not self.pid:
            return None
        if found := living(self.pid, self.birth):
            return found
        with suppress(psutil.Error):  # Perdure 0.1 noted no birth, and no clock changes a command line.
            if {"start-dev", f"--port={self.port}", _DATABASE_FLAG} <= set(
                (found := psutil.Process(self.pid)).cmdline()
            ):
                return found
        return None


class EmbeddedServer:
    """Its methods block, and are safe when several commands call them at once."""

    def __init__(self, folder: Path | None = None, wanted: Server | None = None) -> None:
        """`wanted` names the ports to try at the first start. Zero is any free one."""
        self._folder, self._wanted = folder or home("server"), wanted or Server()
        self.log = self._folder / "server.log"

    def known(self) -> Server:
        with suppress(OSError, ValueError):
            return Server.model_validate_json((self._folder / "server.json").read_bytes())
        return self._wanted

    def start(self, *, only_if_crashed: bool = False) -> Server:
        with locked(self._folder / "lock"):
            make_private(*self._folder.glob("temporal.db*"), self.log)
            server = self.known()
            if server.process() or (only_if_crashed and not server.pid):
                return server
            for _ in range(_TRIES):  # Another program may take a port between our look and the server's start.
                patience = 3 if server.pid else 0  # A server that was killed holds its ports for a moment.
                server = self._launch(free_port(server.port, patience), free_port(server.ui_port))
                if _becomes_ready(server):
                    return server
                self._end(server)
            said = self.log.read_text(errors="replace").strip().splitlines()[-1:]
            raise Unavailable(f"The Temporal server did not start: {''.join(said)}\nIts log is {self.log}")

    def stop(self) -> bool:
        """Returns whether it was running."""
        with locked(self._folder / "lock"):
            return self._end(self.known())

    def _end(self, server: Server) -> bool:
        self._remember(server.model_copy(update={"pid": None}))
        if not (process := server.process()):
            return False
        for end in (process.terminate, process.kill):
            with suppress(psutil.NoSuchProcess):
                end()
            deadline = time.monotonic() + 5
            while server.process() and time.monotonic() < deadline:
                time.sleep(0.05)
        return True

    def _launch(self, port: int, ui_port: int) -> Server:
        argv = [str(program(*TEMPORAL)), "server", "start-dev", "--ip=127.0.0.1", f"--port={port}"]
        argv += [f"--ui-port={ui_port}", _DATABASE_FLAG, "--log-level=error", *SERVER_FLAGS]
        environment = {name: os.environ[name] for name in _INHERITED if name in os.environ}
        environment |= {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
        self.log.touch(0o600)
        with self.log.open("w") as log:
            process = psutil.Popen(
                argv, cwd=self._folder, env=environment, stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                start_new_session=True, umask=0o077,
            )  # fmt: skip
        server = Server(port=port, ui_port=ui_port, pid=process.pid, birth=birth_of(process))
        threading.Thread(target=process.wait, daemon=True).start()  # Else it would linger as a zombie.
        return self._remember(server)

    def _remember(self, server: Server) -> Server:
        draft = self._folder / "server.json.new"
        draft.touch(0o600)
        draft.write_text(server.model_dump_json())
        draft.replace(self._folder / "server.json")
        return server


def free_port(wanted: int = 0, patience_seconds: float = 0) -> int:
    """The wanted port if it is or becomes free. Else one below those that outgoing connections take."""
    deadline = time.monotonic() + patience_seconds
    while True:
        port = wanted or random.SystemRandom().randrange(20_000, 32_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
        if time.monotonic() < deadline:
            time.sleep(0.05)
        else:
            wanted = 0


def _becomes_ready(server: Server) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while (process := server.process()) and time.monotonic() < deadline:
        with suppress(psutil.Error, RuntimeError, RPCError):
            # Asking the process, not the port, makes sure that it is our server that answers.
            listening = {link.laddr.port for link in process.net_connections() if link.status == psutil.CONN_LISTEN}
            if {server.port, server.ui_port} <= listening:
                asyncio.run(_keep_history(server.address))
                return True
        time.sleep(0.05)
    return False


async def _keep_history(address: str) -> None:
    """The stock server forgets a run a day after its end."""
    request = UpdateNamespaceRequest(namespace="default")
    request.config.workflow_execution_retention_ttl.FromTimedelta(RETENTION)
    await (await Client.connect(address)).workflow_service.update_namespace(request, timeout=timedelta(seconds=5))
