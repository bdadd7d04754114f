"""The `terminal` tool. Its command runs detached, so a new worker on the same host can attach to it again."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated

from pydantic import Field

from perdure.agent.settings import GuardSettings
from perdure.errors import NotHappened
from perdure.home import is_locked
from perdure.protocol import prompts
from perdure.protocol.limits import MAX_RESULT_BYTES
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.progress import without_noise
from perdure.tools.results import Output
from perdure.tools.tool import Tool, ToolContext, from_function

from .background import BackgroundCommands
from .guard.judging import judge
from .guard.policy import ShellPolicy
from .sandbox import asking
from .sandbox.notes import sandbox_note
from .sandbox.planning import Command, Sandbox
from .screen import Screen, finished_part
from .shell import LEFT_RUNNING, Shell, lost

TERMINAL = "terminal"
DEFAULT_SECONDS = 120
_LIVE_SECONDS = 0.25
_LIVE_BYTES = 16_000
_ENDINGS = {
    "timeout": "The command ran out of time and was ended.",
    "stopped": "A person ended the command before it finished.",
    "flood": f"The command wrote over {MAX_RESULT_BYTES:,} bytes and was ended.",
    "asking": "The command kept asking, and was ended. Nobody can answer it: use a flag, or pipe the answer in.",
}
_TOO_LONG = "For a server or other long work, use background=true."

ShowLive = Callable[[RunContext, str], None]


def terminal_tool(
    environment: dict[str, str],
    sandbox: Sandbox | None,
    max_seconds: float | None,
    settings: GuardSettings | None = None,
    *,
    setup: str | None = None,
    in_background: BackgroundCommands | None = None,
    show_live: ShowLive = lambda *_: None,
) -> Tool:
    in_background, policy = in_background or BackgroundCommands("none"), ShellPolicy(settings or GuardSettings(), setup)

    def shell_for(context: ToolContext, command: str, allow_hosts: Sequence[str], no_sandbox: bool) -> Shell:
        if no_sandbox or not sandbox:
            return Shell(environment, setup)
        workspace, call = context.workspace, context.internals.call
        reach, shared = policy.reach({"command": command}, workspace), in_background.shared_by(context)
        planned = Command(command, workspace, shared, list(allow_hosts), reach, bool(call.asks or call.by_person))
        planned.original = context.internals.original
        return Shell(environment, setup, partial(sandbox.plan, planned))

    async def terminal(
        context: ToolContext,
        command: str,
        timeout: Annotated[float, Field(gt=0)] = max_seconds or DEFAULT_SECONDS,
        background: bool = False,
        allow_hosts: Annotated[Sequence[str], Field(description="Only hosts that the sandbox refused.")] = (),
        no_sandbox: Annotated[bool, Field(description="Only if a result says so.")] = False,
    ) -> Output:
        """Run a shell command and return its output. It is ended after `timeout` seconds.

        Each command starts afresh in the workspace, so `cd` and variables do not last. With `background` it goes on
        as a job, with no timeout.
        """
        shell = await in_thread(shell_for, context, command, allow_hosts, no_sandbox)
        if background:
            return await in_background.start(shell, context, command)
        seconds = min(filter(None, [timeout, max_seconds, context.internals.seconds_left]))
        await in_thread(shell.launch, context, command, context.internals.scratch, seconds, MAX_RESULT_BYTES)
        return await attach(context, command, show_live)

    async def find_command(context: ToolContext, command: str, background: bool = False, **_: object) -> Output | None:
        """`None` if the command was launched on another host."""
        if not context.internals.note:
            raise NotHappened
        if background:
            return await in_background.find(context)
        return await attach(context, command, show_live) if context.internals.scratch.exists() else None

    tool = from_function(terminal, "once", timeout_seconds=None, runs_detached=True, is_local=True)
    tool.description = " ".join(tool.description.split())
    policy.protect(tool)
    asking.offer(tool, sandbox.settings.allow_hosts) if sandbox else asking.withdraw(tool)
    tool.is_confined = policy.is_confined if sandbox else None
    tool.reconcile(find_command)
    return tool


async def attach(context: ToolContext, command: str, show_live: ShowLive) -> Output:
    folder, pause = context.internals.scratch, 0.005
    publishing = asyncio.create_task(_publish(folder / "output", context.internals.run, show_live))
    try:
        while not (folder / "ended").exists() and is_locked(folder / "lock"):
            if context.stopped.is_set():
                (folder / "stop").touch()
            await asyncio.sleep(pause := min(pause * 1.5, 0.1))
    finally:
        publishing.cancel()
    if not (folder / "ended").exists():
        raise lost(folder)
    return await in_thread(_read_output, folder, command, context)


async def _publish(output: Path, run: RunContext, show_live: ShowLive) -> None:
    """Show the end of the output whenever it has grown. A quick or silent command costs no write."""

    def show(size: int) -> None:
        with output.open("rb") as file:
            file.seek(start := max(0, size - _LIVE_BYTES))
            tail = finished_part(file.read(size - start))
        # A line that is cut may start with half of a secret, which would not be masked.
        show_live(run, Screen.of(b"".join(tail.splitlines(keepends=True)[bool(start) :])).text)

    shown_bytes = 0
    while True:
        await asyncio.sleep(_LIVE_SECONDS)
        if output.exists() and (size := output.stat().st_size) != shown_bytes:
            await in_thread(show, shown_bytes := size)


def _read_output(folder: Path, command: str, context: ToolContext) -> Output:
    with (folder / "output").open("rb") as file:
        screen = Screen.of(file.read(MAX_RESULT_BYTES))
    text, ending = screen.text, (folder / "ended").read_text()
    of_sandbox = sandbox_note(folder, text)
    if ending in _ENDINGS:
        text = _without_repeats(text) if ending == "asking" else text
        note = f"{_TOO_LONG * (ending == 'timeout')} {of_sandbox}".strip()
        return Output(f"{text}\n[{_ENDINGS[ending]}]".lstrip(), "failed", note=note)
    verdict, said = judge(command, context.workspace), text.strip()
    if ending == "0":
        # A command that changes things and succeeds has done something, even in silence. Others must bring new output.
        progress_key = said if verdict.only_reads else command + text
    else:
        progress_key, text = without_noise(said), f"{text}\n[exit code {ending}]".lstrip()
    found_nothing = verdict.only_reads and verdict.searches and not said
    silence = prompts.NOTHING_FOUND if found_nothing else "The command printed nothing."
    notes = [LEFT_RUNNING * (folder / "left").exists() or silence * (not said), screen.note, of_sandbox]
    note = " ".join(filter(None, notes))
    if ending != "0" and not verdict.only_reads and not context.internals.has_model:
        return Output(text, "failed", note=note)  # Nobody would read the exit code.
    return Output(text, "empty" if found_nothing else "done", progress_key, paused=verdict.sleeps, note=note)


def _without_repeats(text: str) -> str:
    """Up to the first of the repeats that the text ends with."""
    repeats = text[-2000:]
    return text[: text.find(repeats) + 500] + "…"
