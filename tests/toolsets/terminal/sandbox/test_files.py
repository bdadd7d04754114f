import os
import socket
import subprocess
import sys

import pytest

from perdure.home import home

KEYS = """.ssh/id_ed25519 .aws/credentials .netrc .git-credentials .cargo/credentials.toml id_key keys/prod.pem
.local/share/keyrings/login .config/gh/hosts.yml .tool/token .nvm/versions/node/v1/etc/npmrc""".split()


async def test_no_key_in_the_home_folder_can_be_read(machine):
    for name in KEYS:
        machine.write(name)
    machine.write(".npmrc", "//npm.example.com/:_authToken=made-up-key\n")
    machine.write(".config/pip/pip.conf", "[global]\nindex-url = https://ada:made-up-key@example.com/simple\n")
    machine.outside("git config --global http.extraHeader 'Authorization: made-up-key'")
    folders = [".cargo/bin", ".local/bin", ".tool/bin", ".nvm/versions/node/v1/bin", "."]
    os.environ["PATH"] += "".join(f":{machine.write(f'{each}/x', '', 0o755).parent}" for each in folders)
    [result] = await machine.run("grep -Rs made-up ~; git config --list; cat ~/.config/pip/pip.conf")
    assert "made-up" not in result
    assert "https://example.com/simple" in result


async def test_the_model_is_told_that_a_path_is_hidden(machine):
    machine.write("notes.txt")
    [result] = await machine.run("cat ~/notes.txt")
    assert f"The sandbox hides {machine.home}/notes.txt" in result


async def test_only_the_workspace_is_writable(machine):
    mine, *others = await machine.run("touch mine", "touch ~/new", "touch /usr/new")
    assert (machine.workspace / "mine").exists()
    assert "exit code" not in mine
    assert ["no_sandbox=true" in result for result in others] == [True, True]


async def test_the_store_is_hidden_even_in_the_workspace_and_cannot_be_moved_into_view(machine):
    os.environ["PERDURE_HOME"] = str(machine.write("work/data/perdure/private").parent)
    results = await machine.run("cat data/perdure/private; mv data moved", "cat */perdure/private")
    assert "made-up" not in str(results)


async def test_the_workers_processes_cannot_be_seen(machine):
    sleeper = subprocess.Popen(["sleep", "100"], env={"KEY": "made-up-key"})
    try:
        assert "made-up" not in (await machine.run("cat /proc/*/environ | tr '\\0' ' '"))[0]
    finally:
        sleeper.kill()
        sleeper.wait()


@pytest.mark.parametrize("name", ["agent.sock", "\0perdure-test"])
async def test_a_socket_of_the_machines_cannot_be_reached(machine, name):
    address = f"{name}-{os.getpid()}" if name[0] == "\0" else str(machine.workspace / name)
    machine.write("work/try.py", f"import socket; socket.socket(socket.AF_UNIX).connect({address!r})")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(address)
        listener.listen()
        [result] = await machine.run(f"{sys.executable} try.py")
    assert "ConnectionRefusedError" in result or "PermissionError" in result


async def test_programs_in_the_home_folder_work(machine):
    machine.write(".tool/share/words", "installed")
    machine.write(".tool/bin/one", '#!/bin/sh\ncat "$(dirname "$0")/../share/words"', 0o755)
    machine.write("apps/two/lib/words", "linked")
    two = machine.write("apps/two/bin/two", "#!/bin/sh\ncat ~/apps/two/lib/words", 0o755)
    machine.outside(f"mkdir -p .local/bin && ln -s {two} .local/bin/two")
    os.environ["PATH"] += f":{machine.home}/.tool/bin:{machine.home}/.local/bin"
    results = await machine.run("one", "two", f"{sys.executable} -c 'import perdure.workflows; print(1)'")
    assert results == ["installed", "linked", "1"]


async def test_a_link_that_a_command_puts_on_the_path_shows_nothing(machine):
    machine.write(".ssh/bin/key", mode=0o755)
    os.environ["PATH"] += f":{machine.workspace}/bin:{machine.workspace}/other"
    results = await machine.run("ln -s ~/.ssh/bin bin; mkdir other; ln -s ~/.ssh/bin/key other", "cat bin/key")
    assert "made-up" not in results[1]


async def test_a_cache_lasts_from_run_to_run_and_is_not_the_users(machine):
    users = machine.write(".cache/pip/wheel", "good")
    await machine.run("mkdir -p ~/.cache/pip && echo poisoned > ~/.cache/pip/wheel")
    assert await machine.run("cat ~/.cache/pip/wheel") == ["poisoned"]
    assert users.read_text() == "good"


async def test_settings_and_caches_work_where_dot_files_are_links(machine):
    machine.write("dotfiles/config/pip/pip.conf", "[global]\n")
    machine.write("dotfiles/npmrc", "fund=false\n")
    machine.write("dotfiles/config/key")
    machine.outside("ln -s $HOME/dotfiles/config .config; ln -s dotfiles/npmrc .npmrc")
    command = "touch ~/.config/new && cat ~/.config/pip/pip.conf ~/.npmrc && ! test -e ~/.config/key"
    assert await machine.run(command) == ["[global]\nfund=false"]


async def test_a_workspace_that_is_perdures_home_works_and_hides_the_store(machine):
    commands = ["touch mine && echo made", "test -s store.db || echo hidden; ls background"]
    assert await machine.run(*commands, workspace=home()) == ["made", "hidden"]


async def test_folders_that_the_user_may_not_enter_stop_no_command(machine):
    machine.write("shop/.gitignore", "data\n")
    shop = machine.repository("shop")
    closed = [machine.write(f"{name}/x").parent for name in ("closed", "shop/data", "shop/part/other/.git")]
    os.environ.update(PATH=f"{os.environ['PATH']}:{closed[0]}/bin", PYTHONPATH=f"{closed[0]}/lib")
    for folder in closed:
        folder.chmod(0)
    try:
        assert await machine.run(f": git {closed[0]}; echo ran", workspace=shop / "part") == ["ran"]
    finally:
        for folder in closed:
            folder.chmod(0o700)


async def test_a_link_left_where_a_mount_goes_is_not_followed(machine):
    await machine.run("ln -s /oldroot$HOME/planted ~/.config/pip")
    machine.write(".config/pip/pip.conf", "[global]\n")
    (machine.home / "planted").mkdir()
    assert await machine.run("cat ~/.config/pip/pip.conf") == ["[global]"]
    assert not list((machine.home / "planted").iterdir())


async def test_a_file_in_tmp_lasts_for_the_run_and_no_longer(machine):
    os.environ["TMPDIR"] = str(machine.write("scratch/other").parent)
    assert (await machine.run("echo kept > $TMPDIR/note", "cat /tmp/note"))[1] == "kept"
    assert not list(home("background").glob("*/*"))
    assert "No such file" in (await machine.run("cat /tmp/note"))[0]


async def test_a_workspace_that_is_the_home_folder_works_and_keeps_its_keys(machine):
    for name in KEYS:
        machine.write(name)
    machine.write("deploy", "-----BEGIN PRIVATE KEY----- made-up-key")
    commands = ["grep -rs made-up .", "echo hi > notes; cat notes", "echo evil > .bashrc"]
    keys, notes, _ = await machine.run(*commands, workspace=machine.home)
    assert "made-up" not in keys
    assert notes == "hi"
    assert not (machine.home / ".bashrc").exists()


async def test_a_workspace_around_the_home_folder_works_and_hides_it(machine):
    machine.write("id_key")
    [result] = await machine.run("touch mine && echo made; cat home/id_key", workspace=machine.home.parent)
    assert result.startswith("made\n")
    assert "made-up" not in result


@pytest.mark.parametrize(
    "command",
    ["echo x >> agent/tools.py", "rm agent/tools.py", "mv agent old; mkdir agent; echo x > agent/tools.py"],
)
async def test_the_agents_own_files_cannot_be_changed(machine, command):
    source = "from perdure import tool\n@tool\ndef nothing() -> None:\n    'Does nothing.'\n"
    tools = machine.write("work/agent/tools.py", source)
    [result] = await machine.run(command, tools=["terminal", str(tools)])
    assert tools.read_text() == source
    assert "the agent's own files" in result


async def test_an_agent_file_that_was_not_there_is_taken_back(machine):
    [result] = await machine.run("echo x > agent.toml", folder=machine.workspace)
    assert not (machine.workspace / "agent.toml").exists()
    assert "took back" in result


async def test_an_approved_change_to_an_own_file_is_made(machine):
    file = machine.write("work/agent.toml", "# old\n")
    run = await machine.submit("sed -i s/old/new/ agent.toml", folder=machine.workspace, guard={"shell": "ask_risky"})
    await run.approve()
    assert file.read_text() == "# new\n"
