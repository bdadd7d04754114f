"""Telling whether a process is still there. Its start time guards against a pid that has been used again."""

import os
import socket
from contextlib import suppress

import psutil

_CLOCK_SLACK_SECONDS = 2


def living(pid: int, started_at: float) -> psutil.Process | None:
    with suppress(psutil.Error):
        found = psutil.Process(pid)
        if abs(found.create_time() - started_at) <= _CLOCK_SLACK_SECONDS and found.status() != psutil.STATUS_ZOMBIE:
            return found
    return None


def this_process() -> str:
    return f"{socket.gethostname()} {os.getpid()} {psutil.Process().create_time():.0f}"


def may_be_at_work(process: str) -> bool:
    """Whether what `this_process` named is still there, if only frozen. That can only be seen on its own host."""
    match process.rsplit(" ", 2):
        case [host, pid, started_at]:
            return host == socket.gethostname() and living(int(pid), float(started_at)) is not None
    return False
