"""Telling whether a process is still there. Its birth guards against a pid that has been used again."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil

_CLOCK_SLACK_SECONDS = 2
_CLOCK_STEP_SECONDS = 120


def birth_of(process: psutil.Process) -> str:
    """When it began, in terms that setting the clock does not change."""
    if not psutil.LINUX:
        # The kernel notes the time of day once. On macOS, `create_time` shifts it by what the clock has moved since
        # psutil was imported, and only psutil's own name for the process has it as it is.
        return f"@{process._ident[1]:.2f}"  # type: ignore[attr-defined]
    # Linux counts from the boot, and works out the time of day afresh whenever it is asked.
    boot, booted_at = Path("/proc/sys/kernel/random/boot_id").read_text().strip(), psutil.boot_time()
    return f"{boot}@{psutil.Process(process.pid).create_time() - booted_at:.2f}"


def living(pid: int, birth: str | float, slack_seconds: float = _CLOCK_SLACK_SECONDS) -> psutil.Process | None:
    """`birth` is from `birth_of`. Where only the time of day of its start is known, that will do."""
    with suppress(psutil.Error):
        found = psutil.Process(pid)
        same = birth_of(found) == birth if isinstance(birth, str) else abs(found.create_time() - birth) <= slack_seconds
        if same and found.status() != psutil.STATUS_ZOMBIE:
            return found
    return None


def this_process() -> str:
    return f"{socket.gethostname()} {os.getpid()} {birth_of(psutil.Process())}"


def may_be_at_work(process: str) -> bool:
    """Whether what `this_process` named is still there, if only frozen. That can only be seen on its own host."""
    match process.rsplit(" ", 2):
        case [host, pid, birth] if host == socket.gethostname():
            if not birth.isdigit():
                return living(int(pid), birth) is not None
            # Perdure 0.1 wrote the time of day. A wrong yes only asks a person, and a wrong no repeats an effect.
            return int(pid) != os.getpid() and living(int(pid), float(birth), _CLOCK_STEP_SECONDS) is not None
    return False
