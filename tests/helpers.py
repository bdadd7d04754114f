import json
import re
import signal
import time
from contextlib import suppress
from pathlib import Path

import psutil

from perdure import ToolContext, tool
from perdure.client.backend import Unreachable
from perdure.hosting.pulse import _fail_in
from perdure.store.runs import RunContext
from perdure.store.workers import Other, Station
from perdure.testing import Raw, call, say, until

ROOT = Path(__file__).parents[1]
SPACE = "$(readlink /proc/self/ns/pid)"
DIMS_THE_LAMP = call("set_lamp", room="kitchen", level="L1_dim")
"""What `doctor` wants of a model."""


@tool(effect="read")
def page(number: int, size: int = 20) -> str:
    """Fetch a page."""
    return f"page {number} " + "word " * (size // 5)


@tool
def pay(context: ToolContext, cents: int) -> str:
    """Pay, by adding a line to the ledger."""
    with (context.workspace / "ledger").open("a") as file:
        file.write(f"{cents}\n")
    return f"paid {cents}"


@tool
def send_mail(to: str) -> str:
    return "Sent."


def a_run(store):
    return RunContext("uid", "run", "run", 0, store.objects.transcripts("family"), "", 0, None)


def ledger(stack):
    path = stack.folder / "ledger"
    return path.read_text().split() if path.exists() else []


def tree_of(folder):
    """Each path's mode, and its bytes or its link's target."""

    def content(path):
        return str(path.readlink()) if path.is_symlink() else None if path.is_dir() else path.read_bytes()

    return {str(path.relative_to(folder)): (path.lstat().st_mode, content(path)) for path in folder.rglob("*")}


async def pid_in(file):
    """This machine's id for a living process, after `echo $$ {SPACE} > file`. In the sandbox it knows only another."""
    pid, *space = (await until(lambda: file.exists() and file.read_text())).split()
    for each in psutil.pids() if space else ():
        with suppress(OSError):
            ids = re.search(r"NSpid:(.*)", Path(f"/proc/{each}/status").read_text())[1].split()
            if [ids[-1], Path(f"/proc/{each}/ns/pid").readlink().name] == [pid, space[0]]:
                return each
    assert not space, "The process has gone already."
    return int(pid)


def is_gone(pid):
    with suppress(psutil.NoSuchProcess):
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    return True


def last_page(request):
    return int(request.results[-1].split()[1]) if request.results else 0


def pages(count, size=20):
    """A model that reads pages 1 to `count`. It goes by the last result, so compaction does not upset it."""

    def script(request):
        if not request.tools:
            return say("A summary.")
        number = last_page(request)
        return say("done") if number >= count else call("page", number=number + 1, size=size)

    return script


async def waiting_for(run, reason):
    async def status():
        found = await (run.status() if reason == "provider" else run.wait(60))
        assert not found.finished, found
        return found if found.waiting_for == reason and (found.needs_person or reason == "provider") else None

    return await until(status)


async def finished(run):
    async def status():
        found = await run.wait(120)
        return found if found.finished else None

    return await until(status)


async def handle(stack, run_id):
    return (await stack.client.backend.connection()).client.get_workflow_handle(run_id)


async def lose_attempts(stack, run_id):
    """As a worker does that takes this run's for dead."""
    temporal, workflow = (await stack.client.backend.connection()).client, await handle(stack, run_id)
    [attempt] = (await workflow.describe()).raw_description.pending_activities
    assert await _fail_in(temporal, run_id, Other(Station(attempt.last_worker_identity, "", "", 0), time.time(), 0))


def freeze(worker, how=signal.SIGSTOP):
    worker.process.send_signal(how)
    while how == signal.SIGSTOP and psutil.Process(worker.process.pid).status() != psutil.STATUS_STOPPED:
        time.sleep(0.01)  # A signal takes a moment.


async def is_forgotten(stack, workflow_id):
    """Only Temporal's own word counts. On a busy machine a look may time out."""
    with suppress(Unreachable):
        return not await stack.client.backend.describe(workflow_id)
    return False


async def histories(stack, run_id):
    """Each execution of a continue-as-new chain, oldest first."""
    client = (await stack.client.backend.connection()).client
    found, execution = [], None
    while True:
        found.append(await client.get_workflow_handle(run_id, run_id=execution).fetch_history())
        if not (
            execution := found[-1].events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        ):
            return found[::-1]


async def notes(run):
    return [str(note) for step in (await run.story()).steps for note in step.notes]


def json_lines(text):
    return [json.loads(line) for line in text.splitlines() if line.startswith("{")]


def delta(finish=None, **fields):
    return {"choices": [{"index": 0, "delta": fields, "finish_reason": finish}]}


def part(name, arguments, **fields):
    return {"function": {"name": name, "arguments": arguments}, **fields}


def stream(*chunks, finish="stop"):
    return Raw(events=[*chunks, delta(finish), "data: [DONE]\n\n"])
