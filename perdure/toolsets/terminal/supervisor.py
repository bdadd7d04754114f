"""Runs one shell command on its own, so that the command and its timeout outlive the worker.

A script, with only the standard library: supervisor.py FOLDER SECONDS MAX_BYTES PROGRAM [ARGUMENT ...]

It inherits a lock on FOLDER/lock and holds it while it lives. The program's input is the file `script`. A file named
`stop`, or the loss of the folder, asks for the command's end. Its own input is the plan of a sandbox, or empty. It
writes:

    started    first, and then in it the id of the command's session
    output     what the command prints. With `inf` SECONDS, which is a background command, the parts `output.0`,
               `output.1`… of MAX_BYTES each, of which the last two are kept
    left       if the command left processes running, which were ended
    report     what the sandbox refused, if anything
    ended      last: the exit code, or the reason for ending the command
"""

import math
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path
from types import ModuleType

TYPE_CHECKING = False  # Loading `typing` would slow each command down.
if TYPE_CHECKING:
    from .confinement.command import Confinement

_GRACE_SECONDS = 0.5
_POLL_SECONDS = 0.05
_BACKGROUND_POLL_SECONDS = 0.1
_ASKING_BYTES = 1_000_000
"""How much of one question, over and over, shows that nothing else will come."""
_MAX_QUESTION_BYTES = 1000
_QUESTION = rb"(?i)\?\s|y/n|\b(answer|choice|choose|enter|input|password|press|select)\b"


def run(folder: Path, seconds: float, max_bytes: int, argv: list[str], sandbox: "Confinement | None") -> str:
    deadline = time.monotonic() + seconds
    with (folder / "output").open("wb") as output:
        command = _start(folder, argv, output.fileno(), sandbox)
        while not (ending := _exit_code(command, _POLL_SECONDS)):
            size = os.fstat(output.fileno()).st_size
            if _is_stopped(folder):
                ending = "stopped"
            elif time.monotonic() > deadline:
                ending = "timeout"
            elif size > _ASKING_BYTES and _keeps_asking(folder / "output", size):
                ending = "asking"
            elif size > max_bytes:
                ending = "flood"
            if ending:
                break
            if sandbox:
                sandbox.watch()
    # A helper, such as the `tee` of `> >(tee log)`, needs a moment to follow the shell.
    is_left = ending.isdigit() and not _is_over(command.pid, _GRACE_SECONDS)
    end_session(command.pid)
    if is_left:
        (folder / "left").touch()
    return ending


def run_in_background(folder: Path, part_bytes: int, argv: list[str], sandbox: "Confinement | None") -> str:
    """The command lasts as long as any of its processes, so that `server &` works too."""
    source, sink = os.pipe()
    command = _start(folder, argv, sink, sandbox)
    os.close(sink)
    (copying := threading.Thread(target=_copy_output, args=(source, folder, part_bytes), daemon=True)).start()
    while command.poll() is None or _groups(command.pid):
        # After a command in the foreground, the run's snapshot shows what became of such a file. A job has none.
        if (is_exposed := sandbox and sandbox.mounts.is_own_file_exposed()) or _is_stopped(folder):
            end_session(command.pid)
            ending = "exposed" if is_exposed else "stopped"
            break
        if sandbox:
            sandbox.watch()
        time.sleep(_BACKGROUND_POLL_SECONDS)
    else:
        ending = _exit_code(command, 0)
    copying.join(_GRACE_SECONDS)
    return ending


def end_session(session: int) -> None:
    for how in (signal.SIGTERM, signal.SIGKILL):
        if not (groups := _groups(session)):
            return
        for group in groups:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(group, how)
        _is_over(session, _GRACE_SECONDS)


def _start(folder: Path, argv: list[str], output: int, sandbox: "Confinement | None") -> "subprocess.Popen[bytes]":
    with (folder / "script").open("rb") as script, (folder / "started").open("w") as started:
        if sandbox:
            command = sandbox.start(argv, script, output)
        else:
            command = subprocess.Popen(argv, stdin=script, stdout=output, stderr=output, start_new_session=True)
        started.write(str(command.pid))
    return command


def _exit_code(command: "subprocess.Popen[bytes]", patience_seconds: float) -> str:
    with suppress(subprocess.TimeoutExpired):
        code = command.wait(patience_seconds)
        return str(code if code >= 0 else 128 - code)
    return ""


def _is_stopped(folder: Path) -> bool:
    return (folder / "stop").exists() or not folder.exists()


def _groups(session: int) -> set[int]:
    """The session's living process groups. A program such as `timeout` makes one of its own."""
    if sys.platform != "linux":
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(session, 0)
            return {session}
        return set()
    groups = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):  # noqa: PTH208
        with suppress(OSError):
            if os.getsid(int(pid)) == session:
                state, _, group = Path("/proc", pid, "stat").read_bytes().rpartition(b")")[2].split()[:3]
                groups |= set() if state == b"Z" else {int(group)}
    return groups


def _is_over(session: int, patience_seconds: float) -> bool:
    deadline = time.monotonic() + patience_seconds
    while (groups := _groups(session)) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not groups


def _keeps_asking(output: Path, size: int) -> bool:
    """A script that insists on an answer gets the end of its input each time, and asks again at once."""
    with output.open("rb") as file:
        file.seek(size - _ASKING_BYTES)
        tail = file.read(_ASKING_BYTES)
    period = tail.find(tail[:_MAX_QUESTION_BYTES], 1, 2 * _MAX_QUESTION_BYTES)
    return period > 0 and tail[period:] == tail[:-period] and bool(re.search(_QUESTION, tail[: 2 * period]))


def _copy_output(source: int, folder: Path, part_bytes: int) -> None:
    written = 0
    while data := os.read(source, min(65536, part_bytes - written % part_bytes)):
        part = written // part_bytes
        # A full disk costs some output, and must not hold up the command.
        with suppress(OSError), (folder / f"output.{part}").open("ab") as file:
            (folder / f"output.{part - 2}").unlink(missing_ok=True)
            file.write(data)
        written += len(data)


def _sandbox(plan: bytes, folder: Path, is_job: bool) -> "Confinement":
    """The package's own `__init__` needs more than the standard library, so an empty one stands in."""
    package = sys.modules["perdure"] = ModuleType("perdure")
    package.__path__ = [str(Path(__file__).parents[2])]
    from perdure.toolsets.terminal.confinement.command import Confinement

    return Confinement(plan, folder, is_job=is_job)


def main(folder: Path, seconds: float, max_bytes: int, argv: list[str]) -> None:
    is_job, plan = math.isinf(seconds), sys.stdin.buffer.read()
    sandbox = _sandbox(plan, folder, is_job) if plan else None
    if is_job:
        ending = run_in_background(folder, max_bytes, argv, sandbox)
    else:
        ending = run(folder, seconds, max_bytes, argv, sandbox)
    if sandbox:
        sandbox.finish()
    (folder / "ending").write_text(ending)
    (folder / "ending").replace(folder / "ended")


if __name__ == "__main__" and not os.fork():  # The parent leaves, so the worker has no child to wait for.
    main(Path(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3]), sys.argv[4:])
