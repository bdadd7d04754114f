"""Whether bubblewrap works on this machine."""

import shutil
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

from ..confinement.command import Plan
from ..supervising import supervise
from .view import View

ISOLATION = "--unshare-user --unshare-pid --unshare-ipc --unshare-uts --unshare-cgroup-try --cap-drop ALL".split()
"""The supervisor gives it its network. With no `--die-with-parent`, a SIGTERM leaves a command time to tidy up."""
_REMEDY = "It needs unprivileged user namespaces: see docs/guides/sandbox.md."


def program() -> str:
    return shutil.which("bwrap") or ""


def why_unusable() -> str:
    """Empty if it works, and otherwise what is wrong and what to do."""
    if sys.platform != "linux":
        return "bubblewrap is only for Linux. Run the worker in a Linux machine or a container of its own."
    return _trial(found) if (found := program()) else "bubblewrap is not installed. Get it: apt install bubblewrap"


@cache
def _trial(bubblewrap: str) -> str:
    """A real command, under a real supervisor."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plan = Plan(
            bubblewrap=[bubblewrap, *View().options(), *ISOLATION],
            network=str(folder / "network"),
            allowed_hosts=[],
            barred=[],
            upstream={},
            writable=[],
            skipped=[],
            known_to_git=None,
            own_files=[],
            repositories=[],
            absent=[],
            modules=[],
        )
        (folder / "script").touch()
        try:
            # The supervisor holds the pipe until it ends.
            supervise(folder, 20, 10_000, ["/bin/sh"], plan, cwd="/", env={}, stdout=subprocess.PIPE, timeout=30)
            if (folder / "ended").read_text() == "0":
                return ""
            said = (folder / "output").read_text(errors="replace").strip().rstrip(".")
        except (OSError, subprocess.SubprocessError) as error:
            said = type(error).__name__
    return f"bubblewrap does not work here ({said or 'it failed in silence'}). {_REMEDY}"
