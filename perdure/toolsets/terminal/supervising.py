"""Starting a supervisor. `supervisor.py` says what its arguments mean."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import Any

from .confinement.command import Plan

_SUPERVISOR = Path(__file__).with_name("supervisor.py")


@cache
def interpreter() -> Path:
    """Not the link in a virtualenv, which a command could replace if that is in the workspace."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def supervise(folder: Path, seconds: float, max_bytes: int, argv: list[str], plan: Plan | None, **options: Any) -> None:
    """The plan may hold the login of the machine's proxy, so it goes through a pipe."""
    subprocess.run(
        [interpreter(), "-I", "-S", _SUPERVISOR, folder, str(seconds), str(max_bytes), *argv],
        input=json.dumps(plan).encode() if plan else b"",
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        check=True,
        **options,
    )
