import asyncio
import os
import shutil
import socket
import sys
from pathlib import Path

import pytest

from perdure import PerdureError
from perdure.hosting.programs import program
from perdure.testing import Reply, call, until
from perdure.toolsets.terminal.sandbox import Sandbox
from perdure.toolsets.terminal.tool import terminal_tool
from tests.helpers import is_gone

terminal = terminal_tool({"PATH": os.environ["PATH"]}, None, None)


async def test_output_and_exit_code_come_back(context):
    output = await terminal(context, "\ufeffecho 你好\r\necho oops >&2\r\nread nothing || exit 3")
    assert (output.text, output.ok) == ("你好\noops\n[exit code 3]", True)


@pytest.mark.parametrize(("ending", "seconds"), [("trap '' TERM; sleep 100", 2), ("exit 0", 100)])
async def test_the_whole_process_group_is_ended(context, ending, seconds):
    output = await terminal(context, f"(trap '' TERM; sleep 100) & echo $! > pid; {ending}", timeout=seconds)
    pid = int((context.workspace / "pid").read_text())
    await until(lambda: is_gone(pid))
    assert ("ran out of time" in output.text) == (not output.ok) == ("sleep" in ending)


async def test_a_flood_of_output_is_cut_off(context):
    assert (await terminal(context, "yes")).text.endswith("bytes and was ended.]")


async def test_a_command_launched_on_another_host_is_unknown(context):
    context.internals.note = "launching"
    assert await terminal.reconciler(context, "true") is None


def test_the_sandbox_refuses_to_start_without_bubblewrap(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(PerdureError, match="needs bubblewrap"):
        Sandbox([], [])


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
async def test_the_sandbox_leaves_only_the_workspace_writable_and_hides_the_rest(stack, monkeypatch):
    if not shutil.which("bwrap"):
        bubblewrap = await asyncio.to_thread(program, "bwrap", "bubblewrap")
        monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{bubblewrap.parent}")
    home = stack.folder / "home"
    (home / "work").mkdir(parents=True)
    (home / "private").write_text("private")
    monkeypatch.setenv("HOME", str(home))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        tries = {
            "touch mine": True,
            f"cat {home}/private": False,
            f"touch {home}/new": False,
            f"cat {os.environ['PERDURE_HOME']}/store.db": False,
            "test -w /var/tmp": False,
            f"echo > /dev/tcp/127.0.0.1/{listener.getsockname()[1]}": False,
        }
        stack.model.replies(sum((call("terminal", command=each) for each in tries), Reply()), "done")
        await stack.serve(workspace=home / "work", guard={"sandbox": True, "shell": "allow"})
        await stack.run()
    assert ["exit code" not in result for result in stack.model.requests[-1].results] == list(tries.values())
    assert Path(home, "work", "mine").exists()
