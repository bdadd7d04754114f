"""A fresh model server, Temporal server and worker on loopback, and the readings taken from them."""

import asyncio
import atexit
import json
import os
import re
import shutil
import socket
import sqlite3
import sys
import tempfile
import time
from asyncio.subprocess import DEVNULL, PIPE, Process
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from functools import cache
from pathlib import Path

import httpx2
import psutil
from temporalio.client import Client

from benchmarks.release import install_release
from benchmarks.speed.peers import Task
from benchmarks.speed.workload import Arrival, arrivals
from perdure.hosting.programs import TEMPORAL, program
from perdure.hosting.server import SERVER_FLAGS, free_port

ROOT = Path(__file__).resolve().parents[2]
NO_TEMPORAL = {"plain", "langgraph_sqlite", "dbos_sqlite"}
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "LANGCHAIN_TRACING_V2": "false",
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "PERDURE_TOKENIZER": "estimate",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
    "TEMPORAL_VERSION_CHECK_DISABLED": "1",
}


@cache
def _first_release() -> Path:
    atexit.register(shutil.rmtree, folder := tempfile.mkdtemp())
    return install_release(Path(folder), "0.1")


class Rig:
    def __init__(self, peer: str, folder: Path) -> None:
        self.peer, self.folder, self.port, self.model_port = peer, folder, free_port(), free_port()
        self.processes: dict[str, Process] = {}
        self.client: Client | None = None
        # Children get this environment and nothing else, so no real key, proxy or endpoint reaches them.
        self.env = NO_TELEMETRY | {
            "PATH": os.environ["PATH"],
            "HOME": str(folder),
            "BENCH_TEMPORAL": f"127.0.0.1:{self.port}",
            "PYTHONPATH": str(ROOT),
            "OPENAI_BASE_URL": f"http://127.0.0.1:{self.model_port}/v1",
            "OPENAI_API_KEY": "unused",
        }
        if peer == "released":
            self.env["PYTHONPATH"] = f"{_first_release()}{os.pathsep}{ROOT}"

    async def spawn(self, name: str, *argv: object) -> None:
        with (self.folder / f"{name}.log").open("a") as log:
            stdin, stdout = (PIPE, PIPE) if name == "worker" else (DEVNULL, log.fileno())
            self.processes[name] = await asyncio.create_subprocess_exec(
                *map(str, argv), cwd=self.folder, env=self.env, stdin=stdin, stdout=stdout, stderr=log, limit=1 << 22
            )

    async def kill(self, name: str) -> None:
        process = self.processes.pop(name)
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()

    async def start_servers(self) -> None:
        await self.spawn(
            "model", sys.executable, "-m", "benchmarks.speed.model_server", self.model_port, "arrivals.jsonl"
        )
        if self.peer not in NO_TEMPORAL:
            flags = f"server start-dev --headless --db-filename temporal.db --ip 127.0.0.1 --port {self.port}".split()
            await self.spawn("server", await asyncio.to_thread(program, *TEMPORAL), *flags, *SERVER_FLAGS)
            self.client = await connect(self.env["BENCH_TEMPORAL"])
        await listening(self.model_port)

    async def start_worker(self) -> None:
        await self.spawn("worker", sys.executable, "-m", "benchmarks.speed.worker", self.peer)
        await asyncio.wait_for(self.answers(), 120)

    def submit(self, tasks: list[Task]) -> None:
        stdin = self.processes["worker"].stdin
        assert stdin
        stdin.write(json.dumps(tasks).encode() + b"\n")

    async def answers(self) -> list[str]:
        stdout = self.processes["worker"].stdout
        assert stdout
        if not (line := await stdout.readline()):
            raise RuntimeError(f"worker exited: {(self.folder / 'worker.log').read_text()[-2000:]}")
        return list(json.loads(line))

    def arrivals(self, run: str) -> list[Arrival]:
        return [a for a in arrivals(self.folder / "arrivals.jsonl") if a.run == run]

    def requests(self) -> int:
        return len(arrivals(self.folder / "arrivals.jsonl"))

    def heartbeats(self) -> int:
        """As the worker's metrics count them."""
        metrics = httpx2.get(f"http://{self.env['BENCH_METRICS']}/metrics", trust_env=False).text
        counts = re.findall(r'^temporal_request\{.*"RecordActivityTaskHeartbeat".* (\d+)$', metrics, re.MULTILINE)
        return sum(map(int, counts))

    def cpu_seconds(self) -> dict[str, float]:
        return {name: sum(psutil.Process(p.pid).cpu_times()[:2]) for name, p in self.processes.items()}

    def peak_rss_mb(self, name: str) -> float:
        status = Path(f"/proc/{self.processes[name].pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) * 1024 / 1e6

    def rss_mb(self, name: str) -> float:
        return float(psutil.Process(self.processes[name].pid).memory_info().rss / 1e6)

    def side_bytes(self) -> int:
        """Bytes kept outside Temporal: the peer's SQLite pages in use, and offloaded payloads."""
        total = sum(f.stat().st_size for f in (self.folder / "blobs").glob("*"))
        if (path := self.folder / "state.sqlite").exists():
            with closing(sqlite3.connect(path, timeout=30)) as db:
                pages, free, size = (
                    db.execute(f"PRAGMA {p}").fetchone()[0] for p in ("page_count", "freelist_count", "page_size")
                )
            total += (pages - free) * size
        return total

    async def history_bytes(self, run: str) -> int:
        """Summed over the run's continue-as-new chain."""
        total, execution = 0, None
        while self.client:
            handle = self.client.get_workflow_handle(run, run_id=execution)
            total += (await handle.describe()).raw_description.workflow_execution_info.history_size_bytes
            first = await anext(handle.fetch_history_events(page_size=1))
            if not (execution := first.workflow_execution_started_event_attributes.continued_execution_run_id):
                break
        return total


async def listening(port: int) -> None:
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        await asyncio.sleep(0.05)
    raise TimeoutError(f"nothing listens on port {port}")


async def connect(address: str) -> Client:
    async with asyncio.timeout(60):
        while True:
            with suppress(RuntimeError):  # not listening, or not healthy, yet
                return await Client.connect(address)
            await asyncio.sleep(0.1)


@asynccontextmanager
async def open_rig(peer: str, out: Path) -> AsyncIterator[Rig]:
    """Afterwards only the logs and arrivals are kept, under `out`."""
    rig = Rig(peer, Path(tempfile.mkdtemp(prefix=f"{time.strftime('%H%M%S')}-{peer}-", dir=out)).resolve())
    try:
        await rig.start_servers()
        yield rig
    finally:
        for name in reversed(list(rig.processes)):
            await rig.kill(name)
        for path in rig.folder.iterdir():
            if path.is_dir():
                shutil.rmtree(path)
            elif path.suffix not in {".log", ".jsonl"}:
                path.unlink()
