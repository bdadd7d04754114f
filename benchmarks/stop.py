"""How long `stop` takes to end a shell command, on an idle worker and on one whose slots are all taken."""

import asyncio
import statistics
import time

from perdure.testing import Stack, call, say, until
from perdure.testing.isolation import scratch_world
from tests.helpers import SPACE, is_gone, pid_in

SLOTS = 200
ROUNDS = 5


async def seconds_to_stop(stack: Stack, name: str) -> tuple[float, float]:
    """Until the command is gone, and until the run has ended."""
    pid = await pid_in(stack.folder / name)
    run, began = stack.client.run(name), time.monotonic()
    stopping = asyncio.create_task(run.stop())
    await until(lambda: is_gone(pid))
    gone = time.monotonic() - began
    await stopping
    assert (await run.wait(60)).status == "stopped"
    return gone, time.monotonic() - began


async def measure(stack: Stack, label: str, is_full: bool) -> float:
    names = [f"{label}-{number}" for number in range(ROUNDS)]
    for name in names:
        await stack.submit(name, id=name)
    await until(lambda: all((path := stack.folder / name).exists() and path.read_text() for name in names))
    if is_full:  # More runs than slots, so that each slot that a stop frees is taken again.
        before = len(stack.model.requests)
        for _ in range(SLOTS + 20):
            await stack.submit("hang")
        await until(lambda: len(stack.model.requests) - before >= SLOTS - ROUNDS, 300)
    gone, ended = zip(*[await seconds_to_stop(stack, name) for name in names], strict=True)
    print(
        f"{label}: the command is gone after {statistics.median(gone):.2f} s (at most {max(gone):.2f}), "
        f"and the run has ended after {statistics.median(ended):.2f} s (at most {max(ended):.2f})"
    )
    return statistics.median(gone)


async def main(stack: Stack) -> None:
    def script(request):
        task = request.messages[1]["content"]
        return (
            say("").held()
            if task == "hang"
            else call("terminal", command=f"echo $$ {SPACE} > {task}; sleep 600", timeout=600)
        )

    async with stack:
        stack.model.script = script
        stack.write_agent(f"worker.slots = {SLOTS}")
        await stack.start_worker()
        idle, full = await measure(stack, "idle", False), await measure(stack, "full", True)
        print(f"full against idle: {full / idle:.1f} times")


if __name__ == "__main__":
    with scratch_world() as (folder, model):
        asyncio.run(main(Stack(folder, model)))
