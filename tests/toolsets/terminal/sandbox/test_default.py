import io
import os
import sys
import zipfile

import psutil
import pytest

from perdure import PerdureError, load_agent
from perdure.agent.settings import GuardSettings
from perdure.cli.commands.admin import init
from perdure.cli.doctor import _sandbox
from perdure.testing import call
from perdure.toolsets.terminal.sandbox.settings_files import package_indexes

TEST = """
import http.server, threading, unittest, urllib.request, greeting
class Test(unittest.TestCase):
    def test_server(self):
        server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        assert urllib.request.urlopen(f"http://localhost:{server.server_port}/README").read() == greeting.WORD
"""
WHEEL = "greeting-1-py3-none-any.whl"


def wheel():
    with zipfile.ZipFile(data := io.BytesIO(), "w") as file:
        file.writestr("greeting.py", "WORD = b'hello'")
        file.writestr("greeting-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1\n")
        file.writestr("greeting-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        file.writestr("greeting-1.dist-info/RECORD", "")
    return data.getvalue()


async def test_with_what_init_writes_a_model_clones_installs_tests_and_commits_unasked(machine, serve):
    index = serve(**{"greeting": f'<a href="/{WHEEL}">{WHEEL}</a>'.encode(), WHEEL: wheel()})
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        del os.environ[name]
    settings = (
        f"[global]\nindex-url = http://{index.address}/simple\nextra-index-url =\ndisable-pip-version-check = 1\n"
    )
    machine.write(".config/pip/pip.conf", settings)
    machine.write("shop/test_shop.py", TEST)
    shop = machine.repository("shop")
    init(machine.workspace)
    commands = [
        f"git clone -q {shop}",
        f"{sys.executable} -m venv .venv && .venv/bin/pip install -q greeting",
        "cd shop && ../.venv/bin/python -B -m unittest",
        "cd shop && echo tested > NOTES && git add NOTES && git commit -qm 'Add notes'",
    ]
    machine.engine.model.replies(*(call("terminal", command=each) for each in commands), "done")
    await machine.engine.serve(machine.workspace / "agent.toml")
    assert (await machine.engine.run()).status == "completed"
    assert machine.results[2].endswith("OK")
    assert machine.outside("git -C work/shop log -1 --format='%an: %s'") == "Ada: Add notes\n"


async def test_in_the_sandbox_too_a_process_lasts_only_in_the_background(machine):
    job = {"command": "touch tick; while sleep 0.05; do touch tick; done &", "background": True}
    outlives = "until [ -e tick ]; do :; done; rm tick; until [ -e tick ]; do sleep 0.05; done; echo ticks"
    left, _, ticked = await machine.run("sleep 100 &", job, outlives)
    assert "background=true" in left
    assert ticked == "ticks"


async def test_a_process_that_detaches_itself_is_ended_too(machine):
    await machine.run(f"setsid sleep {(seconds := f'100.{os.getpid()}')} &")
    assert not [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", seconds]]


async def test_a_command_that_runs_out_of_time_can_still_tidy_up(machine):
    [result] = await machine.run({"command": "trap 'echo tidied; exit' TERM; sleep 100 & wait", "timeout": 2})
    assert "tidied\n[The command ran out of time" in result


@pytest.fixture
def broken(tmp_path):
    """A bubblewrap that cannot make namespaces, as in most containers."""
    (program := tmp_path / "bin" / "bwrap").parent.mkdir()
    program.write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1")
    program.chmod(0o755)
    os.environ["PATH"] = f"{program.parent}:{os.environ['PATH']}"


async def test_where_bubblewrap_does_not_work_commands_run_and_cannot_ask_for_more(engine, broken):
    engine.model.replies(call("terminal", command="echo ran"), "done")
    await engine.serve()
    await engine.run()
    assert engine.model.requests[-1].results == ["ran"]
    assert "no_sandbox" not in engine.client.backend.runtime.toolbox.tools["terminal"].schema["properties"]


async def test_a_worker_with_no_sandbox_says_so_once(stack, broken, caplog):
    await stack.serve()
    assert caplog.text.count("no sandbox") == 1


async def test_a_required_sandbox_refuses_to_start_without_bubblewrap(engine):
    os.environ["PATH"] = ""
    with pytest.raises(PerdureError, match="needs bubblewrap"):
        await engine.serve(guard={"sandbox": True})


async def test_an_agent_with_no_terminal_needs_no_sandbox(engine, broken):
    engine.model.replies("done")
    await engine.serve(tools=["files"], guard={"sandbox": True})
    assert (await (await engine.submit()).status()).status == "completed"


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
@pytest.mark.parametrize(("setting", "ok"), [("auto", True), (True, False)])
def test_doctor_says_why_there_is_no_sandbox_and_fails_only_if_one_is_required(broken, setting, ok):
    check = _sandbox(GuardSettings(sandbox=setting))
    assert check.ok == ok
    assert "No permissions" in check.detail


def test_doctor_names_the_allowed_hosts(bubblewrap):
    assert _sandbox(GuardSettings(allow_hosts=["example.com"])).detail.endswith("Allowed hosts: example.com.")


def test_init_writes_the_hosts_of_indexes_and_no_login(tmp_path):
    os.environ.update(HOME=str(tmp_path), PIP_INDEX_URL="https://ada:made-up-key@pip.example.com:8443/simple")
    (tmp_path / ".npmrc").write_text("@shop:registry=https://npm.example.com/\nproxy=http://proxy.example.com\n")
    init(tmp_path / "agent")
    text = (tmp_path / "agent/agent.toml").read_text()
    allowed = load_agent(tmp_path / "agent/agent.toml").guard.allow_hosts
    assert [host for host in allowed if "example" in host] == ["pip.example.com:8443", "npm.example.com"]
    assert "made-up" not in text


def test_the_usual_index_is_allowed_only_if_it_is_the_one_in_use(tmp_path):
    (tmp_path / "npm").touch(0o755)
    environment = {"PATH": str(tmp_path)}
    usual = set(package_indexes(environment, tmp_path))
    own = set(package_indexes(environment | {"npm_config_registry": "https://npm.example.com"}, tmp_path))
    assert (usual - own, own - usual) == ({"registry.npmjs.org"}, {"npm.example.com"})
