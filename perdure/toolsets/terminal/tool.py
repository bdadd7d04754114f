"""The `terminal` tool. Its command runs detached, so a new worker on the same host can attach to it again."""

import asyncio
import fcntl
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import psutil
from pydantic import Field

from perdure.agent.settings import GuardSettings
from perdure.errors import NotHappened, OutcomeUnknown
from perdure.home import is_locked
from perdure.protocol import prompts
from perdure.protocol.limits import MAX_RESULT_BYTES
from perdure.tools.results import Output
from perdure.tools.tool import Tool, ToolContext, from_function

from .guard import as_script, judge
from .policy import ShellPolicy
from .sandbox import Sandbox

TERMINAL = "terminal"
DEFAULT_SECONDS = 120
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_QUIET = {"PAGER": "cat", "GIT_PAGER": "cat", "GIT_TERMINAL_PROMPT": "0", "NO_COLOR": "1", "TERM": "dumb"}
_ENDINGS = {
    "timeout": "The command ran out of time and was ended.",
    "stopped": "A person ended the command before it finished.",
    "flood": f"The command wrote over {MAX_RESULT_BYTES:,} bytes and was ended.",
}


def terminal_tool(
    environment: dict[str, str],
    sandbox: Sandbox | None,
    max_seconds: float | None,
    settings: GuardSettings | None = None,
) -> Tool:
    shell = shutil.which("bash") or "/bin/sh"

    async def terminal(
        context: ToolContext, command: str, timeout: Annotated[float, Field(gt=0)] = max_seconds or DEFAULT_SECONDS
    ) -> Output:
        """Run a shell command in the workspace and return its output. It is ended after `timeout` seconds."""
        seconds = min(filter(None, [timeout, max_seconds, context.internals.seconds_left]))
        argv = [shell, "-c", as_script(command)]
        await asyncio.to_thread(
            _launch, context, sandbox.wrap(argv, context.workspace) if sandbox else argv, seconds, environment
        )
        return await _attach(context, command)

    tool = from_function(terminal, "once", timeout_seconds=None, runs_detached=True)
    ShellPolicy(settings or GuardSettings()).protect(tool)
    tool.reconcile(_find_command)
    return tool


def _launch(context: ToolContext, argv: list[str], seconds: float, environment: dict[str, str]) -> None:
    folder = context.internals.scratch
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        context.internals.keep_note("launching")
        subprocess.run(
            [sys.executable, "-I", "-S", _SUPERVISOR, folder, str(seconds), str(MAX_RESULT_BYTES), *argv],
            cwd=context.workspace,
            env=environment | _QUIET,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            pass_fds=[lock.fileno()],
            start_new_session=True,
            check=True,
        )


async def _find_command(context: ToolContext, command: str, **_: float) -> Output | None:
    if not context.internals.note:
        raise NotHappened
    # With no folder, the command was launched on another host.
    return await _attach(context, command) if context.internals.scratch.exists() else None


async def _attach(context: ToolContext, command: str) -> Output:
    folder, pause = context.internals.scratch, 0.005
    while not (folder / "ended").exists() and is_locked(folder / "lock"):
        if context.stopped.is_set():
            (folder / "stop").touch()
        await asyncio.sleep(pause := min(pause * 1.5, 0.1))
    if (folder / "ended").exists():
        return await asyncio.to_thread(_read_output, folder, command, context.workspace)
    # After a power cut `started` may be lost, but then the lock file is of an earlier boot too.
    if (folder / "lock").exists() and not (folder / "started").exists() and _is_of_this_boot(folder / "lock"):
        raise NotHappened("The command could not be started.")
    raise OutcomeUnknown("The command was started, and its end was not seen.")


def _is_of_this_boot(path: Path) -> bool:
    return path.stat().st_mtime > psutil.boot_time()


def _read_output(folder: Path, command: str, workspace: Path) -> Output:
    with (folder / "output").open("rb") as file:
        text = file.read(MAX_RESULT_BYTES).decode(errors="replace").removesuffix("\n")
    ending, verdict = (folder / "ended").read_text(), judge(command, workspace)
    if ending in _ENDINGS:
        return Output(f"{text}\n[{_ENDINGS[ending]}]".lstrip(), ok=False)
    said = text.strip()
    # A command that changes things and succeeds has done something, even in silence. Others must bring new output.
    progress_key = command + text if ending == "0" and not verdict.only_reads else said
    if ending != "0":
        text = f"{text}\n[exit code {ending}]".lstrip()
    note = "" if said else prompts.NOTHING_FOUND if verdict.only_reads else "The command printed nothing."
    return Output(text, progress_key=progress_key, paused=verdict.only_reads and verdict.sleeps, note=note)
