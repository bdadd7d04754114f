"""`ask_irreversible`, by its verdicts on a real folder. No command that is judged here is ever executed."""

import subprocess

import pytest

from perdure.agent import load_agent
from perdure.agent.settings import GuardSettings
from perdure.cli.commands.admin import init
from perdure.snapshots.walk import walk
from perdure.testing import call
from perdure.toolsets.terminal.guard.policy import ShellPolicy
from perdure.toolsets.terminal.guard.rules import DELETES, DELETES_A_FILE, DESTRUCTIVE_GIT, PRIVILEGE
from perdure.toolsets.terminal.tool import terminal_tool

TRACKED = ["a.py", "b c.py", "src/app.py", "src/old/x.py", "data/notes.txt", "conf/local.db", "conf/app.ini"]
UNTRACKED = ["scratch.txt", "vendor/lib/.git/HEAD", "vendor/lib/x.c", "tools/build", "dist/.git/HEAD"]
IGNORED = ["app.db", "data/shop.db", "build/out.o", "src/__pycache__/app.pyc", "src/x.pyc", "docs/build/index.html"]
LINKS = {"to_data": "data", "to_outside": "../outside", "node_modules": "data", "loop": "loop"}

PASSES = r"""
rm -rf build
rm -rf build/ docs/build .pytest_cache *.egg-info
rm -rf {build,src}
rm -rf ./build/*
rm a.py
rm -f "b c.py" b\ c.py missing
/bin/rm -r src
rm *.py
rm -f data/*.txt src/*.py[co]
rm -f data
rm to_data to_outside
rm -rf to_data
rm -rf "$PWD/src"
d=src; rm -rf "$d"
for d in build src; do rm -rf $d; done
cd src && rm -rf *
cd src; rm -f app.db
cd src || exit 1; rm -rf old
(cd data && ls); rm -f shop.db
[ -d build ] && rm -rf build
if [ -d src ]; then rm -r src; fi
ls && git status && rm -rf src 2>/dev/null || true
rm -rf build && python -m build
rm -rf src; mv app.db src
rm a.py && rm -r src
python -m pytest -q; rm -rf .pytest_cache build
python a.py && rm a.py
echo x > new.txt; rm new.txt
cd src && pytest > out.log 2>&1; tail out.log; rm -f out.log
make && find . -name '*.pyc' -delete
find . -name '*.pyc' -delete
find . -type d -name __pycache__ -prune -exec rm -rf {} +
find src -type f -exec rm {} \;
find . -name '*.pyc' -print0 | xargs -0 rm -f
find . -name __pycache__ | xargs rm -rf
find . -path ./data -prune -o -name 'shop.*' -exec rm {} +
git restore a.py
git restore src
git restore --source=HEAD -- '*.py'
git checkout -- a.py
git checkout src/app.py
git checkout HEAD a.py
git -C src restore .
git restore data
git rm -rf src
git clean -fd src data scratch.txt
git restore a.py && git clean -f scratch.txt
"""
ASKS = r"""
rm app.db
unlink app.db
rm -rf data
rm -f *.db
rm -f {a.py,app.db}
rm -f a.py >/dev/null app.db
rm --rec data
rm -rf .git
rm .git/HEAD
rm -rf vendor
rm -rf dist
rm tools/build
rm -rf "$PWD"
rm ../outside/file
rm -rf ../outside/build
rm -rf to_data/
rm -rf to_data/.
rm -rf node_modules/
rm -f node_modules/shop.db
rm -rf to_outside/*
rm -f to_outside/../outside/file
rm -rf build/../data
rm -f loop/x
rm "$FILE"
rm -rf $(echo src)
d="a.py app.db"; rm $d
d=data; false && d=src; rm -rf $d
d=data; d=src rm -rf $d
d=data; (d=src); rm -rf $d
d=src; read d; rm -rf $d
for d in src data; do rm -rf $d; done
ls | while read f; do rm "$f"; done
cd data && rm -f shop.db
cd missing; rm -f app.db
false && cd src; rm -f app.db
(cd src); rm -f app.db
rm -rf src; cd src; rm -f app.db
cd "$X" && rm -f a.py
pushd data; rm -f shop.db
shopt -s dotglob; rm -rf src/*
mv app.db src/ && rm -rf src
mv app.db build/ && rm -rf build
git mv conf/local.db a.py; rm a.py
ln -s ../data src/d; rm -rf src/d/
echo $(mv app.db src) && rm -rf src
rm -rf src & mv app.db src
rm -rf src | mv app.db src
for i in 1 2; do rm -rf build; mv app.db build; done
python -c "import os; os.rename('app.db', 'a.py')"; rm a.py
./export.sh && rm -rf src
./export.sh && rm -f *.csv
./export.sh && find . -name '*.csv' -delete
echo x > app.db; rm app.db
echo x >> data/shop.db; rm to_data/shop.db
echo x > new.txt; rm new.txt app.db
echo x > new.db; rm -f *.db
echo x > ../outside/new; rm ../outside/new
echo x > new.txt; mv app.db new.txt; rm new.txt
echo x > src/new.gz; gzip -c app.db | tee new.gz; rm new.gz
gzip app.db; rm app.db.gz
rm() { command rm -f app.db; }; rm a.py
sh -c 'rm -rf data'
python -c "import os; os.remove('app.db')"
ssh host rm -rf build
docker exec web rm -rf build
find . -name '*.db' -delete
find . -name data -exec rm -rf {} +
find . -name '*.pyc' -exec rm -f app.db {} +
find . -name '*.pyc' -o -delete
find . -path ./data -prune -o -name 'shop.*' -delete
find -L . -name file -delete
find to_outside/ -delete
find . -name 'b c.py' | xargs rm
find . -name '*.pyc' | sed s/pyc/db/ | xargs rm
find . -name '*.pyc' | xargs rm < list
git restore conf
git restore .
git checkout -- conf/local.db
git checkout HEAD conf
git --work-tree=../outside restore a.py
GIT_WORK_TREE=../outside git restore a.py
git checkout -f main
git reset --hard
git clean -fdx data
git clean -fdX
git clean -ffd vendor
rm .gitignore && git clean -fd data
git rm --cached conf/local.db && git clean -fx conf
"""


def git(folder, *args):
    identity = ["-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True)


def write(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)


def make_project(root):
    write(root, ["outside/file", "outside/build/out.o"])
    write(folder := root / "project", TRACKED)
    (folder / ".gitignore").write_text("*.db\nbuild\ndist\n*.pyc\n")
    git(folder, "init", "-q")
    git(folder, "add", "-f", ".")
    git(folder, "commit", "-qm", "Start")
    write(folder, UNTRACKED + IGNORED)
    for name, target in LINKS.items():
        (folder / name).symlink_to(target)
    return folder


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("reversible"))


def snapshot(folder):
    return {folder / path for path, entry in walk(folder) if not entry.is_dir(follow_symlinks=False)}.__contains__


def policy(setup=None, **settings):
    return ShellPolicy(GuardSettings(shell="ask_irreversible", **settings), setup)


def asks(command, folder, **settings):
    shell, arguments = policy(**settings), {"command": command}
    return shell.guard(arguments, folder).risks + shell.last_check(arguments, folder, snapshot(folder))


@pytest.mark.parametrize("command", PASSES.strip().splitlines())
def test_what_could_be_brought_back_goes_unasked(project, command):
    assert asks(command, project) == []


@pytest.mark.parametrize("command", [*ASKS.strip().splitlines(), "rm -f app\\\n.db", "ls\n\\rm app.db"])
def test_what_could_be_lost_is_asked_about(project, command):
    assert asks(command, project)


@pytest.mark.parametrize("start", ["cat > repro.py <<'EOF'", "cat <<'EOF' > repro.py"])
def test_a_script_that_is_written_run_and_deleted_in_one_command_goes_unasked(project, start):
    assert asks(f"{start}\nprint(1)\nEOF\npython repro.py && rm repro.py", project) == []


def test_a_file_that_changed_since_the_snapshot_is_asked_about(project):
    assert policy().last_check({"command": "git restore a.py"}, project, lambda path: False) == [DESTRUCTIVE_GIT]


@pytest.mark.parametrize(
    ("command", "reasons"),
    [("rm -rf build", [DELETES]), ("git restore a.py", [DESTRUCTIVE_GIT]), ("rm app.db", []), ("ls", [])],
)
def test_with_no_snapshot_it_asks_as_ask_risky_does(project, command, reasons):
    assert policy().last_check({"command": command}, project, None) == reasons


def test_a_person_who_is_asked_at_first_has_heard_every_reason(project):
    arguments = {"command": "sudo true; rm -rf data; rm app.db"}
    first = policy().guard(arguments, project).risks
    assert first == policy().last_check(arguments, project, snapshot(project)) == [PRIVILEGE, DELETES, DELETES_A_FILE]


def test_an_allowed_delete_is_not_checked(project):
    assert asks("rm -f app.db && rm -rf src", project, allow=["rm -f app.db"]) == []


@pytest.mark.parametrize(
    ("setup", "command", "is_asked"),
    [
        ("source .venv/bin/activate", "rm -rf src", False),
        ('export PATH="$HOME/bin:$PATH"; ulimit -n 999', "rm -rf src", False),
        ("export OUT=src", 'rm -rf "$OUT"', False),
        ("cd src", "rm -f app.db", False),
        ("cd data", "rm -f shop.db", True),
        ("source missing.sh", "rm -rf src", True),
    ],
)
def test_a_command_is_followed_from_where_the_setup_leaves_it(project, setup, command, is_asked):
    assert bool(asks(command, project, setup=setup)) == is_asked


@pytest.mark.parametrize(("content", "is_asked"), [("export A=1", False), ("cd data", True)])
def test_a_sourced_file_is_read_to_see_if_it_changes_folder(tmp_path, content, is_asked):
    (tmp_path / "env.sh").write_text(content)
    assert bool(asks("rm -f shop.db", tmp_path, setup=". ./env.sh")) == is_asked


def test_a_workspace_may_be_reached_through_a_link(project, tmp_path):
    (tmp_path / "link").symlink_to(project)
    assert asks("rm -r src", tmp_path / "link") == []


def test_restoring_a_file_over_an_ignored_folder_is_asked_about(tmp_path):
    folder = make_project(tmp_path)
    (folder / "a.py").unlink()
    write(folder, ["a.py/kept.db"])
    assert asks("git restore a.py", folder)


def test_the_check_starts_no_program_that_the_workspace_names(tmp_path, monkeypatch):
    folder = make_project(tmp_path)
    (folder / "git").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    (folder / "git").chmod(0o755)
    git(folder, "config", "core.fsmonitor", str(folder / "git"))
    monkeypatch.setenv("PATH", str(folder), prepend=":")
    assert asks("git restore a.py && git clean -f scratch.txt", folder) == []
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("shell", ["ask_risky", "ask_irreversible", "ask_always", "allow"])
def test_only_ask_irreversible_has_a_last_check(shell):
    tool = terminal_tool({}, None, None, GuardSettings(shell=shell))
    assert bool(tool.last_check) == (shell == "ask_irreversible")


@pytest.mark.parametrize(("command", "is_asked"), [("rm -rf .venv build", True), ("rm -rf .venv; rm -rf build", False)])
def test_the_starter_agent_lets_clean_ups_go(tmp_path, command, is_asked):
    init(tmp_path)
    write(tmp_path, [".venv/pyvenv.cfg", "build/out.o"])
    shell, arguments = ShellPolicy(load_agent(tmp_path / "agent.toml").guard), {"command": command}
    risks = shell.guard(arguments, tmp_path).risks + shell.last_check(arguments, tmp_path, lambda path: False)
    assert bool(risks) == is_asked


async def test_a_run_waits_only_at_the_delete_that_undo_could_not_take_back(engine):
    write(folder := engine.folder / "work", ["a.py", "app.db", "build/out.o"])
    (folder / ".gitignore").write_text("*.db\nbuild\n")
    # Behind `false &&`, no delete can run.
    commands = ["false && rm -rf build a.py", "false && rm app.db"]
    engine.model.replies(*(call("terminal", command=command) for command in commands), "done")
    await engine.serve(workspace=folder, guard={"shell": "ask_irreversible"})
    status = await (await engine.submit()).wait()
    assert [pending.call for pending in status.pending] == ["2.1"]
