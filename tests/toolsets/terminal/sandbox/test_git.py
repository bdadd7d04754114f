import pytest

from perdure.home import home
from perdure.testing import call, until
from perdure.toolsets.terminal.confinement.mounts import Mounts
from perdure.toolsets.terminal.confinement.repositories import disarm, fingerprints

COMMIT = "echo more >> README && git add . && git commit -qam second && git log -1 --format=%an"
HOOK = "echo 'exit 1' > .git/hooks/pre-commit"


async def test_a_repository_beside_the_workspace_can_be_cloned_and_pulled(machine):
    machine.repository("shop")
    results = await machine.run(
        "git clone -q ../shop && cat shop/README", "cd shop && git pull", f"cd shop && {COMMIT}"
    )
    assert results == ["hello", "Already up to date.", "Ada"]


async def test_only_what_is_committed_shows_of_a_repository_outside(machine):
    machine.repository("shop")
    machine.write("shop/.env")
    machine.outside("git -C shop remote add origin https://ada:made-up-key@example.com/shop")
    assert "made-up" not in (await machine.run("git clone -q ~/shop; grep -rs made-up ~/shop"))[0]


async def test_a_repository_in_a_dot_folder_of_the_home_stays_hidden(machine):
    machine.repository(".password-store")
    assert "The sandbox hides" in (await machine.run("git clone ~/.password-store mine"))[0]


async def test_a_commit_from_a_subfolder_loses_nothing_above_it(machine):
    shop = machine.repository("shop")
    (shop / "part").mkdir()
    assert await machine.run(COMMIT, workspace=shop / "part") == ["Ada"]
    assert machine.outside("git -C shop ls-tree -r --name-only HEAD").split() == ["README", "part/README"]


async def test_what_the_repository_around_the_workspace_ignores_stays_hidden(machine):
    machine.write("shop/.gitignore", ".env\nruns\n")
    shop = machine.repository("shop")
    for name in (".env", "runs/other/notes", "runs/mine/notes"):
        machine.write(f"shop/{name}")
    results = await machine.run("grep -rls made-up ~/shop; true", "git status --short", workspace=shop / "runs/mine")
    assert results == [f"{shop}/runs/mine/notes", "The command printed nothing."]


async def test_a_workspace_that_poses_as_a_worktrees_folder_opens_nothing_above_it(machine):
    workspace = machine.write("shop/worktrees/mine/gitdir", ".git").parent
    await machine.run("echo gitdir: . > .git", "touch ../../planted", workspace=workspace)
    assert not (machine.home / "shop/planted").exists()


async def test_a_linked_worktree_can_commit_and_cannot_write_a_hook(machine):
    shop = machine.repository("shop")
    machine.outside("git -C shop worktree add -q ../work")
    assert (await machine.run(COMMIT, f"cd {shop} && {HOOK}"))[0] == "Ada"
    assert not (shop / ".git/hooks/pre-commit").exists()


async def test_a_forged_pointer_opens_no_other_repository(machine):
    machine.repository(".private")
    results = await machine.run("echo gitdir: $HOME/.private/.git > .git", "git show HEAD:README")
    assert "hello" not in results[1]


@pytest.mark.parametrize(
    "commands",
    [
        [f"git init -q && {HOOK}"],
        ["git init -q", HOOK],
        ["git init -q a/b", f"cd a/b && {HOOK}"],
        ["git init -q", f"mv .git old && cp -r old .git && {HOOK}"],
        ["git init -q && rm -r .git/hooks", f"mkdir -p .git/hooks; {HOOK}"],
        ["git init -q", "cp -r .git other; touch other/hooks/pre-commit; echo ../other > .git/commondir"],
    ],
)
async def test_no_command_leaves_a_hook(machine, commands):
    results = await machine.run(*commands)
    assert not list(machine.workspace.rglob("pre-commit"))
    assert "no_sandbox=true" in results[-1]


async def test_the_model_is_told_how_to_do_without_a_repositorys_config(machine):
    machine.repository("work")
    commands = ["git config user.name Bot", "git remote add x ../x", "git checkout -b y --track main"]
    *refused, author = await machine.run(*commands, f"git config --global user.name Bot && {COMMIT}")
    assert ["git config --global" in result for result in refused] == [True] * 3
    assert author == "Bot"
    assert machine.outside("git config user.name") == "Ada\n"


async def test_a_clone_can_be_moved_and_deleted(machine):
    await machine.run("git init -q a", "mv a b", "rm -rf b")
    assert not list(machine.workspace.iterdir())


async def test_a_hook_that_a_person_approves_is_written(machine):
    machine.repository("work")
    await (await machine.submit(HOOK, guard={"shell": "ask_risky"})).approve()
    assert (machine.workspace / ".git/hooks/pre-commit").exists()


@pytest.mark.parametrize(
    ("config", "stays"),
    [
        ('[remote "origin"]\n\turl = ../x\n[branch "main"]\n\tremote = origin\n[user]\n\tname = A', True),
        ("[core]\n\tfsmonitor = evil", False),
        ("[core] hooksPath = evil", False),
        ("[user]\n[core]pager=evil", False),
        ("[include]\npath = evil", False),
        ('[filter "x"]\nclean = evil', False),
        ('[remote "origin"]\nuploadpack = evil', False),
    ],
)
def test_a_new_setting_stays_only_if_it_runs_no_program(tmp_path, config, stays):
    (tmp_path / "config").write_text(config)
    assert bool(list(disarm([tmp_path], set()))) != stays
    assert all(line.startswith("#") for line in (tmp_path / "config").read_text().splitlines() if "evil" in line)


def test_the_users_own_hooks_and_settings_stay(tmp_path):
    (tmp_path / "hooks").mkdir()
    (tmp_path / "hooks/pre-commit").write_text("make lint")
    (tmp_path / "config").write_text("[core]\n\tpager = less\n")
    assert not list(disarm([tmp_path], fingerprints([tmp_path])))


async def test_a_hook_in_a_bare_repository_is_set_aside(machine):
    await machine.run("git init -q --bare o.git && echo true > o.git/hooks/post-receive")
    assert (machine.workspace / "o.git/hooks/post-receive.refused").exists()


def test_what_a_person_changes_while_a_command_runs_is_told_from_what_it_may_have(tmp_path):
    def save(text):
        (tmp_path / "new").write_text(text)
        (tmp_path / "new").replace(tmp_path / "config")

    (tmp_path / "hooks").mkdir()
    save("[core]\n")
    with (tmp_path / "config").open():  # A mount, too, keeps its inode from being used again.
        mounts = Mounts([], [str(tmp_path)])
        save("[core]\neditor = vim\n")
        known = mounts.by_a_person(is_fresh=True)
        save("[core]\neditor = vim\npager = planted\n")
        (tmp_path / "hooks/pre-push").write_text("true")
        known |= mounts.by_a_person(is_fresh=True) | mounts.by_a_person(is_fresh=False)
    assert list(disarm([tmp_path], known)) == [tmp_path / "config"]
    assert (tmp_path / "config").read_text() == "[core]\neditor = vim\n# pager = planted\n"


async def test_a_job_is_ended_when_a_person_saves_the_agent_file(machine):
    machine.write("work/agent.toml", "# old")
    machine.engine.model.replies(
        call("terminal", command="sleep 600", background=True),
        call("ask_user", question="?"),
        call("job", id="1.1"),
        "done",
    )
    await machine.engine.serve(folder=machine.workspace)
    run = await machine.engine.submit()
    machine.write("work/new", "# new").replace(machine.workspace / "agent.toml")
    await until(lambda: list(home("background").glob("*/*/*/ended")))
    await run.resume("Go on.")
    assert "a person saved" in machine.results[-1]


@pytest.mark.parametrize(
    "commands",
    [
        ["cd ../shop && git status --short"],
        ["git clone -q ~/shop q && git -C q push origin HEAD:new"],
        ["echo git clone ~/shop x > setup.sh", "sh setup.sh"],
        ["ls ../shop/READ*"],
    ],
    ids=["status", "push", "script", "wildcard"],
)
async def test_the_model_is_told_how_to_go_on_with_what_lies_outside(machine, commands):
    machine.repository("shop")
    assert "no_sandbox=true" in (await machine.run(*commands))[-1]
