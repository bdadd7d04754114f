"""Everything that a test of an agent needs: a store of its own, a scripted model, workers and commands."""

import asyncio
import inspect
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, Literal, Self, TypeVar

from perdure.agent import Agent, load_agent
from perdure.client import Client, Run
from perdure.protocol.status import RunStatus

from .model import ScriptedModel

T = TypeVar("T")
_PATIENCE_SECONDS = 60


async def until(condition: Callable[[], T | Awaitable[T]], seconds: float = _PATIENCE_SECONDS) -> T:
    """Wait for the condition to give something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        found: Any = condition()
        if found := (await found if inspect.isawaitable(found) else found):
            return found  # type: ignore[no-any-return]
        if time.monotonic() > deadline:
            raise AssertionError(f"Not true after {seconds} s: {inspect.getsource(condition).strip()}")
        await asyncio.sleep(0.03)


class Worker:
    """A process that the test started."""

    def __init__(self, arguments: list[str], folder: Path) -> None:
        self.log = folder / f"process-{uuid.uuid4().hex[:8]}.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, *arguments], cwd=folder, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )

    async def ready(self) -> Self:
        await until(lambda: "worker ready" in self.log.read_text() or self.process.poll() is not None)
        assert self.process.poll() in (None, -signal.SIGKILL), self.log.read_text()
        return self

    def kill(self) -> None:
        """`kill -9`."""
        self.process.kill()
        self.process.wait()

    async def exited(self) -> int:
        await until(lambda: self.process.poll() is not None)
        return self.process.returncode


class Stack:
    """Uses the Temporal server and the home folder that the environment names. The `stack` fixture sets both."""

    client: Client

    def __init__(self, folder: Path, model: ScriptedModel) -> None:
        self.folder, self.model = folder, model
        self.name = f"agent-{uuid.uuid4().hex[:8]}"
        """An agent name that no other test has. It is also a queue, and the server is shared."""
        self._agent_name = self.name
        self._cleanup = AsyncExitStack()

    async def __aenter__(self) -> Self:
        self.client = await self._cleanup.enter_async_context(await Client.connect())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._cleanup.aclose()

    async def serve(self, agent: Agent | Path | None = None, **settings: Any) -> None:
        """Serve an agent in this process, with quick retries. `settings` are keys of the agent file."""
        from perdure.serving import serve

        agent = load_agent(agent) if isinstance(agent, Path) else agent or Agent(folder=self.folder)
        given = {key: getattr(agent, key) for key in agent.model_fields_set} | settings
        timing = {"retry": 0.02, "outage": 0.2, "drain": 0.01, **settings.get("timing", {})}
        await self._cleanup.enter_async_context(serve(Agent(**given | {"name": self.name, "timing": timing})))
        self._agent_name = self.name

    def write_agent(self, toml: str = "", tools: str = "") -> Path:
        """Write agent.toml, and tools.py if there is code for it, in the stack's folder."""
        if tools:
            (self.folder / "tools.py").write_text(inspect.cleandoc(tools), encoding="utf-8")
        (path := self.folder / "agent.toml").write_text(f'name = "{self.name}"\n{toml}', encoding="utf-8")
        return path

    async def start_worker(
        self, agent: Path | None = None, *, kill_during: str | None = None, moment: Literal["before", "after"] = "after"
    ) -> Worker:
        """Serve an agent file in a process of its own.

        With `kill_during`, the process gets `kill -9` in the first call of that tool: `before` its function starts,
        or `after` it has returned and before the result is recorded.
        """
        agent = (agent or self.folder / "agent.toml").absolute()
        self._agent_name = load_agent(agent).name
        program = ["perdure.testing.worker", kill_during, moment] if kill_during else ["perdure", "worker"]
        return await self.spawn("-m", *program, "--agent", str(agent)).ready()

    def spawn(self, *arguments: str) -> Worker:
        """Start Python with these arguments. The process is killed when the test ends."""
        worker = Worker(list(arguments), self.folder)
        self._cleanup.callback(worker.kill)
        return worker

    async def submit(self, task: str = "Do the task.", **options: Any) -> Run:
        """Submit to the agent that was served last."""
        return await self.client.submit(task, **{"agent": self._agent_name, **options})

    async def run(self, task: str = "Do the task.", **options: Any) -> RunStatus:
        """Submit, and wait until the run has finished or needs a person."""
        return await (await self.submit(task, **options)).wait(_PATIENCE_SECONDS)

    async def command(self, *arguments: str, stdin: bytes = b"") -> "subprocess.CompletedProcess[str]":
        """Run `perdure` in the stack's folder."""
        argv = [sys.executable, "-m", "perdure", *arguments]
        done = await asyncio.to_thread(
            subprocess.run, argv, cwd=self.folder, input=stdin, capture_output=True, timeout=2 * _PATIENCE_SECONDS
        )
        return subprocess.CompletedProcess(argv, done.returncode, done.stdout.decode(), done.stderr.decode())
