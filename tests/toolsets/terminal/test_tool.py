import os
import sys
from pathlib import Path

import pytest

from perdure import PerdureError
from perdure.testing import call, until
from perdure.toolsets.terminal.shell import without_own_virtualenv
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


async def test_the_model_is_told_of_processes_that_were_left_and_ended(context):
    assert "background=true" in (await terminal(context, "nohup sleep 100 >/dev/null 2>&1 & echo $!")).note


async def test_a_process_in_a_group_of_its_own_is_ended_too(context):
    pid = int((await terminal(context, "set -m; sleep 100 & echo $!")).text)
    await until(lambda: is_gone(pid))


async def test_nothing_is_said_of_processes_that_were_waited_for(context):
    assert (await terminal(context, "echo a & wait; (true &)")).note == ""


async def test_progress_frames_do_not_bury_a_warning(context):
    frames = r"for i in $(seq {} {}); do printf '\r\033[32m%s of 6000\033[0m' $i; done"
    output = await terminal(context, f"{frames.format(1, 3000)}; echo; echo Warning; {frames.format(3001, 6000)}")
    assert output.text == "3000 of 6000\nWarning\n6000 of 6000"
    assert "redrawn" in output.note


async def test_an_editor_does_not_wait_for_a_person(context):
    waits = dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR"], "sleep 100 #")
    tool = terminal_tool({"PATH": os.environ["PATH"], **waits}, None, None)
    output = await tool(context, "git init -q; git -c user.name=a -c user.email=a@b commit --allow-empty", timeout=60)
    assert "nobody to use an editor" in output.text


async def test_a_script_that_insists_on_an_answer_is_ended(context):
    output = await terminal(context, "echo Ready; until read answer; do echo 'Go on? [y/n]'; done")
    assert output.text.startswith("Ready\nGo on? [y/n]")
    assert "kept asking" in output.text[:1000]


async def test_a_command_longer_than_an_argument_may_be_runs(context):
    output = await terminal(context, f"cat > long <<'END'\n{'x' * 150_000}\nEND\ncat; wc -c < long")
    assert output.text.strip() == "150001"


async def test_setup_runs_in_the_shell_of_each_command(context):
    tool = terminal_tool({"PATH": os.environ["PATH"]}, None, None, setup="greet() { echo 'hi'; } # a comment")
    assert (await tool(context, "greet")).text == "hi"


async def test_a_command_does_not_run_after_a_failed_setup(context):
    tool = terminal_tool({"PATH": os.environ["PATH"]}, None, None, setup=". ./missing")
    assert "setup that comes before each command failed" in (await tool(context, "touch ran")).text
    assert not (context.workspace / "ran").exists()


async def test_setup_comes_from_the_agent_file_and_commands_know_their_run(engine):
    engine.model.replies(call("terminal", command="echo $STAGE $PERDURE_RUN_ID"), "done")
    await engine.serve(tool={"terminal": {"setup": "STAGE=test"}})
    status = await engine.run()
    assert engine.model.requests[-1].results == [f"test {status.id}"]


async def test_setup_is_refused_for_another_tool(engine):
    with pytest.raises(PerdureError, match=r"tool\.read_file\.setup"):
        await engine.serve(tool={"read_file": {"setup": "true"}})


@pytest.fixture
def activated(monkeypatch, tmp_path):
    """The environment of a worker that was started in its own virtualenv."""
    monkeypatch.setattr(sys, "prefix", own := str(tmp_path.resolve() / "own"))
    return {"PATH": f"{own}/bin:/project/bin:/bin", "VIRTUAL_ENV": own, "VIRTUAL_ENV_PROMPT": "own", "HOME": "/home"}


def test_perdures_virtualenv_comes_last_and_is_not_active(activated):
    environment = without_own_virtualenv(activated, Path("/project"))
    assert environment == {"PATH": f"/project/bin:/bin:{sys.prefix}/bin", "HOME": "/home"}


def test_a_virtualenv_in_the_workspace_is_the_projects(activated, tmp_path):
    assert without_own_virtualenv(activated, tmp_path.resolve()) == activated


def test_another_active_virtualenv_stays(activated):
    theirs = activated | {"PATH": "/theirs/bin:/bin", "VIRTUAL_ENV": "/theirs"}
    assert without_own_virtualenv(theirs, Path("/project")) == theirs


async def test_a_program_that_only_perdures_virtualenv_has_is_found(context, activated):
    (program := Path(sys.prefix, "bin", "only-here")).parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\necho found ${VIRTUAL_ENV-inactive}")
    program.chmod(0o755)
    assert (await terminal_tool(activated, None, None)(context, "only-here")).text == "found inactive"


async def test_output_is_published_masked_while_the_command_runs(stack, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", "k8s7d6f5g4h3")
    (stack.folder / "file").write_text("1%\r\x1b[1mthe key is k8s7d6f5g4h3\n")
    stack.model.replies(call("terminal", command="cat file; until [ -e next ]; do sleep 0.05; done"), "done")
    await stack.serve()
    run = await stack.submit()
    live = await until(lambda: stack.client.backend.store.runs.find(run.id).live)
    (stack.folder / "next").touch()
    await run.wait()
    assert live == "the key is [masked]"
    assert stack.client.backend.store.runs.find(run.id).live == ""


async def test_a_command_launched_on_another_host_is_unknown(context):
    context.internals.note = "launching"
    assert await terminal.reconciler(context, "true") is None
