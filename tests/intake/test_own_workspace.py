import os
import shutil
import subprocess
from contextlib import suppress

import pytest

from perdure import NotDelivered, PerdureError
from perdure.home import is_locked, locked
from perdure.hosting.folders import RunFolder
from perdure.testing import call, until
from tests.helpers import finished

OWN = {"workspace": "runs/{run_id}", "tools": ["files"]}
HELD = "echo once >> count; while [ ! -e go ]; do sleep 0.05; done; echo Ready > AGENTS.md"


def git(folder, *arguments):
    who = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *who, *arguments], cwd=folder, check=True, capture_output=True, text=True).stdout


def project(folder, is_repository=False):
    (source := folder / "shop").mkdir()
    (source / "cart.py").write_text("one\n")
    if is_repository:
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            git(source, *command)
    (source / ".env").write_text("private")
    return source


@pytest.mark.parametrize("kind", ["folder", "repository", "url"])
async def test_it_is_filled_and_prepared_before_the_prompt_and_the_first_snapshot(engine, kind):
    source = project(engine.folder, kind != "folder")
    engine.model.replies(
        call("read_file", path="cart.py"), call("write_file", path="cart.py", content="two\n"), "Done."
    )
    prepare = 'echo "Notes of $PERDURE_RUN_ID" > AGENTS.md'
    await engine.serve(**OWN, workspace_from=source.as_uri() if kind == "url" else "shop", prepare=prepare)
    run = await engine.submit(id="r")
    assert "Notes of r" in engine.model.requests[0].text
    assert [each.path for each in (await run.diff()).files] == ["cart.py"]
    assert (source / "cart.py").read_text() == "one\n"
    assert (engine.folder / "runs/r/.env").exists() == (kind == "folder")
    assert all(each.stat().st_nlink == 1 for each in engine.folder.glob("runs/r/.git/objects/??/*"))


async def test_a_copy_of_the_agents_folder_lacks_the_other_runs_and_children_share_it(engine):
    engine.model.replies(
        lambda request: "Done." if "Child" in request.text else call("delegate_task", task="Child"), "Done."
    )
    await engine.serve(**OWN | {"tools": ["delegate"]}, workspace_from=".", prepare="echo once >> count")
    for name in "ab":
        assert (await engine.run(id=name)).status == "completed"
    assert {path.name: path.read_text() for path in (engine.folder / "runs/b").iterdir()} == {"count": "once\n"}


async def test_prepare_runs_in_the_sandbox_with_no_secret_and_no_setup(engine, bubblewrap):
    engine.model.replies("Done.")
    os.environ["SHOP_API_KEY"] = "k3y-of-the-shop"
    prepare = f"env > seen; touch {engine.folder}/outside; true"
    await engine.serve(**OWN | {"tools": ["terminal"]}, prepare=prepare, tool={"terminal": {"setup": "false"}})
    await engine.run(id="r")
    assert "k3y" not in (engine.folder / "runs/r/seen").read_text() and not (engine.folder / "outside").exists()


async def test_a_rehearsal_is_applied_to_the_folder_that_was_made_for_it(stack):
    project(stack.folder)
    stack.model.replies(call("edit_file", path="cart.py", old="one", new="two"), "Done.")
    await stack.serve(**OWN, workspace_from="shop", prepare="echo once >> count")
    await finished(run := await stack.submit(rehearse=True))
    assert (stack.folder / "runs" / run.id / "cart.py").read_text() == "one\n"
    await run.apply()
    assert [(stack.folder / "runs" / run.id / name).read_text() for name in ("cart.py", "count")] == ["two\n", "once\n"]


async def test_prepare_outlives_its_worker_and_runs_once(stack):
    stack.model.replies("Done.")
    stack.write_agent(f'tools = []\nworkspace = "runs/{{run_id}}"\nprepare = "{HELD}"')
    worker, run = await stack.start_worker(), await stack.submit()
    await until((count := stack.folder / "runs" / run.id / "count").exists)
    worker.kill()
    count.with_name("go").touch()
    await stack.start_worker()
    assert (await finished(run)).status == "completed"
    assert count.read_text() == "once\n" and "Ready" in stack.model.requests[0].text


async def test_a_prepare_that_fails_says_why_and_resume_tries_it_in_a_new_folder(stack):
    source, tries = project(stack.folder), stack.folder / "tries"
    stack.model.replies("Done.")
    prepare = f"echo try >> {tries}; echo once >> count; cat wanted"
    await stack.serve(**OWN, workspace_from="shop", prepare=prepare, guard={"sandbox": False})
    status = await finished(run := await stack.submit())
    assert status.status == "failed" and "wanted: No such file" in status.detail
    assert (stack.model.requests, tries.read_text()) == ([], "try\n")
    (source / "wanted").touch()
    await run.resume()
    await until(lambda: stack.model.requests)
    assert (stack.folder / "runs" / run.id / "count").read_text() == "once\n"


async def _is_preparing(run):
    return (await run.status()).delay == "preparing"


async def test_a_folder_that_is_gone_by_the_next_turn_is_made_afresh_or_the_message_is_refused(stack):
    source = project(stack.folder)
    stack.model.replies("One.", "Two.")
    await stack.serve(**OWN, workspace_from="shop", prepare="cat cart.py")
    await finished(run := await stack.submit())
    shutil.rmtree(stack.folder / "runs")
    (source / "cart.py").rename(source / "moved")
    with suppress(NotDelivered):
        await run.send("Lost")
    assert "`prepare` failed" in (await until(lambda: _refused(run))).reason
    await finished(run)
    (source / "moved").rename(source / "cart.py")
    await run.send("More")
    await until(lambda: len(stack.model.requests) == 2)
    assert "made afresh" in stack.model.requests[1].text and (stack.folder / "runs" / run.id / "cart.py").exists()


async def test_stop_ends_prepare(stack):
    await stack.serve(**OWN, prepare=HELD)
    run = await stack.submit()
    await until((stack.folder / "runs" / run.id / "count").exists)
    assert await until(lambda: _is_preparing(run))
    await run.stop()
    assert (await finished(run)).status == "stopped"
    await until((stack.folder / "runs/.perdure" / f"{run.id}.prepare/ended").exists)
    assert stack.model.requests == []


async def test_delete_and_prune_remove_only_a_folder_that_perdure_made(stack):
    stack.model.replies(call("write_file", path="a.txt", content="x"), "Done.")
    await stack.serve(**OWN)
    names = [f"{stack.name}-{each}" for each in ("deleted", "pruned", "given")]
    (stack.folder / "runs" / names[2]).mkdir(parents=True)
    for name in names:
        await stack.run(id=name)
    await stack.client.run(names[0]).delete()
    assert sorted(each.parent.name for each in stack.folder.glob("runs/*/a.txt")) == sorted(names[1:])
    await stack.client.prune(0)
    assert sorted(each.name for each in (stack.folder / "runs").rglob("*")) == ["a.txt", names[2]]


def test_a_folder_is_held_although_the_last_other_mark_has_just_gone(tmp_path, monkeypatch):
    def too_late(lock):
        monkeypatch.setattr("perdure.hosting.folders.locked", locked)
        lock.parent.rmdir()
        return locked(lock)

    monkeypatch.setattr("perdure.hosting.folders.locked", too_late)
    with (folder := RunFolder(tmp_path / "run")).held():
        assert is_locked(folder.beside("lock"))


async def test_a_worker_removes_the_folder_of_a_run_that_was_deleted_elsewhere(stack, monkeypatch):
    monkeypatch.setattr("perdure.client.erasing.remove_left_folders", lambda *_: None)
    monkeypatch.setattr("perdure.hosting.sweeper._SWEEP_SECONDS", 0.1)
    stack.model.replies("Done.")
    await stack.serve(**OWN)
    await finished(run := await stack.submit())
    assert (stack.folder / "runs" / run.id).is_dir()
    await run.delete()
    await until(lambda: not (stack.folder / "runs" / run.id).exists())


async def test_a_folder_that_is_there_is_never_written_over(stack):
    project(stack.folder)
    (mine := stack.folder / "runs" / stack.name).mkdir(parents=True)
    (mine / "thesis.txt").write_text("mine")
    await stack.serve(**OWN, workspace_from="shop")
    assert "is there already" in (await stack.run(id=stack.name)).detail
    await stack.client.run(stack.name).delete()
    assert [each.name for each in mine.iterdir()] == ["thesis.txt"]


async def test_a_folder_that_a_person_makes_after_a_failed_clone_stays_theirs(stack):
    await stack.serve(**OWN, workspace_from=(stack.folder / "missing").as_uri())
    status = await finished(run := await stack.submit())
    assert "cannot be cloned" in status.detail
    (mine := stack.folder / "runs" / run.id).mkdir()
    with suppress(NotDelivered):  # If the verdict comes in time.
        await run.resume()
    assert "is there already" in (await until(lambda: _refused(run))).reason
    await finished(run)
    await run.delete()
    assert mine.is_dir()


async def _refused(run):
    return next((each for each in await run.commands() if each.verdict == "refused"), None)


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"workspace_from": "."}, "need a folder for each run"),
        ({"prepare": "make"}, "need a folder for each run"),
        (OWN | {"workspace_from": "https://me:pw@example.com/a.git"}, "must have no login"),
        (OWN | {"workspace_from": "missing"}, "is not a folder"),
        ({"workspace": "run-{run_id}", "workspace_from": "."}, "the other runs' folders"),
    ],
)
async def test_settings_that_cannot_work(engine, settings, why):
    with pytest.raises((PerdureError, ValueError), match=why):
        await engine.serve(**settings)
