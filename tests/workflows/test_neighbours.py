"""One run cannot harm another, and nothing that work can use up keeps a person from stopping it."""

import asyncio
import os
import select
import subprocess
import sys
import threading
import time

import pytest

from perdure import Client, PerdureError, tool
from perdure.hosting.server import EmbeddedServer, Server
from perdure.protocol.people import Sender
from perdure.record import fork
from perdure.store.audit import Act
from perdure.store.deleting import delete_family
from perdure.testing import call, say, until
from tests.helpers import SPACE, finished, handle, is_gone, page, pid_in, waiting_for

COMMAND = call("terminal", command=f"echo $$ {SPACE} > pid; sleep 100")
TOOLS = """
    import ctypes, os, time
    from pathlib import Path
    from perdure import tool

    def note(name):
        with open("ran", "a") as file:
            file.write(f"{name}\\n")

    @tool(effect="read")
    def hog() -> str:
        note("hog")
        ctypes.PyDLL(None).sleep(3)  # PyDLL keeps the interpreter's lock.
        return "hogged"

    @tool(effect="read")
    def healthy() -> str:
        note("healthy")
        time.sleep(3)
        return "fine"

    @tool(effect="read")
    def guilty() -> None:
        time.sleep(0.5)
        os.kill(os.getpid(), 9)
"""


def by_task(**firsts):
    return lambda request: request.results[0] if request.results else firsts[request.messages[1]["content"]]


async def pid_of_command(stack):
    return await pid_in(stack.folder / "pid")


async def delayed_by(run, delay):
    async def status():
        return found if (found := await run.status()).delay == delay else None

    return await until(status)


async def test_with_every_slot_taken_a_run_says_so_and_stop_and_takeover_work(stack):
    stack.model.script = by_task(command=COMMAND, hang=say("").held())
    await stack.serve(worker={"slots": 2})
    run = await stack.submit("command")
    pid = await pid_of_command(stack)
    for _ in range(4):
        await stack.submit("hang")
    await until(lambda: len(stack.model.requests) == 2)
    await run.stop()
    assert (await finished(run)).status == "stopped"
    assert is_gone(pid)
    await until(lambda: len(stack.model.requests) == 3)  # Any of those that queued may have got the freed slot.
    queued = await stack.submit("hang")
    assert "is busy" in (await delayed_by(queued, "busy_worker")).detail
    await (await handle(stack, queued.id)).signal("takeover")
    await waiting_for(queued, "takeover")


async def test_tools_that_use_up_the_loops_threads_hold_up_nobody(stack):
    go_on, hogs = threading.Event(), []

    @tool(effect="read")
    async def hog() -> None:
        hogs.append(1)
        await asyncio.gather(*(asyncio.to_thread(go_on.wait, 120) for _ in range(40)))

    stack.model.script = by_task(hog=call("hog"), page=call("page", number=1))
    await stack.serve(tools=[hog, page])
    try:
        hogging = await stack.submit("hog")
        await until(lambda: hogs)
        assert (await asyncio.wait_for(stack.run("page"), 60)).status == "completed"
        await hogging.stop()
        assert (await finished(hogging)).status == "stopped"
    finally:
        go_on.set()


async def test_a_read_that_holds_the_interpreter_runs_once_and_its_neighbour_pays_once(stack):
    stack.write_agent('tools = ["tools.py"]\n[timing]\nheartbeat = 2', TOOLS)
    stack.model.script = by_task(hog=call("hog"), ask=say("done").held(reply := threading.Event()))
    await stack.start_worker()
    asking = await stack.submit("ask")
    await until(lambda: stack.model.requests)
    assert (await stack.run("hog")).answer == "hogged"
    reply.set()
    assert (await finished(asking)).answer == "done"
    assert (stack.folder / "ran").read_text() == "hog\n"
    assert sum("ask" in request.messages[1]["content"] for request in stack.model.requests) == 1


async def test_only_the_read_that_kills_the_worker_is_given_up(stack):
    stack.write_agent('tools = ["tools.py"]\n[timing]\nheartbeat = 2', TOOLS)
    stack.model.replies(call("healthy") + call("guilty"), "done")
    run = await stack.submit()
    ending = asyncio.create_task(finished(run))
    while not ending.done():
        worker = await stack.start_worker()
        await until(lambda: ending.done() or worker.process.poll())  # noqa: B023
    healthy, guilty = stack.model.requests[-1].results
    assert (healthy, "worker was lost each time" in guilty) == ("fine", True)


@pytest.mark.parametrize("reader", ["gone", "stalled"])
async def test_a_log_that_nobody_reads_holds_up_no_run(stack, reader):
    stack.write_agent()
    stack.model.replies("done")
    read_end, write_end = os.pipe()
    if reader == "gone":
        os.close(read_end)
    else:
        while select.select([], [write_end], [], 0)[1]:
            os.write(write_end, b"x" * select.PIPE_BUF)
    worker = subprocess.Popen([sys.executable, "-m", "perdure", "worker"], cwd=stack.folder, stderr=write_end)
    try:
        assert (await stack.run()).answer == "done"
    finally:
        worker.kill()
        worker.wait()
        for end in [write_end] if reader == "gone" else [read_end, write_end]:
            os.close(end)


async def test_with_the_store_down_stop_ends_the_command_and_the_run_ends_later(postgres, stack, monkeypatch):
    monkeypatch.setenv("PERDURE_STORE", postgres.new_database())
    stack.model.replies(COMMAND)
    await stack.serve()
    async with await Client.connect() as client:
        run = await client.submit("Go", agent=stack.name)
        pid = await pid_of_command(stack)
        await asyncio.to_thread(postgres.kill)
        try:
            assert (await stack.command("stop", run.id)).returncode == 0
            await until(lambda: is_gone(pid))
            assert (await run.stop()).verdict == "queued"
        finally:
            await asyncio.to_thread(postgres.start)
        assert (await finished(run)).status == "stopped"


async def test_a_run_whose_agent_file_is_gone_can_be_stopped(stack):
    agent = stack.write_agent("[timing]\nheartbeat = 2")
    stack.model.replies(COMMAND)
    process = stack.start("run", "Go", "--id", stack.name)
    pid = await pid_of_command(stack)
    process.kill()
    agent.unlink()
    assert (await stack.command("stop", stack.name)).returncode == 0
    assert (await stack.client.run(stack.name).status()).status == "stopped"
    assert is_gone(pid)


async def test_a_run_says_until_when_it_queues_and_its_places_lapse_when_it_is_stopped(stack):
    calls = sum((call("page", number=number) for number in range(30)), say(""))
    stack.model.script = by_task(many=calls, one=call("page", number=99))
    await stack.serve(tools=[page], tool={"page": {"rate": "1/h"}})
    first = await delayed_by(run := await stack.submit("many"), "rate_limit")
    assert "queues for the rate limit of the tool page, until 20" in first.detail
    await run.stop()
    await finished(run)
    assert (await delayed_by(await stack.submit("one"), "rate_limit")).until == first.until
    stack.name += "-faster"
    await stack.serve(tools=[page], tool={"page": {"rate": "10/s"}})
    assert (await stack.run("one")).status == "completed"


async def test_prune_with_another_temporal_refuses(stack, tmp_path_factory, monkeypatch):
    stack.model.replies(call("ask_user", question="?"))
    await stack.serve()
    await waiting_for(run := await stack.submit(), "question")
    other = EmbeddedServer(tmp_path_factory.mktemp("other"), Server(port=0, ui_port=0))
    try:
        monkeypatch.setenv("TEMPORAL_ADDRESS", (await asyncio.to_thread(other.start)).address)
        async with await Client.connect() as client:
            with pytest.raises(PerdureError, match="this Temporal does not know it"):
                await client.prune(0)
    finally:
        other.stop()
    assert (await run.status()).waiting_for == "question"


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_a_fork_of_a_run_that_is_being_pruned_gets_a_clear_message(stack, monkeypatch, moment):
    stack.model.replies("done")
    await stack.serve()
    await finished(run := await stack.submit())
    fork_point = fork.fork_point

    def racing(store, row, *rest):
        found = fork_point(store, row, *rest) if moment == "after" else None
        delete_family(store.database, row.family, time.time(), Act(Sender(), "delete"))
        return found or fork_point(store, row, *rest)

    monkeypatch.setattr(fork, "fork_point", racing)
    with pytest.raises(PerdureError, match="There is no run"):
        await run.fork(1)
    assert await stack.client.list() == []


@pytest.mark.parametrize("field", ["parent", "uid"])
async def test_an_input_cannot_pass_for_another_run_or_its_child(stack, field):
    stack.model.replies("done")
    await stack.serve()
    await finished(known := await stack.submit())
    given = {"task": "Go", field: stack.client.backend.store.runs.find(known.id).uid}
    temporal = (await stack.client.backend.connection()).client
    await temporal.start_workflow("AgentRun", given, id=stack.name, task_queue=stack.name)
    assert f"`{field}`" in (await finished(stack.client.run(stack.name))).detail
    assert len(stack.model.requests) == 1


async def test_a_cron_workflow_is_refused(stack):
    await stack.serve()
    temporal = (await stack.client.backend.connection()).client
    workflow = await temporal.start_workflow(
        "AgentRun", "Go", id=stack.name, task_queue=stack.name, cron_schedule="@every 1s"
    )
    try:
        first = temporal.get_workflow_handle(stack.name, run_id=workflow.first_execution_run_id)
        ending = await until(lambda: failed(first))
    finally:
        await workflow.terminate()
    assert "perdure schedule add" in ending.workflow_execution_failed_event_attributes.failure.message
    assert stack.model.requests == []


async def failed(workflow):
    last = (await workflow.fetch_history()).events[-1]
    return last if last.HasField("workflow_execution_failed_event_attributes") else None
