"""Background commands. Each has a folder on its host, under one for its run, so any worker there can find it."""

import asyncio
import json
import math
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from perdure.errors import NotHappened, ToolError
from perdure.home import home, is_locked, remove
from perdure.log import logger
from perdure.processes import living
from perdure.protocol.limits import MAX_BACKGROUND_BYTES, MAX_BACKGROUND_COMMANDS
from perdure.protocol.text import preview
from perdure.protocol.values import digest
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.results import Output
from perdure.tools.targets import no_targets
from perdure.tools.tool import Tool, ToolContext, always, from_function

from .sandbox.notes import report_in, sandbox_note
from .screen import Screen, finished_part
from .shell import Shell, lost
from .supervisor import end_session

_PART_BYTES = MAX_BACKGROUND_BYTES // 2
_FIRST_LOOK_SECONDS = 1
"""Time for a command that cannot work to say so."""
_END_SECONDS = 5
_SHARED = "shared"


@dataclass
class BackgroundCommand:
    folder: Path

    @property
    def id(self) -> str:
        """That of the call which started it."""
        return self.folder.name.partition("-")[0]

    @property
    def is_running(self) -> bool:
        return not (self.folder / "ended").exists() and is_locked(self.folder / "lock")

    async def report(self, call_key: str) -> Output:
        """Where it stands, and what it has printed that no other call has been given."""
        goes_on = self.is_running  # First, so that an ending comes with all of the output.
        state = "is running." if goes_on else self._ending()
        gap, screen = await in_thread(self._unread, call_key, goes_on)
        printed = gap + screen.text
        text = f"{printed}\n[Job {self.id} {state}]".lstrip("\n")
        note = f"{screen.note} {sandbox_note(self.folder, printed)}".strip()
        return Output(text, progress_key=f"{self.id} {state} {printed}", note=note)

    async def end(self) -> None:
        with suppress(FileNotFoundError):
            (self.folder / "stop").touch()
            await _wait_while(lambda: self.is_running, _END_SECONDS)
            started, ended = self.folder / "started", self.folder / "ended"
            # Its supervisor was killed.
            if not ended.exists() and (pid := started.read_text()) and living(int(pid), started.stat().st_mtime):
                await in_thread(end_session, int(pid))
                ended.write_text("stopped")

    def _ending(self) -> str:
        if not (self.folder / "ended").exists():
            return "was lost, as in a restart of the machine. How it ended is not known."
        ending = (self.folder / "ended").read_text()
        if ending == "exposed":
            return "was ended, since a person saved one of the agent's own files. It may be started again."
        return f"has exited with code {ending}." if ending.isdigit() else "was ended."

    def _unread(self, call_key: str, goes_on: bool) -> tuple[str, Screen]:
        """What is said of output that was dropped, and the rest."""
        mark = self.folder / "read"
        reader, start, end = json.loads(mark.read_text()) if mark.exists() else ("", 0, 0)
        start = start if reader == call_key else end  # A second attempt of a call gets the same again.
        offset, kept = self._kept()
        kept = finished_part(kept) if goes_on else kept
        (draft := self.folder / f"read.{call_key}").write_text(json.dumps([call_key, start, offset + len(kept)]))
        draft.replace(mark)
        if start >= offset:
            return "", Screen.of(kept[start - offset :])
        whole_lines = kept[kept.find(b"\n", 0, 10_000) + 1 :]  # Half of a secret would not be masked.
        dropped = offset + len(kept) - len(whole_lines) - start
        return f"[{dropped:,} earlier bytes were not kept.]\n", Screen.of(whole_lines)

    def _kept(self) -> tuple[int, bytes]:
        """The output that is on disk, and its offset in all that was printed."""
        while True:
            parts = sorted(int(path.suffix[1:]) for path in self.folder.glob("output.*"))
            with suppress(FileNotFoundError):  # The oldest part has just made room.
                kept = b"".join((self.folder / f"output.{part}").read_bytes() for part in parts)
                return min(parts, default=0) * _PART_BYTES, kept


@dataclass
class RunCommands:
    """The background commands of one run, oldest first."""

    folder: Path
    commands: list[BackgroundCommand]

    @classmethod
    def at(cls, folder: Path) -> "RunCommands":
        try:
            locks = sorted(folder.glob("*/lock"), key=lambda lock: lock.stat().st_mtime)
        except FileNotFoundError:  # They are being ended.
            locks = []
        return cls(folder, [BackgroundCommand(lock.parent) for lock in locks])

    def run(self) -> tuple[str, str]:
        """Its uid and id."""
        uid, run_id = json.loads((self.folder / "run").read_text())
        return uid, run_id

    async def end(self) -> None:
        await asyncio.gather(*(command.end() for command in self.commands))
        for command in self.commands:
            if paths := report_in(command.folder)["set_aside"]:  # No model may have read this.
                logger.warning(f"After job {command.id}, the sandbox set aside what could run outside it.", paths=paths)
            shutil.rmtree(command.folder, ignore_errors=True)
        # Unless the run was resumed meanwhile, and has started another.
        if self.folder.exists() and all(each.name == _SHARED for each in self.folder.glob("*/") if each.is_dir()):
            await in_thread(remove, self.folder)


class BackgroundCommands:
    """Those on this host, of the runs in one store."""

    def __init__(self, store_id: str) -> None:
        self._folder = home("background") / store_id

    def of(self, run: RunContext) -> RunCommands:
        return RunCommands.at(self._folder / digest(run.uid))

    def by_run(self) -> list[RunCommands]:
        return [RunCommands.at(mark.parent) for mark in self._folder.glob("*/run")]

    async def start(self, shell: Shell, context: ToolContext, command: str) -> Output:
        if output := await self.find(context):
            return output
        run = context.internals.run
        running = [each.id for each in self.of(run).commands if each.is_running]
        if len(running) >= MAX_BACKGROUND_COMMANDS:
            raise ToolError(f"Too many jobs are running: {', '.join(running)}. End one first.")
        folder = self._folder_for(context)
        self._mark(context)
        await in_thread(shell.launch, context, command, folder, math.inf, _PART_BYTES)
        if output := await self.find(context):
            return output
        raise lost(folder)

    async def find(self, context: ToolContext) -> Output | None:
        """The result of a call that starts a command, if it has done so on this host.

        Raises `NotHappened` if an attempt got as far as launching it here, and it did not start.
        """
        command = BackgroundCommand(folder := self._folder_for(context))
        await _wait_while(lambda: command.is_running and not context.stopped.is_set(), _FIRST_LOOK_SECONDS)
        if command.is_running or (folder / "started").exists():
            return await command.report(context.call_key)
        if (folder / "lock").exists():
            if isinstance(error := lost(folder), NotHappened):
                shutil.rmtree(folder)
            raise error
        return None

    def tool(self) -> Tool:
        async def job(context: ToolContext, id: str, action: Literal["read", "end"] = "read") -> Output:
            """Read the new output of a background command, or end it."""
            commands = {command.id: command for command in self.of(context.internals.run).commands}
            if id not in commands:
                known = f"The jobs are: {', '.join(commands)}." if commands else "Jobs end when a run finishes."
                raise ToolError(f'There is no job "{preview(id, 40)}" on this machine. {known}')
            if action == "end":
                await commands[id].end()
            return await commands[id].report(context.call_key)

        return from_function(job, "idempotent", reuse=False, targets=no_targets, untrusted=True, is_confined=always)

    def shared_by(self, context: ToolContext) -> Path:
        """A folder for what the run's sandboxes share, which goes when its jobs do."""
        return self._mark(context) / _SHARED

    def _mark(self, context: ToolContext) -> Path:
        """Make the run's folder, and say whose it is."""
        run = context.internals.run
        if not ((folder := self._folder / digest(run.uid)) / "run").exists():
            folder.mkdir(parents=True, exist_ok=True)
            (draft := folder / f"run.{context.call_key}").write_text(json.dumps([run.uid, run.id]))
            draft.replace(folder / "run")
        return folder

    def _folder_for(self, context: ToolContext) -> Path:
        return self._folder / digest(context.internals.run.uid) / f"{context.call_id}-{context.internals.scratch.name}"


async def _wait_while(condition: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while condition() and time.monotonic() < deadline:
        await asyncio.sleep(0.02)
