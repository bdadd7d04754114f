"""`diff`, `undo` and `fork --restore` on real runs."""

import json
import time

import pytest

from perdure import NotDelivered, PerdureError
from perdure.home import home
from perdure.record.report import render
from perdure.snapshots import scanner
from perdure.testing import call, say, until
from tests.helpers import finished, notes, pay, tree_of, waiting_for


def sh(command):
    return call("terminal", command=command)


async def serve(stack, *replies, **settings):
    (stack.folder / "a.txt").write_text("one\n")
    stack.model.replies(*replies)
    await stack.serve(**{"tools": ["files", "terminal", "ask"], "guard": {"shell": "allow"}} | settings)


def text(stack, name="a.txt"):
    return (stack.folder / name).read_text()


async def test_a_finished_run_is_shown_and_undone_step_by_step_and_its_model_is_told(engine):
    edit = call("edit_file", path="a.txt", old="one", new="two")
    await serve(engine, edit, sh("sed -i s/two/three/ a.txt; echo new > b.txt"), "done")
    await finished(run := await engine.submit())
    assert "-one\n+three\n" in (await run.diff()).text
    assert "-two\n+three\n" in (await run.diff(2)).text
    story = await run.story()
    assert [str(file) for file in story.changes.files] == ["modified a.txt", "added b.txt"]
    assert "added b.txt" in render(story)
    undone = await run.undo(1)
    assert (undone.restored, undone.deleted, text(engine)) == (["a.txt"], ["b.txt"], "two\n")
    assert (await run.status()).status == "completed"
    await run.undo(0)
    assert (text(engine), (await run.diff()).text) == ("one\n", "")
    await run.undo(3)
    assert text(engine) == "three\n", "An undo can be undone."
    assert len(engine.model.requests) == 3
    await run.resume("Go on")
    await finished(run)
    assert "as they were after step 1" in engine.model.requests[-1].text


async def test_what_a_person_does_during_a_wait_is_not_the_runs(engine):
    await serve(engine, sh("echo run > b.txt") + call("ask_user", question="?") + sh("echo run > c.txt"), "done")
    await waiting_for(run := await engine.submit(), "question")
    (engine.folder / "a.txt").write_text("mine\n")
    assert (await run.undo(0)).deleted == ["b.txt"]
    assert (await run.status()).waiting_for == "question"
    await run.resume("yes")
    await finished(run)
    assert [file.path for file in (await run.diff()).files] == ["c.txt"]
    assert text(engine) == "mine\n"


async def test_a_run_at_work_is_not_undone(stack):
    await serve(stack, sh("echo two > a.txt"), say("done").held())
    run = await stack.submit()
    await until(lambda: len(stack.model.requests) == 2)
    with pytest.raises(NotDelivered, match="takeover"):
        await run.undo(0)
    await run.takeover()
    with pytest.raises(PerdureError, match="no step 9"):
        await run.undo(9)
    assert (await run.undo(0)).restored == ["a.txt"]


async def test_a_fork_can_start_on_the_files_of_its_step(engine):
    await serve(engine, sh("echo two > a.txt"), sh("echo three > a.txt"), "done")
    await finished(run := await engine.submit())
    engine.model.in_order(sh("cat a.txt; echo fork > b.txt"), "done")
    forked = await run.fork(1, "Again", restore=True, id="fork")
    await finished(forked.run)
    assert engine.model.requests[-1].results[-1] == "two"
    assert (await run.fork(0, restore=True, id="fork")).undone is None, "A repeat does nothing."
    await forked.run.undo(0)
    assert tree_of(engine.folder).keys() == {"a.txt"}
    assert text(engine) == "one\n"


async def test_a_childs_changes_belong_to_the_step_that_delegated(stack):
    def script(request):
        if "the child's task" in request.messages[1]["content"]:
            return "done" if request.turn else sh("echo child > a.txt")
        return [sh("touch b.txt"), call("delegate_task", task="the child's task"), "done"][request.turn]

    await serve(stack, script, tools=["terminal", "delegate"])
    await finished(run := await stack.submit())
    assert "+child" in (await run.diff(2)).text
    assert (await run.undo(1)).restored == ["a.txt"]
    assert (stack.folder / "b.txt").exists()


async def test_past_the_limits_a_run_goes_on_and_says_once_that_it_keeps_only_what_calls_name(engine, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_SNAPSHOT_FILES", 0)
    await serve(engine, sh("echo two > a.txt"), sh("echo three > a.txt"), "done")
    run = await engine.submit()
    assert (await finished(run)).status == "completed"
    assert sum("No snapshot was taken" in note for note in await notes(run)) == 1
    assert "call 1.1 and 1 more" in (await run.diff()).notes[0]
    assert (await run.undo(0)).restored == ["a.txt"]


@pytest.mark.parametrize("settings", [{"tools": [pay]}, {"tools": ["files", pay], "snapshots": False}])
async def test_an_agent_without_snapshots_stores_none_and_undo_says_so(engine, settings):
    await serve(engine, call("pay", cents=1), "done", **settings)
    await finished(run := await engine.submit())
    with pytest.raises(PerdureError, match="has no snapshots"):
        await run.undo(0)


async def test_prune_frees_the_content(stack):
    await serve(stack, sh("echo two > a.txt"), "done")
    await finished(run := await stack.submit())
    snapshots = stack.client.backend.store.snapshots
    [row] = snapshots.of_run((await stack.client.backend.row(run.id)).uid)
    await stack.client.prune(0)
    assert snapshots.missing([row.before, row.after]) == {row.before, row.after}


async def test_a_run_that_was_killed_midway_is_shown_and_undone_and_a_later_edit_survives(stack):
    work = stack.folder / "work"
    for name in ("a.txt", "mine.txt", "lib/deep/b.txt"):
        (work / name).parent.mkdir(parents=True, exist_ok=True)
        (work / name).write_text("one\n")
    (work / "lib/deep/b.txt").chmod(0o600)
    (work / ".git").mkdir()  # The command can see it, and no snapshot does.
    stack.write_agent('workspace = "work"\n[guard]\nshell = "allow"\n[timing]\nheartbeat = 2')
    stack.model.replies(
        call("write_file", path="new.txt", content="new"),
        sh("sed -i s/one/two/ a.txt; rm -r lib; until [ -e .git/go ]; do sleep 0.05; done; rm .git/go"),
        "done",
    )
    before, process = tree_of(work), stack.start("run", "Tidy", "--id", stack.name)
    await until(lambda: not (work / "lib").exists())
    store, gone_at = stack.client.backend.store, time.time()
    row = store.snapshots.of_run((await stack.client.backend.row(stack.name)).uid)[-1]
    await until(lambda: store.claims.watched_at(row.key, 0) > gone_at)
    process.kill()
    killed_at = time.time()
    await until(lambda: time.time() > killed_at + 1)
    (work / ".git/go").touch()
    [ended] = await until(lambda: list(home("calls").glob("*/ended")))
    await until(lambda: time.time() > ended.stat().st_mtime + 0.1)
    (work / "mine.txt").write_text("mine\n")
    shown = await stack.command("diff", stack.name)
    assert all(line in shown.stdout for line in ("+two", "--- a/lib/deep/b.txt", "+++ b/new.txt"))
    undone = await stack.command("undo", stack.name, "--to", "0", "--json")
    assert list(json.loads(undone.stdout)["kept"]) == ["mine.txt"]
    assert tree_of(work) == before | {"mine.txt": (before["mine.txt"][0], b"mine\n")}
    assert len(stack.model.requests) == 2


async def test_an_edit_that_waits_for_approval_is_shown_as_a_diff(stack):
    await serve(stack, call("write_file", path="a.txt", content="one\ntwo\n"), guard={"approve": ["write_file"]})
    [pending] = (await waiting_for(run := await stack.submit(), "approval")).pending
    assert pending.diff == "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1,2 @@\n one\n+two\n"
    assert "\n  │ +two\n" in (await stack.command("status", run.id)).stdout
    assert text(stack) == "one\n"


@pytest.mark.parametrize(
    ("command", "setup", "background"), [("rm a.txt", "cd data", False), ("rm -r a.txt", None, True)]
)
async def test_a_delete_that_the_snapshot_may_not_cover_asks(engine, command, setup, background):
    (engine.folder / ".gitignore").write_text("data")
    (engine.folder / "data").mkdir()
    (engine.folder / "data/a.txt").write_text("rows")
    settings = {"guard": {"shell": "ask_irreversible"}, "tool": {"terminal": {"setup": setup}}}
    await serve(engine, call("terminal", command=command, background=background), "done", **settings)
    assert (await engine.run()).waiting_for == "approval"
