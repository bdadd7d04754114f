"""Everything that a test of an agent needs: a store of its own, a scripted model, workers and commands."""

import asyncio
import inspect
import os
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
from perdure.home import home
from perdure.protocol.status import RunStatus

from .forkserver import ForkedProcess
from .model import ScriptedModel

T = TypeVar("T")
_PATIENCE_SECONDS = 60


async def until(condition: Callable[[], T | Awaitable[T]], seconds: float = _PATIENCE_SECONDS) -> T:
    """Wait for the condition to give something true, and return that."""
    deadline, pause = time.monotonic() + seconds, 0.01
    while True:
        found: Any = condition()
        if found := (await found if inspect.isawaitable(found) else found):
            return found  # type: ignore[no-any-return]
        if time.monotonic() > deadline:
            raise AssertionError(f"Not true after {seconds} s: {inspect.getsource(condition).strip()}")
        await asyncio.sleep(pause := min(pause * 1.3, 0.15))


class Worker:
    """A process that the test started."""

    def __init__(self, process: "subprocess.Popen[bytes] | ForkedProcess", log: Path) -> None:
        self.process, self.log = process, log

    async def ready(self) -> Self:
        """Wait until it serves its agent."""
        try:
            await until(lambda: "worker ready" in self.log.read_text() or self.process.poll() is not None)
        except AssertionError:
            raise AssertionError(f"The worker did not get ready. Its log:\n{self.log.read_text()}") from None
        assert self.process.poll() in (None, -signal.SIGKILL), self.log.read_text()
        return self

    def kill(self) -> None:
        """`kill -9`."""
        self.process.kill()
        self.process.wait()

    async def exited(self) -> int:
        """Wait for its end, and give its exit code."""
        await until(lambda: self.process.poll() is not None)
        return self.process.poll() or 0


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

    async def serve(self, agent: Agent | Path | None = None, *, deps: object = None, **settings: Any) -> None:
        """Serve an agent in this process, with quick retries. `settings` are keys of the agent file."""
        from perdure.serving import serve

        agent = load_agent(agent) if isinstance(agent, Path) else agent or Agent(folder=self.folder)
        given = {key: getattr(agent, key) for key in agent.model_fields_set} | settings
        # This worker cannot die, and a busy machine must not make it look dead.
        timing = {"heartbeat": 20, "retry": 0.02, "outage": 0.2, "drain": 0.01, **settings.get("timing", {})}
        await self._cleanup.enter_async_context(
            serve(Agent(**given | {"name": self.name, "timing": timing}), deps=deps)
        )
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
        if kill_during:
            return await self.start(kill_during, moment, "--agent", str(agent), module="perdure.testing.worker").ready()
        return await self.start("worker", "--agent", str(agent)).ready()

    def start(self, *arguments: str, module: str = "perdure") -> Worker:
        """Start `python -m perdure`, or another module, in an instant. It is killed when the test ends."""
        log = self._new_file("log")
        return self._adopt(ForkedProcess(module, list(arguments), self.folder, (Path(os.devnull), log, log)), log)

    def spawn(self, *arguments: str) -> Worker:
        """Start a fresh Python with these arguments. Like a worker, it is killed when the test ends."""
        with (log := self._new_file("log")).open("w") as file:
            process = subprocess.Popen(
                [sys.executable, *arguments], cwd=self.folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        return self._adopt(process, log)

    def _new_file(self, suffix: str) -> Path:
        return home("processes") / f"{uuid.uuid4().hex[:8]}.{suffix}"

    def _adopt(self, process: "subprocess.Popen[bytes] | ForkedProcess", log: Path) -> Worker:
        self._cleanup.callback((worker := Worker(process, log)).kill)
        return worker

    async def submit(self, task: str = "Do the task.", **options: Any) -> Run:
        """Submit to the agent that was served last."""
        return await self.client.submit(task, **{"agent": self._agent_name, **options})

    async def run(self, task: str = "Do the task.", **options: Any) -> RunStatus:
        """Submit, and wait until the run has finished or needs a person."""
        return await (await self.submit(task, **options)).wait(_PATIENCE_SECONDS)

    async def command(self, *arguments: str, stdin: bytes = b"") -> "subprocess.CompletedProcess[str]":
        """Run `perdure` in the stack's folder."""
        given, out, errors = map(self._new_file, ("in", "out", "log"))
        given.write_bytes(stdin)
        code = await self._adopt(
            ForkedProcess("perdure", list(arguments), self.folder, (given, out, errors)), errors
        ).exited()
        return subprocess.CompletedProcess(arguments, code, out.read_text("utf-8"), errors.read_text("utf-8"))
