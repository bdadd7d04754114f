"""Runs one shell command on its own, so that the command and its timeout outlive the worker.

A script, with only the standard library: supervisor.py FOLDER SECONDS MAX_BYTES PROGRAM [ARGUMENT ...]

It inherits a lock on FOLDER/lock and holds it while it lives. It writes `started`, then `output`, then `ended`,
which holds the exit code or the reason for ending the command. A file named `stop` asks it to.
"""

import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_GRACE_SECONDS = 0.5


def supervise(folder: Path, seconds: float, max_bytes: int, argv: list[str]) -> None:
    (folder / "started").touch()
    deadline = time.monotonic() + seconds
    with (folder / "output").open("wb") as output:
        command = subprocess.Popen(argv, stdout=output, stderr=output, start_new_session=True)
        ending = ""
        while not ending:
            with suppress(subprocess.TimeoutExpired):
                code = command.wait(0.05)
                ending = str(code if code >= 0 else 128 - code)
                break
            if (folder / "stop").exists():
                ending = "stopped"
            elif time.monotonic() > deadline:
                ending = "timeout"
            elif os.fstat(output.fileno()).st_size > max_bytes:
                ending = "flood"
    for how in (signal.SIGTERM, signal.SIGKILL):
        with suppress(ProcessLookupError, PermissionError, subprocess.TimeoutExpired):
            os.killpg(command.pid, how)
            command.wait(_GRACE_SECONDS)
    (folder / "ending").write_text(ending)
    (folder / "ending").replace(folder / "ended")


if __name__ == "__main__" and not os.fork():  # The parent leaves, so the worker has no child to wait for.
    supervise(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
