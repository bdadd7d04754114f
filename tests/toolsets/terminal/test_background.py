import asyncio
import re
import shutil
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from perdure import NotHappened, ToolError, tool
from perdure.home import home
from perdure.protocol.limits import MAX_BACKGROUND_BYTES
from perdure.testing import call, until
from perdure.toolsets.terminal.background import BackgroundCommands
from perdure.toolsets.terminal.tool import terminal_tool
from tests.helpers import SPACE, finished, handle, is_gone, pid_in, waiting_for

SERVER = f"echo $$ {SPACE} >> pids; echo listening; exec sleep 300"
AGENT = 'tools = ["terminal", "ask"]\n[timing]\nheartbeat = 2\n'


@pytest.fixture
async def jobs(context, tmp_path, monkeypatch):
    """The two tools, called directly. Each call gets a key of its own."""
    monkeypatch.setenv("PERDURE_HOME", str(tmp_path / "home"))
    context.internals.run = SimpleNamespace(uid="uid", id="run")
    commands, keys = BackgroundCommands("store"), map(str, range(10_000))
    terminal, job = terminal_tool({"PATH": "/usr/bin:/bin"}, None, None, in_background=commands), commands.tool()

    async def start(command, call_id="1.1", **options):
        return (await terminal(replace(context, call_id=call_id), command, background=True, **options)).text

    async def ask(action="read", key=None, job_id="1.1"):
        return (await job(replace(context, call_key=key or next(keys)), job_id, action)).text

    yield SimpleNamespace(start=start, ask=ask, terminal=terminal, of_run=lambda: commands.of(context.internals.run))
    await commands.of(context.internals.run).end()


async def test_a_read_gives_what_is_new_and_how_the_command_ended(jobs, context):
    first = await jobs.start("echo one; touch said; until [ -e next ]; do sleep 0.05; done; echo two; exit 3")
    (context.workspace / "next").touch()
    await until(lambda: not jobs.of_run().commands[0].is_running)
    second = await jobs.ask()
    assert (first + second).count("one") == 1
    assert second.endswith("two\n[Job 1.1 has exited with code 3.]")


async def test_a_second_attempt_of_a_read_loses_no_output(jobs, context):
    await jobs.start("until [ -e next ]; do sleep 0.05; done; echo late")
    (context.workspace / "next").touch()
    await until(lambda: not jobs.of_run().commands[0].is_running)
    assert ["late" in await jobs.ask(key=key) for key in "aab"] == [True, True, False]


async def test_a_job_outlives_its_shell_and_its_timeout_until_it_is_ended(jobs, context):
    await jobs.start("set -m; (trap '' TERM; exec sleep 300) & echo $! > pids", timeout=0.01)
    pid = await pid_in(context.workspace / "pids")
    assert await jobs.ask() == "[Job 1.1 is running.]"
    assert (await jobs.ask("end")).endswith("[Job 1.1 was ended.]")
    assert is_gone(pid)


async def test_a_job_whose_supervisor_was_killed_can_be_ended(jobs, context):
    await jobs.start(SERVER)
    psutil.Process(pid := await pid_in(context.workspace / "pids")).parent().kill()
    await until(lambda: not jobs.of_run().commands[0].is_running)
    await jobs.ask("end")
    assert is_gone(pid)


async def test_a_job_ends_if_its_folder_is_deleted(jobs, context):
    await jobs.start(SERVER)
    pid = await pid_in(context.workspace / "pids")
    shutil.rmtree(home("background"))
    await until(lambda: is_gone(pid))


async def test_only_the_end_of_much_output_is_kept(jobs, context):
    await jobs.start("until [ -e next ]; do sleep 0.05; done; seq 2000000")
    (context.workspace / "next").touch()
    await until(lambda: not jobs.of_run().commands[0].is_running)
    assert sum(path.stat().st_size for path in home().rglob("output*")) <= MAX_BACKGROUND_BYTES
    notice, first, *rest, _ = (await jobs.ask()).splitlines()
    assert notice == f"[{sum(len(str(n)) + 1 for n in range(1, int(first))):,} earlier bytes were not kept.]"
    assert rest == [str(n) for n in range(int(first) + 1, 2000001)]


async def test_one_call_starts_its_command_once(jobs, context):
    await jobs.start(SERVER)
    await jobs.start(SERVER)
    await jobs.ask("end")
    assert len((context.workspace / "pids").read_text().splitlines()) == 1


async def test_a_start_that_was_cut_short_is_repeated_only_if_it_launched_nothing(jobs, context):
    with pytest.raises(NotHappened):
        await jobs.terminal.reconciler(context, SERVER, background=True)
    context.internals.note = "launching"  # On another host.
    assert await jobs.terminal.reconciler(context, SERVER, background=True) is None


async def test_an_unknown_id_is_answered_with_the_known_ones(jobs):
    await jobs.start("true")
    with pytest.raises(ToolError, match=r"The jobs are: 1\.1"):
        await jobs.ask(job_id="../1.1")


async def test_too_many_jobs_are_refused(jobs, monkeypatch):
    monkeypatch.setattr("perdure.toolsets.terminal.background.MAX_BACKGROUND_COMMANDS", 2)
    await asyncio.gather(jobs.start(SERVER, "1.1"), jobs.start(SERVER, "1.2"))
    with pytest.raises(ToolError, match="End one first"):
        await jobs.start(SERVER, "1.3")


async def test_a_job_outlives_a_worker_killed_as_it_starts_and_ends_with_its_run(stack):
    stack.write_agent(AGENT)
    steps = [call("terminal", command=SERVER, background=True), call("ask_user", question="Go on?")]
    stack.model.replies(*steps, call("job", id="1.1"), "done")
    worker = await stack.start_worker(kill_during="terminal")
    run = await stack.submit()
    await worker.exited()
    await stack.start_worker()
    await waiting_for(run, "question")
    pid = await pid_in(stack.folder / "pids")
    await run.resume("Yes.")
    await finished(run)
    started, _, read = stack.model.requests[-1].results
    assert "listening" in started + read
    assert read.endswith("[Job 1.1 is running.]")
    assert len((stack.folder / "pids").read_text().splitlines()) == 1
    await until(lambda: is_gone(pid) and not list(home("background").glob("*/*")))


@pytest.mark.parametrize("how", ["stop", "terminate"])
async def test_a_job_ends_with_a_run_that_is_ended_from_outside(stack, how):
    stack.model.replies(call("terminal", command=SERVER, background=True), call("ask_user", question="Go on?"))
    await stack.serve()
    await waiting_for(run := await stack.submit(), "question")
    pid = await pid_in(stack.folder / "pids")
    await (run.stop() if how == "stop" else (await handle(stack, run.id)).terminate())
    await until(lambda: is_gone(pid))


async def test_a_tool_of_the_users_keeps_the_name_job(engine):
    @tool(effect="read")
    def job() -> str:
        return "theirs"

    engine.model.replies(call("job"), call("terminal_job", id="1.1"), "done")
    await engine.serve(tools=["terminal", job])
    await engine.run()
    theirs, ours = engine.model.requests[-1].results
    assert theirs == "theirs"
    assert "There is no job" in ours


@pytest.mark.parametrize(
    ("first", "rest"), [(r"caf\303", r"\251"), (r"caf\033[3", r"1m\303\251")], ids=["letter", "escape"]
)
async def test_what_is_cut_between_two_reads_comes_whole(jobs, context, first, rest):
    read = await jobs.start(f"printf '{first}'; touch said; until [ -e next ]; do sleep 0.05; done; printf '{rest}'")
    await until((context.workspace / "said").exists)
    read += await jobs.ask()
    (context.workspace / "next").touch()
    await until(lambda: not jobs.of_run().commands[0].is_running)
    assert re.sub(r"\n?\[Job .*?\]", "", read + await jobs.ask()) == "café"


@pytest.mark.parametrize("background", [False, True])
async def test_output_that_is_not_utf_8_is_said_to_be(jobs, context, background):
    assert "not UTF-8" in (await jobs.terminal(context, r"printf '\243 5\n'", background=background)).note
