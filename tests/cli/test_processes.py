"""`perdure worker --processes N`."""

import json
import signal
from contextlib import suppress

import httpx2
import psutil
import pytest

from perdure.hosting.server import free_port
from perdure.testing import call, until
from tests.helpers import finished, is_gone, ledger

TOOLS = """
import os, time
from perdure import ToolContext, tool

@tool
def pay(context: ToolContext) -> str:
    (context.workspace / "pid").write_text(str(os.getpid()))
    while not (context.workspace / "go").exists():
        time.sleep(0.02)
    (context.workspace / "ledger").write_text("paid")
    return "paid"
"""


@pytest.fixture
async def start(stack):
    async def start(*arguments):
        stack.model.replies(call("pay"), "done")
        stack.write_agent('tools = ["tools.py"]\ntiming.heartbeat = 2', TOOLS)
        worker = await stack.start("worker", "--processes", "2", *arguments).ready()
        started.append(supervisor := psutil.Process(worker.process.pid))
        started.extend(supervisor.children())
        return worker, supervisor

    started = []
    yield start
    for process in [*started, *(child for each in started[:1] if each.is_running() for child in each.children())]:
        if process.is_running():
            process.kill()


async def in_a_call(stack):
    run, file = await stack.submit(), stack.folder / "pid"
    return run, int(await until(lambda: file.exists() and file.read_text()))


def events(worker):
    return [json.loads(line)["event"] for line in worker.log.read_text().splitlines() if line.startswith("{")]


async def test_a_crashed_process_is_replaced_and_a_signal_lets_a_call_finish(stack, start):
    worker, supervisor = await start("--metrics", str(port := free_port()))
    assert all("perdure_" in httpx2.get(f"http://127.0.0.1:{port + number}/metrics").text for number in range(2))
    (crashed := supervisor.children()[0]).kill()
    await until(lambda: len(set(supervisor.children()) - {crashed}) == 2)
    await in_a_call(stack)
    children = supervisor.children()
    for process in (supervisor, *children):  # As systemd sends it.
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGTERM)
    await until(lambda: "worker draining" in events(worker))
    (stack.folder / "go").touch()
    assert (await worker.exited(), ledger(stack)) == (0, ["paid"])
    assert all(is_gone(child.pid) for child in children)
    assert events(worker).count("worker process ended") == 1


async def test_a_second_signal_ends_them_all_at_once(stack, start):
    worker, _ = await start()
    _, pid = await in_a_call(stack)
    worker.process.terminate()
    await until(lambda: "worker draining" in events(worker))
    worker.process.terminate()
    assert (await worker.exited(), is_gone(pid), ledger(stack)) == (128 + signal.SIGKILL, True, [])


async def test_they_drain_if_their_supervisor_is_killed(stack, start):
    worker, supervisor = await start()
    run, _ = await in_a_call(stack)
    children = supervisor.children()
    worker.kill()
    (stack.folder / "go").touch()
    await until(lambda: all(is_gone(child.pid) for child in children))
    await stack.start_worker()
    assert ((await finished(run)).answer, ledger(stack)) == ("done", ["paid"])


async def test_a_signal_ends_a_process_whose_start_hangs(stack):
    stack.write_agent('tools = ["tools.py"]', 'import time\nopen("importing", "w").close()\ntime.sleep(600)')
    worker = stack.start("worker", "--processes", "2")
    await until((stack.folder / "importing").exists)
    worker.process.terminate()
    assert await worker.exited() == 0


async def test_a_mistake_in_the_agent_is_told_once(stack):
    stack.write_agent("tols = []")
    done = await stack.command("worker", "--processes", "3")
    assert (done.returncode, done.stderr.count("unknown key")) == (2, 1)


@pytest.mark.parametrize("arguments", [["--processes", "0"], ["--metrics", "nine"], ["--metrics", "host:"]])
async def test_a_wrong_option_is_refused(stack, arguments):
    done = await stack.command("worker", *arguments)
    assert done.returncode == 2 and arguments[0] in done.stderr and "Traceback" not in done.stderr
