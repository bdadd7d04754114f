"""How a command is started: its shell, its environment, and the supervisor that it runs under."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from perdure.errors import NotHappened, OutcomeUnknown
from perdure.tools.tool import ToolContext

from .guard.judging import as_script
from .sandbox.planning import Confined
from .supervising import supervise

LEFT_RUNNING = "The command left processes running, and they were ended. To keep one, run it with background=true."
_SETUP_FAILED = "[The setup that comes before each command failed, so the command did not run.]"
_NO_EDITOR = "echo There is nobody to use an editor, so this stays as it is:"
_UNATTENDED = {
    **dict.fromkeys(["PAGER", "GIT_PAGER", "MANPAGER"], "cat"),
    **dict.fromkeys(["EDITOR", "VISUAL", "GIT_EDITOR"], _NO_EDITOR),
    "GIT_TERMINAL_PROMPT": "0",
    "GCM_INTERACTIVE": "never",
    "DEBIAN_FRONTEND": "noninteractive",
    "NO_COLOR": "1",
    "TERM": "dumb",
    "PYTHONUNBUFFERED": "1",  # Or it would print nothing until its end.
}


@dataclass
class Shell:
    environment: dict[str, str]
    setup: str | None = None
    confined: Confined | None = None

    def launch(self, context: ToolContext, command: str, folder: Path, seconds: float, max_bytes: int) -> None:
        """Leave the command running under a supervisor, which says what `folder`, `seconds` and `max_bytes` are."""
        environment = without_own_virtualenv(self.environment, context.workspace)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        (folder / "script").write_bytes(as_script(command).encode())
        plan = None
        if self.confined:
            plan, environment = self.confined(folder, environment)
        with (folder / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            context.internals.keep_note("launching")
            supervise(
                folder,
                seconds,
                max_bytes,
                self._argv(),
                plan,
                cwd="/" if plan else context.workspace,  # A relative LD_LIBRARY_PATH must not lead to the workspace.
                env=environment | _UNATTENDED | {"PERDURE_RUN_ID": context.run_id},
                stdout=subprocess.DEVNULL,
                pass_fds=[lock.fileno()],
            )

    def _argv(self) -> list[str]:
        """The command arrives as the shell's input, since Linux limits an argument to 128 KB."""
        shell = shutil.which("bash") or "/bin/sh"
        lines = ["perdure_script=$(command -p cat)", "exec </dev/null"]
        if self.setup:
            failed = f'{{ code=$?; echo "{_SETUP_FAILED}"; exit $code; }}'
            lines.append(f"eval {shlex.quote(as_script(self.setup))} || {failed}")
        return [shell, "-c", "; ".join([*lines, 'eval "$perdure_script"'])]


def without_own_virtualenv(environment: dict[str, str], workspace: Path) -> dict[str, str]:
    """Perdure's virtualenv is not the project's, unless it lies in the workspace.

    Its programs go to the end of `PATH`, where they serve a machine that has no other `python`.
    """
    own = os.path.realpath(sys.prefix)
    if sys.prefix == sys.base_prefix or Path(own).is_relative_to(workspace):
        return environment
    names = [name for name in ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT") if _is_at(environment.get(name, ""), own)]
    names += ["VIRTUAL_ENV_PROMPT"] * ("VIRTUAL_ENV" in names)
    kept = {name: value for name, value in environment.items() if name not in names}
    if "PATH" in kept:
        kept["PATH"] = ":".join(sorted(kept["PATH"].split(":"), key=lambda folder: _is_at(folder, f"{own}/bin")))
    return kept


def _is_at(path: str, real_path: str) -> bool:
    return Path(path).is_absolute() and os.path.realpath(path) == real_path


def lost(folder: Path) -> NotHappened | OutcomeUnknown:
    """What to make of a supervisor that has gone and left no ending."""
    # After a power cut `started` may be lost, but then the lock file is of an earlier boot too.
    lock = folder / "lock"
    if lock.exists() and not (folder / "started").exists() and lock.stat().st_mtime > psutil.boot_time():
        return NotHappened("The command could not be started.")
    return OutcomeUnknown("The command was started, and its end was not seen.")
