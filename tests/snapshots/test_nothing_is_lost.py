"""With default settings a file is kept before it is destroyed, or a person is asked. And `undo` destroys nothing."""

import gzip
import os
import random
import subprocess
import time
from base64 import b64encode
from contextlib import closing
from pathlib import Path

import pytest

from perdure import Agent, serve
from perdure.agent.settings import GuardSettings
from perdure.engine.runtime.own_files import OwnFiles
from perdure.home import home
from perdure.masking import Secrets
from perdure.snapshots import reach, restore, scanner
from perdure.snapshots.history import Edit
from perdure.snapshots.recorder import Recorder
from perdure.snapshots.trees import free_unused, name_of
from perdure.store import Store
from perdure.testing import call, until
from perdure.toolsets.terminal.guard.policy import ShellPolicy
from tests.helpers import finished, tree_of, waiting_for

LARGE = 3000
POLICY = ShellPolicy(GuardSettings())


class Project:
    """A workspace with held, ignored and large files, in which commands run as they do in a run."""

    def __init__(self, store, folder, is_partial=False):
        self.recorder, self.folder, self.is_partial, self.edits = Recorder(store, Secrets()), folder, is_partial, []
        self.files = {name: f"{name} of {folder.name}\n" for name in ("a.txt", "src/b.txt", "app.db", "data/x/c.csv")}
        self.files |= {name: random.Random(name).randbytes(LARGE).hex() for name in ("big.log", "data/big.bin")}
        for name, content in (self.files | {".gitignore": "*.db\ndata/\n"}).items():
            (file := folder / name).parent.mkdir(parents=True, exist_ok=True)
            file.write_text(content)
            os.utime(file, (time.time() - 60,) * 2)

    def begin(self, named):
        key = f"{self.folder.name}-{len(self.edits)}"
        return self.recorder.begin("uid", 0, "1.1", key, 0, self.folder, named, is_partial=self.is_partial)

    def run(self, command, *, approves=False):
        """Returns whether it asks."""
        row = self.begin(named := POLICY.reach({"command": command}, self.folder))
        asks = named.is_unknown or any(not self.recorder.holds(row, path) for path in named.at_stake(self.folder))
        if approves or not asks:
            subprocess.run(["bash", "-c", command], cwd=self.folder, capture_output=True, stdin=subprocess.DEVNULL)
            self.edits.append(Edit(1, self.recorder.end(row)))
        return asks

    def undo(self):
        named = restore.reach_of(self.recorder.trees, self.edits, self.folder)
        return restore.undo(self.recorder.trees, self.edits, self.begin(named).before, self.folder)

    def lost(self):
        """The files whose content is nowhere in the folder any more, not even packed."""
        found = [file.read_bytes() for file in self.folder.rglob("*") if file.is_file()]
        for content in found:
            found += [gzip.decompress(content)] if content[:2] == b"\x1f\x8b" else []
        return [name for name, text in self.files.items() if not any(text.encode() in each for each in found)]


@pytest.fixture
def own_store(quick_home, monkeypatch):
    for module in (scanner, reach):
        monkeypatch.setattr(module, "MAX_SNAPSHOT_FILE_BYTES", LARGE)
    with closing(Store()) as store:
        yield store


@pytest.fixture
def project(own_store, tmp_path):
    return Project(own_store, tmp_path / "project")


OPERATIONS = ["rm {0}", "rm -r {0}", "echo new > {0}", "mv {0} {1}", "cp {0} {1}", "truncate -s 0 {0}", "gzip {0}"]
OPERATIONS += ["cp -r {0} {1}", "cat {0} > {1}", "cd src && mv ../{0} .", "ln -sf {0} {1}", "f={0}; tee $f < /dev/null"]
OPERATIONS += ["sh ../init.sh", "sh ../init.sh", "sed -i d {0}", "tar cf $$.tar --remove-files {0}", "touch {0}"]
INIT = "mkdir -p data/x; for f in a.txt app.db big.log data/x/c.csv; do [ -e $f ] || echo fresh > $f; done"
"""It makes again what is missing, and its command names none of that."""


@pytest.mark.parametrize("is_partial", [False, True], ids=["snapshots on", "snapshots off"])
def test_any_operations_and_then_undo_lose_no_content(own_store, tmp_path, is_partial):
    (tmp_path / "init.sh").write_text(INIT)
    for seed in range(25):
        project, chance = Project(own_store, tmp_path / str(seed), is_partial), random.Random(seed)
        commands = []
        for _ in range(5):
            names = [str(path.relative_to(project.folder)) for path in sorted(project.folder.rglob("[!.]*"))]
            commands.append(chance.choice(OPERATIONS).format(*chance.choices([*names, "new", "new.db", "app.db"], k=2)))
            project.run(commands[-1])
        project.undo()
        assert not project.lost(), (seed, commands)


@pytest.mark.parametrize(
    "command",
    [
        "rm app.db",
        "rm -f app.db missing",
        "echo > app.db",
        "mv a.txt app.db",
        "cp a.txt app.db",
        "truncate -s 0 app.db",
        "sed -i d app.db data/x/c.csv",
        "python3 -c \"open('app.db', 'w')\"",
        'for f in *.db; do : > "$f"; done',
        "cd data/x && sh -c 'rm c.{csv,tsv}'",
        "mv data/x/c.csv .",
        "find data -name '*.csv' -exec sed -i d {} +",
        "find data -name '*.csv' | xargs -I{} cp /dev/null {}",
        "grep -rl of . | xargs grep -L aaa | grep -v big | xargs sed -i s/of/x/",
    ],
)
def test_an_ignored_file_comes_back_and_nobody_is_asked(project, command):
    assert not project.run(command)
    project.undo()
    assert {name: (project.folder / name).read_text() for name in project.files} == project.files


@pytest.mark.parametrize(
    "command",
    [
        "rm big.log",
        "rm -f big.log",
        "sed -i 1d big.log",
        "perl -pi -e s/m/x/ ../mine.txt",
        ": > big.log",
        "cp a.txt data/big.bin",
        "rm ../mine.txt",
        'rm "$(cat a.txt)"',
        "ls | xargs truncate -s0",
    ],
)
def test_what_cannot_be_kept_asks(project, command):
    (project.folder.parent / "mine.txt").write_text("mine")
    assert project.run(command)


@pytest.mark.parametrize(
    "command",
    ["echo >> big.log", "mv big.log old.log", "wc big.log > n", 't=$(mktemp); ls > "$t"; rm "$t"', "gzip big.log"],
)
def test_what_destroys_nothing_does_not_ask(project, command):
    assert not project.run(command)


@pytest.mark.parametrize(
    "commands",
    [
        ["gzip big.log"],
        ["gzip -c big.log > packed", "rm big.log"],
        ["mv big.log a.txt"],
        ["mv app.db app.db.bak", "sh ../init.sh"],
        ["rm data/x/c.csv", "sh ../init.sh"],
        ["rm data/x/c.csv", "tar cf x.tar --remove-files data/x"],
        ["rm app.db", "mv data/x app.db"],
        ["rm -r src", "mv big.log src"],
        ["mv data ../inbox", "mv ../inbox in && sed -i s/zz/y/ in/x/*"],
        ["tar cf data.tar --remove-files data"],
        ["echo 'mv data/x/c.csv a.txt' > move.sh", "sh move.sh", "mv a.txt later.txt"],
        ["mv app.db ../away", "cat ../away > back; rm ../away"],
    ],
)
def test_undo_never_deletes_the_only_copy(project, commands):
    (project.folder.parent / "init.sh").write_text(INIT)
    project.files["big.log"] = "a line of the log\n" * LARGE
    (project.folder / "big.log").write_text(project.files["big.log"])
    for command in commands:
        project.run(command, approves=True)
    project.undo()
    assert not project.lost()


@pytest.mark.parametrize("is_partial", [False, True], ids=["snapshots on", "snapshots off"])
def test_a_file_that_the_run_made_goes_even_if_no_snapshot_would_hold_it(own_store, tmp_path, is_partial):
    project = Project(own_store, tmp_path / "project", is_partial)
    for command in ("echo first > new.db", "echo second > new.db", "rm app.db", "echo fresh > app.db"):
        project.run(command)
    undone = project.undo()
    assert (undone.deleted, undone.restored, undone.kept) == (["new.db"], ["app.db"], {})


def test_a_file_that_comes_back_only_in_part_is_said_to(project):
    for command in (f'sh -c "$(echo {b64encode(b"echo first > new.db").decode()} | base64 -d)"', "echo 2 > new.db"):
        project.run(command)
    undone = project.undo()
    assert (project.folder / "new.db").read_text() == "first\n"
    assert undone.kept["new.db"].startswith("put back only as far as call 1.1")


def test_what_was_unpacked_or_packed_from_held_files_is_still_undone(project):
    subprocess.run(["tar", "cf", "all.tar", "-C", "data", "x"], cwd=project.folder, check=True)
    os.truncate(project.folder / "all.tar", 2048)
    project.run("tar xf all.tar")
    project.run("gzip a.txt")
    assert project.undo().deleted == ["a.txt.gz", "x", "x/c.csv"]


def test_an_ignored_file_that_is_only_read_stays_out_of_the_store(project, own_store):
    project.run("wc app.db > data/x/count && make --file app.db")
    assert own_store.snapshots.missing([name_of(project.files["app.db"].encode())])
    assert not list(home("calls").iterdir())


def test_a_sweep_beside_another_misses_nothing(project, own_store, monkeypatch):
    project.run("rm a.txt")
    get = own_store.snapshots.get

    def after_another_deletion(name):
        monkeypatch.undo()
        own_store.database.write(lambda db: db.exec_driver_sql("DELETE FROM snapshots"))
        free_unused(own_store.snapshots)
        return get(name)

    monkeypatch.setattr(own_store.snapshots, "get", after_another_deletion)
    free_unused(own_store.snapshots)
    assert own_store.snapshots.missing([project.edits[0].row.before])


@pytest.mark.parametrize(
    "command, touched",
    [
        ("sed -i s/a/b/ agent.toml", True),
        ("cat >> tools.py <<EOF\nx\nEOF", True),
        ("mv checks.py old.py", True),
        ("cp /dev/null team/billing.toml", True),
        ("rm -r team", True),
        ("cp hook .git/hooks/pre-commit", True),
        ("git config core.hooksPath mine", True),
        ("python -c \"open('agent.toml', 'a').write('x')\"", True),
        ("git apply <<EOF\n--- a/tools.py\n+++ b/tools.py\nEOF", True),
        ("echo x > link", True),
        ("cat agent.toml tools.py > copy.txt", False),
        ("git add agent.toml && git commit -m 'Add agent.toml' && git config user.name Ada", False),
        ("python tools.py; python -m pytest checks.py; ruff check .", False),
        ("find . -name '*.md' -exec sed -i s/a/b/ {} +", False),
    ],
)
def test_which_commands_touch_the_agents_own_files(tmp_path, command, touched):
    (tmp_path / "team").mkdir()
    for name, text in {"agent.toml": "", "tools.py": "", "checks.py": "", "team/billing.toml": 'name = "b"'}.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "link").symlink_to("agent.toml")
    team = {"agents": ["team/billing.toml"]}
    own = OwnFiles([Agent(folder=tmp_path, tools=["tools.py"], checks=["checks.py:check"], delegate=team)])
    assert bool(own.touched_by(POLICY.reach({"command": command}, tmp_path), tmp_path)) == touched


def sh(command):
    return call("terminal", command=command)


@pytest.mark.parametrize("snapshots", ["on", "off", "past their limits"])
async def test_a_run_with_default_guards_loses_no_ignored_file(engine, monkeypatch, snapshots):
    files = {".gitignore": "*.db\n", "a.db": "one", "b.db": "two", "c.txt": "three"}
    for name, text in files.items():
        (engine.folder / name).write_text(text)
    monkeypatch.setattr(scanner, "MAX_SNAPSHOT_FILES", 1 if snapshots == "past their limits" else 100)
    replace = call("write_file", path="b.db", content="")
    engine.model.replies(sh("rm a.db c.txt"), call("read_file", path="b.db"), replace, "done")
    await engine.serve(snapshots=snapshots != "off")
    run = await engine.submit()
    assert (await run.wait(60)).status == "completed"
    await run.undo(0)
    assert {path.name: path.read_text() for path in engine.folder.iterdir()} == files


@pytest.mark.parametrize("command", ["rm a.db", "rm data/b.csv", "mv data/b.csv .", "mv data old"])
async def test_an_ignored_file_that_came_back_is_no_change(engine, command):
    (engine.folder / "data").mkdir()
    for name, text in {".gitignore": "*.db\ndata/\n", "a.db": "one", "data/b.csv": "two"}.items():
        (engine.folder / name).write_text(text)
    before = tree_of(engine.folder)
    engine.model.replies(sh(command), "done")
    await engine.serve()
    await finished(run := await engine.submit())
    assert (await run.diff()).files
    await run.undo(0)
    assert (tree_of(engine.folder), (await run.diff()).files) == (before, [])


@pytest.mark.parametrize("command", ["mv data/survey.csv .", "gzip big.log", "tar czf data.tgz --remove-files data"])
async def test_the_undo_of_a_run_leaves_the_only_copy(engine, command):
    (engine.folder / "data").mkdir()
    for name, text in {".gitignore": "data/", "data/survey.csv": "a,b", "big.log": "line\n" * 2_400_000}.items():
        (engine.folder / name).write_text(text)
        os.utime(engine.folder / name, (time.time() - 60,) * 2)
    engine.model.replies(sh(command), "done")
    await engine.serve()
    await finished(run := await engine.submit())
    await run.undo(0)
    names = {path.name for path in engine.folder.rglob("*")}
    assert names & {"survey.csv", "data.tgz"} and names & {"big.log", "big.log.gz"}


@pytest.mark.parametrize("snapshots", [True, False])
async def test_a_run_is_taken_over_when_its_guards_change_by_a_command_that_does_not_name_them(stack, snapshots):
    (stack.folder / "agent.toml").write_text("# strict")
    stack.model.replies(sh("touch notes"), sh("grep -rl strict . | xargs sed -i s/strict/lax/"), sh("touch on"), "done")
    await stack.serve(snapshots=snapshots, guard={"sandbox": False})  # In the sandbox it could not change them.
    status = await waiting_for(run := await stack.submit(), "takeover")
    assert "agent.toml changed during call 2.1" in status.detail and not (stack.folder / "on").exists()
    await run.undo(1)
    assert (stack.folder / "agent.toml").read_text() == "# strict"
    await run.resume()
    assert (await finished(run)).answer == "done"


async def test_a_run_asks_before_it_destroys_a_file_that_is_too_large_to_keep(engine):
    with (engine.folder / "app.db").open("w") as file:
        file.truncate(11_000_000)
    engine.model.replies(sh("echo > app.db"), "done")
    await engine.serve()
    assert "destroys app.db, of which no copy can be kept" in (await engine.run()).detail


async def test_allowing_one_kind_of_delete_does_not_allow_a_loss(engine):
    for name, size in {"small": 1, "large": 11_000_000}.items():
        (engine.folder / name).mkdir()
        (engine.folder / name / "app.db").write_bytes(b"x" * size)
    engine.model.replies(sh("rm -r small"), sh("rm -r large"), "done")
    await engine.serve()
    await waiting_for(run := await engine.submit(), "approval")
    await run.approve(always=True)
    assert "destroys large/app.db, of which no copy" in (await waiting_for(run, "approval")).detail
    await run.approve()
    assert (await run.wait(60)).answer == "done"


async def test_what_a_run_wrote_itself_is_replaced_unasked_though_it_cannot_be_kept(engine):
    (engine.folder / ".gitignore").write_text("*.log")
    server = [call("terminal", command=f"echo {word} > server.log; sleep 60", background=True) for word in "ab"]
    engine.model.replies(*server, sh("seq 1800000 > out.txt"), sh("rm out.txt"), "done")
    await engine.serve()
    assert (await engine.run()).answer == "done"


async def test_an_approval_does_not_follow_the_run_into_another_workspace(stack):
    stack.model.replies(sh("rm -r data"), "done")
    for name in ("staging", "live"):
        (stack.folder / name).mkdir()
    async with serve(Agent(name=stack.name, folder=stack.folder, workspace="staging")):
        await waiting_for(run := await stack.submit(), "approval")
        await until(run.is_settled)
    await stack.serve(workspace="live")
    await run.approve()
    assert "has changed" in (await run.wait(60)).detail


@pytest.mark.parametrize("path", ["agent.toml", "tools.py", "rules.py", ".git/hooks/pre-commit"])
async def test_a_run_asks_before_it_changes_its_own_guards(engine, path):
    (engine.folder / "rules.py").write_text("LIMIT = 5")
    tools = "from tests.helpers import pay\nfrom perdure.agent import load_module"
    tools += "\nload_module(__import__('pathlib').Path(__file__).with_name('rules.py'))"
    engine.model.replies(call("read_file", path=path), call("write_file", path=path, content="# gone"), "done")
    (engine.folder / "tools.py").write_text(tools)
    (agent := engine.folder / "agent.toml").write_text('tools = ["files", "tools.py"]')
    await engine.serve(agent)
    assert f"it may change {path}" in (await engine.run()).detail


async def test_a_file_comes_back_although_its_command_took_the_workspace_past_the_limits(engine, monkeypatch):
    monkeypatch.setattr(scanner, "MAX_SNAPSHOT_BYTES", 1000)
    (engine.folder / "a.txt").write_text("one")
    (engine.folder / "grow.sh").write_text("rm a.txt; seq 1000 > bulk")
    engine.model.replies(sh("sh grow.sh"), "done")
    await engine.serve()
    await finished(run := await engine.submit())
    assert (await run.undo(0)).restored == ["a.txt"]


async def test_an_undo_leaves_what_another_run_did_meanwhile(stack):
    def script(request):
        if request.results:
            return "done"
        if "Edit" in request.messages[-1]["content"]:
            return call("edit_file", path="b.txt", old="old", new="new")
        return sh("echo mine > a.txt; until [ -e .git/go-on ]; do sleep 0.05; done")

    (workspace := stack.folder / "shared").mkdir()
    (workspace / "b.txt").write_text("old")
    (workspace / ".git").mkdir()  # The command can see it, and no snapshot does.
    stack.model.script = script
    await stack.serve(workspace=Path("shared"))
    first = await stack.submit("Wait")
    await until((workspace / "a.txt").exists)
    await finished(second := await stack.submit("Edit"))
    (workspace / ".git/go-on").touch()
    await finished(first)
    assert list((await first.undo(0)).kept) == ["b.txt"]
    assert {path.name: path.read_text() for path in workspace.glob("[!.]*")} == {"b.txt": "new"}
    assert (await second.undo(0)).restored == ["b.txt"]
