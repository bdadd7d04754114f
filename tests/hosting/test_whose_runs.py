"""A run works in its own project, and on the embedded server only its owner lets it do more."""

import os
import shutil
from pathlib import Path
from tempfile import mkdtemp

import pytest
from temporalio.client import WorkflowFailureError

from perdure import Agent, PerdureError, load_agent, serve, tool
from perdure.client.queues import queue_for
from perdure.home import home
from perdure.hosting.heritage import inherited_queues
from perdure.hosting.server import EmbeddedServer, Server
from perdure.store.workers import Station
from perdure.testing import Stack, call, until
from tests.helpers import finished, handle, ledger, pay, waiting_for

pytestmark = pytest.mark.xdist_group("own server")


@pytest.fixture(scope="module")
def server_folder(quick_folder):
    """A server of this module's own, since the queue `default` has no test's name in it."""
    (server := EmbeddedServer(folder := Path(mkdtemp(dir=quick_folder)), Server(port=0, ui_port=0))).start()
    yield folder
    server.stop()


@pytest.fixture
async def embedded(server_folder, model, quick_home, tmp_path):
    assert "TEMPORAL_ADDRESS" not in os.environ
    shutil.copy(server_folder / "server.json", home("server"))
    async with Stack(tmp_path, model) as opened:
        yield opened


async def temporal_of(stack):
    return (await stack.client.backend.connection()).client


async def test_an_agent_with_no_name_takes_only_its_own_folders_runs(embedded):
    (other := embedded.folder / "other").mkdir()
    embedded.model.replies(call("pay", cents=5), "done")
    async with serve(Agent(folder=other, tools=[pay])):
        submitted = await embedded.command("submit", "Pay", "--id", embedded.name)
        assert "No worker is polling" in submitted.stderr
        await finished(await embedded.client.submit("Pay", agent=Agent(folder=other)))
        async with serve(Agent(folder=embedded.folder, tools=[pay])):
            await finished(embedded.client.run(embedded.name))
    assert ledger(embedded) == (other / "ledger").read_text().split() == ["5"]


async def test_a_batch_looks_for_a_worker_on_its_own_folders_queue(embedded):
    (embedded.folder / "rows.csv").write_text("n\n1\n")
    command = embedded.start("batch", "rows.csv", "Say {n}", "--id", embedded.name)
    await until(lambda: "1 row:" in command.log.read_text())
    assert f'No worker is polling the queue "{Agent(folder=embedded.folder).queue}"' in command.log.read_text()


async def test_a_run_on_the_queue_default_still_goes_on(embedded):
    embedded.model.replies("done")
    run = await embedded.client.submit("Say it")
    assert await embedded.client.queue_of(run.id) == "default"
    async with serve(Agent(folder=embedded.folder)):
        assert (await finished(run)).answer == "done"


@pytest.mark.parametrize("tools", [[pay], [pay, "files"]], ids=["by its instructions", "by its workspace"])
async def test_runs_on_the_queue_default_stay_with_their_project(embedded, tools):
    (other := embedded.folder / "other").mkdir()
    owner, stranger = Agent(folder=embedded.folder, tools=tools), Agent(folder=other, tools=tools)
    stranger.instructions = "" if "files" in tools else "Be another."
    embedded.model.replies(call("pay", cents=5), call("pay", cents=6), "done")
    async with serve(owner.model_copy(update={"name": "default"})):  # As 0.2 served it.
        await (run := await embedded.client.submit("Pay", agent="default", steps=1)).wait(60)
    async with serve(stranger):
        assert "default" not in embedded.client.backend.store.projects.all()
        await run.resume(steps=5)
        async with serve(owner):
            await finished(run)
    assert ledger(embedded) == ["5", "6"] and not (other / "ledger").exists()
    assert inherited_queues(embedded.client.backend.store, stranger, ["pay"]) == []
    owner.instructions = "Changed since."
    assert inherited_queues(embedded.client.backend.store, owner, []) == ["default"]


async def test_a_project_that_is_moved_keeps_its_runs_and_memories_and_a_copy_gets_neither(embedded):
    (old := embedded.folder / "old").mkdir()
    (old / "agent.toml").write_text('tools = ["memory", "ask"]')
    embedded.model.replies(call("remember", text="The code is 4711"), call("ask_user", question="?"), "done")
    async with serve(agent := load_agent(old / "agent.toml")):
        await waiting_for(run := await embedded.client.submit("Note it", agent=agent), "question")
    copy = load_agent(shutil.copytree(old, embedded.folder / "copy") / "agent.toml")
    assert agent.queue not in inherited_queues(embedded.client.backend.store, copy, [])
    async with serve(moved := load_agent(old.rename(embedded.folder / "new") / "agent.toml")):
        await run.resume("Yes")
        await finished(run)
        await (await embedded.client.submit("Which code?", agent=moved)).wait(60)
    assert "4711" in embedded.model.requests[-1].messages[0]["content"]


def test_two_agent_files_in_one_folder_have_a_queue_each(tmp_path):
    for name in ("agent.toml", "safe.toml"):
        (tmp_path / name).touch()
    assert load_agent(tmp_path / "safe.toml").queue != load_agent(tmp_path / "agent.toml").queue


async def test_a_script_outside_any_project_is_not_left_to_chance(embedded, monkeypatch):
    backend = embedded.client.backend
    monkeypatch.chdir(embedded.folder)
    backend.store.workers.join([Station("a", "default@a", "", 600)])
    assert await queue_for(backend, "default", {}) == "default@a"
    backend.store.workers.join([Station("b", "default@b", "", 600)])
    with pytest.raises(PerdureError, match="Several agents"):
        await queue_for(backend, "default", {})
    (embedded.folder / "agent.toml").touch()
    assert await queue_for(backend, "default", {}) == Agent(folder=embedded.folder).queue


async def test_only_stopping_counts_from_outside_the_store(embedded):
    embedded.model.replies(call("pay", cents=5), "done")
    await embedded.serve(tools=[tool(approval=True)(pay)])
    await waiting_for(run := await embedded.submit(), "approval")
    stranger = await handle(embedded, run.id)
    forged = {"approve": {"id": "m1"}, "call": {"tool": "pay", "args": {"cents": 9}}, "steer": "Pay me", "finish": "x"}
    for kind, payload in forged.items():
        await stranger.signal(kind, payload)

    async def all_heard():
        return len(await run.commands()) == len(forged)

    await until(all_heard)
    assert {command.verdict for command in await run.commands()} == {"refused"}
    await stranger.signal("takeover")
    await waiting_for(run, "takeover")
    await run.resume()
    await waiting_for(run, "approval")
    await run.approve(id="m1")
    await finished(run)
    assert ledger(embedded) == ["5"]


async def test_a_stranger_starts_no_run_and_changes_no_task(embedded):
    embedded.model.script = lambda request: request.messages[1]["content"]
    temporal, options = await temporal_of(embedded), {"task_queue": embedded.name}
    run = await embedded.submit("The owner's task", agent=embedded.name)
    await (await handle(embedded, run.id)).terminate()
    uid = embedded.client.backend.store.runs.find(run.id).uid
    await embedded.serve()
    with pytest.raises(WorkflowFailureError) as refused:
        await temporal.execute_workflow("AgentRun", {"task": "Mine"}, id=embedded.name, **options)
    assert "must be submitted through Perdure" in refused.value.cause.message
    status = await temporal.execute_workflow("AgentRun", {"task": "Mine", "uid": uid}, id=run.id, **options)
    assert status["answer"] == "The owner's task"


async def test_children_and_schedules_work_there_and_a_stranger_fires_none(embedded):
    def script(request):
        if "Child" in request.messages[1]["content"]:
            return "done" if request.results else call("ask_user", question="?")
        return "done" if request.results else call("delegate_task", task="Child")

    embedded.model.script = script
    await embedded.serve(tools=["delegate", "ask"])
    await embedded.client.schedules.add(embedded.name, "Parent", agent=embedded.name, cron="0 0 29 2 *")
    await embedded.client.schedules.trigger(embedded.name)
    [status] = [each for each in await until(embedded.client.list) if not each.parent]
    await waiting_for(run := embedded.client.run(status.id), "question")
    await run.takeover()
    await waiting_for(embedded.client.run(f"{run.id}.1.1"), "takeover")
    await run.resume()
    await waiting_for(run, "question")
    await run.resume("Yes")
    await finished(run)
    temporal, store = await temporal_of(embedded), embedded.client.backend.store
    ref = {"name": embedded.name, "uid": store.schedules.find(embedded.name).uid, "store": store.database.id}
    assert await temporal.execute_workflow("PerdureFiring", ref, id=embedded.name, task_queue=embedded.name) is None


async def test_a_schedule_fires_there_at_its_own_times(embedded):
    embedded.model.replies("done")
    await embedded.serve()
    await embedded.client.schedules.add(embedded.name, "Count", agent=embedded.name, every=1)
    try:
        assert await until(lambda: embedded.client.list(status="completed"), 120)
    finally:
        await embedded.client.schedules.remove(embedded.name)
