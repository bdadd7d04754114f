"""What a batch of 2,000 rows costs against one of 200, with the worker and the command killed halfway through each."""

import asyncio
import csv
import os
import re
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

from perdure.testing import ScriptedModel, Stack
from perdure.testing.isolation import scratch_world
from perdure.testing.stack import Worker

PARALLEL = 8
MAX_RATIOS = {"seconds": 12, "MB in the worker": 2, "MB in the command": 2}
PATIENCE_SECONDS = 300


def order_of(request) -> str:
    return re.search(r"Check order (\w+)", request.text)[1]


class Meter:
    """The peak memory of the processes that it is shown, and their CPU time since the first look."""

    def __init__(self) -> None:
        self.megabytes, self.cpu_seconds = Counter[str](), dict[int, float]()
        self._at_first: dict[int, float] = {}

    def look(self, **processes: Worker) -> None:
        for role, each in processes.items():
            with suppress(psutil.NoSuchProcess):
                process, name = psutil.Process(each.process.pid), f"MB in the {role}"
                self.megabytes[name] = max(self.megabytes[name], process.memory_info().rss / 1e6)
                used = sum(process.cpu_times()[:2])
                self.cpu_seconds[process.pid] = used - self._at_first.setdefault(process.pid, used)


async def run_batch(stack: Stack, meter: Meter, kill_at: float) -> None:
    """With a new worker and a new command, until the command ends or the model has had so many requests."""
    arguments = ["orders.csv", "Check order {order}", "--id", stack.name, "--parallel", str(PARALLEL), "-o", "out.csv"]
    worker, command = stack.spawn("-m", "perdure", "worker"), stack.spawn("-m", "perdure", "batch", *arguments)
    asked = at_first = len(stack.model.requests)
    moved_at = time.monotonic()
    while command.process.poll() is None and asked < kill_at:
        if asked > at_first:  # Starting up costs the same at any size, and would flatter the ratio.
            meter.look(worker=worker, command=command)
        await asyncio.sleep(0.1)
        if asked < (asked := len(stack.model.requests)):
            moved_at = time.monotonic()
        assert time.monotonic() - moved_at < PATIENCE_SECONDS, command.log.read_text() + worker.log.read_text()
    assert command.process.poll() == (None if asked >= kill_at else 0), command.log.read_text()
    command.kill()
    worker.kill()


async def check(stack: Stack, orders: list[str]) -> int:
    """Each row has one run and its own answer. Gives how many requests were in flight at the kill, and sent again."""
    with (stack.folder / "out.csv").open(newline="") as file:
        results = [(row["order"], row["status"], row["answer"]) for row in csv.DictReader(file)]
    assert results == [(order, "completed", f"{order} is fine") for order in orders]
    assert len(await stack.client.list(labels={"batch": stack.name}, limit=None)) == len(orders)
    repeated = len(stack.model.requests) - len(orders)
    assert repeated <= PARALLEL
    return repeated


async def measure(folder: Path, model: ScriptedModel, size: int) -> dict[str, float]:
    model.requests.clear()
    model.script = lambda request: f"{order_of(request)} is fine"
    async with Stack(folder, model) as stack:
        await stack.client.backend.connection()
        stack.write_agent()
        orders, meter, began = [f"A{number}" for number in range(size)], Meter(), time.monotonic()
        (folder / "orders.csv").write_text("\n".join(["order", *orders]))
        for kill_at in (size // 2, float("inf")):
            await run_batch(stack, meter, kill_at)
        figures = {"seconds": time.monotonic() - began, "CPU seconds after start-up": sum(meter.cpu_seconds.values())}
        repeated = await check(stack, orders)
    print(
        f"{size:,} rows: each ran once; {repeated} requests were sent again; load {os.getloadavg()[0]:.1f}", flush=True
    )
    return figures | dict(meter.megabytes)


async def main(folder: Path, model: ScriptedModel, size: int) -> None:
    small, large = [await measure(folder, model, rows) for rows in (size // 10, size)]
    for name in small:
        print(f"{small[name]:.0f} and {large[name]:.0f} {name} ({large[name] / small[name]:.2f} times)")
    if missed := [name for name, most in MAX_RATIOS.items() if large[name] > most * small[name]]:
        sys.exit(f"Grew by more than is allowed: {', '.join(missed)}")


if __name__ == "__main__":
    with scratch_world() as world:
        asyncio.run(main(*world, int(sys.argv[1]) if sys.argv[1:] else 2_000))
