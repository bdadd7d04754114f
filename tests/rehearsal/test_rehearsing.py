"""A rehearsal changes nothing outside the store."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import sqlalchemy as sql

from perdure import PerdureError, ToolError, WaitFor, tool
from perdure.hosting import sweeper
from perdure.snapshots import copying
from perdure.store.tables import effect_keys
from perdure.testing import call
from tests.helpers import finished, pay, tree_of
from tests.rehearsal.shop import rehearse, stand_in
from tests.toolsets.test_mcp_servers import SERVER


async def listed(stack, run):
    return (await stack.client.rehearsal(run.id)).effects


def copies_left():
    return list(Path(os.environ["PERDURE_HOME"]).glob("rehearsals/*/*"))


@pytest.mark.usefixtures("bubblewrap")
async def test_every_kind_of_tool_changes_nothing_and_uses_no_key(stack, shop):
    (stack.folder / "notes.txt").write_text("old\n")
    (stack.folder / "junk").mkdir()
    (stack.folder / "junk" / "a").write_text("a")
    calls = (
        call("buy", item="desk", cents=9000)
        + call("notes_fail")
        + call("edit_file", path="notes.txt", old="old", new="new")
        + call("terminal", command=f"rm -rf junk; echo x > {stack.folder}/whole-path; cat notes.txt")
        + call("execute_code", code="pay(cents=1); write_file(path='by-script', content='s')")
        + call("remember", text="Desks are dear.")
        + call("delegate_task", task="Help")
    )

    def script(request):
        own = (
            call("pay", cents=2) + call("write_file", path="by-child", content="c")
            if request.messages[1]["content"] == "Help"
            else calls
        )
        return "Done." if request.turn else own

    stack.model.script = script
    sets = ["files", "terminal", "code", "memory", "delegate"]
    await stack.serve(tools=[*shop.tools, pay, *sets], mcp={"books": {"command": [sys.executable, SERVER]}})
    before = tree_of(stack.folder)
    status = await (run := await stack.submit(rehearse=True)).wait(60)
    assert (status.status, status.rehearsal) == ("completed", True)
    assert tree_of(stack.folder) == before
    assert shop.done == []
    assert await stack.client.memories() == []
    assert stack.client.backend.store.database.rows(sql.select(effect_keys)) == []
    assert stack.model.requests[-1].results[3] == "new"
    assert copies_left() == []
    tools = ["buy", "notes_fail", "edit_file", "terminal", "pay", "write_file", "remember", "pay", "write_file"]
    assert [each.tool for each in await listed(stack, run)] == tools


async def test_it_asks_nobody_and_notes_what_it_would_have_asked(engine, shop):
    await engine.serve(tools=shop.tools)
    run = await rehearse(engine, call("buy", item="desk", cents=9000))
    [effect] = await listed(engine, run)
    assert effect.reasons == ["it is large"]
    assert effect.arguments == {"item": "desk", "cents": 9000, "express": False}


async def test_a_read_is_real(engine, shop):
    await engine.serve(tools=shop.tools)
    await rehearse(engine, call("price", item="lamp"))
    assert '"cents":4500' in engine.model.requests[-1].results[0]


async def test_a_read_that_would_need_approval_is_not_made(engine, shop):
    await engine.serve(tools=shop.tools, guard={"approve": ["price"]})
    run = await rehearse(engine, call("price", item="lamp"))
    assert shop.lookups == 0
    assert [each.tool for each in await listed(engine, run)] == ["price"]


async def test_a_placeholder_fits_any_type_and_no_read_is_made_with_one(engine, shop):
    def go_on(request):
        return call("book", receipt=stand_in(request, "number")) + call("price", item=stand_in(request, "link"))

    await engine.serve(tools=shop.tools)
    run = await rehearse(engine, call("buy", item="lamp", cents=4500), go_on)
    assert shop.lookups == 0
    assert [list(each.stand_ins.values()) for each in await listed(engine, run)] == [[], ["1.1"], ["1.1"]]


async def test_the_hook_gives_the_result_and_may_say_that_the_call_would_fail(engine):
    @tool
    def order(item: str) -> str:
        raise AssertionError

    @order.rehearse
    def would_order(item: str) -> str:
        if item == "moon":
            raise ToolError("Not for sale.")
        return "Order A-0"

    await engine.serve(tools=[order])
    run = await rehearse(engine, call("order", item="moon") + call("order", item="lamp"))
    assert engine.model.requests[-1].results == ["Error: Not for sale.", "Order A-0"]
    assert [each.arguments for each in await listed(engine, run)] == [{"item": "lamp"}]


async def test_it_leaves_an_event_for_the_real_run(stack):
    @tool(effect="read")
    def reply() -> str:
        raise WaitFor("reply")

    await stack.serve(tools=[reply])
    await stack.client.event("reply", "yes")
    await rehearse(stack, call("reply"))
    await finished(await stack.submit())
    assert stack.model.requests[-1].results == ['"yes"']


async def test_a_persons_call_and_a_fork_rehearse_too(stack, shop):
    stack.model.replies(call("ask_user", question="Which?"), call("buy", item="desk", cents=1), "Done.")
    await stack.serve(tools=[*shop.tools, "ask"])
    await (run := await stack.submit(rehearse=True)).wait(60)
    await run.call("buy", {"item": "lamp", "cents": 1})
    await run.resume("The desk")
    await finished(run)
    assert (await finished((await run.fork(1)).run)).rehearsal
    assert shop.done == []


async def test_with_no_sandbox_a_command_is_only_noted(engine):
    await engine.serve(guard={"sandbox": False})
    run = await rehearse(engine, call("terminal", command=f"touch {engine.folder}/made"))
    assert not (engine.folder / "made").exists()
    assert [each.diff for each in await listed(engine, run)] == [None]


@pytest.mark.usefixtures("bubblewrap")
@pytest.mark.parametrize(
    "arguments",
    [
        {"command": "touch made", "no_sandbox": True},
        {"command": "touch made", "allow_hosts": ["127.0.0.1:9"]},
        {"command": "touch made; git push"},
        {"command": "touch made; git commit -am Made"},
    ],
)
async def test_a_command_that_does_more_than_change_files_is_only_noted(engine, arguments):
    await engine.serve()
    run = await rehearse(engine, call("terminal", **arguments))
    assert [each.diff for each in await listed(engine, run)] == [None]


@pytest.mark.usefixtures("bubblewrap")
async def test_a_command_cannot_write_the_repository_around_the_copy(engine):
    subprocess.run(["git", "init", "-q", home := os.environ["PERDURE_HOME"]], check=True)
    await engine.serve()
    await rehearse(engine, call("terminal", command=f"touch {home}/.git/made"))
    assert not Path(home, ".git", "made").exists()


async def test_a_later_turn_finds_its_changes_in_a_new_copy(stack):
    await stack.serve(tools=["files"], snapshots=False)
    run = await rehearse(
        stack, call("write_file", path="a/b.txt", content="kept"), "Done.", call("read_file", path="a/b.txt")
    )
    await run.send("Read it")
    await finished(run)
    assert "kept" in stack.model.requests[-1].results[-1]
    assert not (stack.folder / "a").exists()


async def test_a_runs_own_folder_is_not_made(engine, shop):
    await engine.serve(tools=shop.tools, workspace="runs/{run_id}")
    await rehearse(engine)
    assert not (engine.folder / "runs").exists()


async def test_a_workspace_that_is_too_large_to_copy_is_refused(engine, monkeypatch):
    monkeypatch.setattr(copying, "MAX_COPY_BYTES", 10)
    (engine.folder / "large").write_text("x" * 11)
    await engine.serve(tools=["files"])
    with pytest.raises(PerdureError, match="smaller `workspace`"):
        await engine.submit(rehearse=True)


async def test_a_home_folder_is_not_copied(engine, monkeypatch):
    monkeypatch.setenv("HOME", str(engine.folder))
    await engine.serve(tools=["files"])
    with pytest.raises(PerdureError, match="holds a home folder"):
        await engine.submit(rehearse=True)


async def test_the_copy_of_a_terminated_rehearsal_is_swept_away(stack, monkeypatch):
    stack.model.replies(call("ask_user", question="Well?"))
    await stack.serve(tools=["files", "ask"])
    await (run := await stack.submit(rehearse=True)).wait(60)
    temporal, store = (await stack.client.backend.connection()).client, stack.client.backend.store
    monkeypatch.setattr(sweeper, "_QUIET_SECONDS", 0)
    await sweeper.sweep(store, temporal)
    assert copies_left()
    await temporal.get_workflow_handle(run.id).terminate()
    await sweeper.sweep(store, temporal)
    assert not copies_left()
