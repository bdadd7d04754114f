"""Processes that start in an instant, by forking one that has imported Perdure already.

Imports are most of what a worker or a command costs a test. These are real processes all the same.
"""

import gc
import multiprocessing
import os
import runpy
import signal
import sys
from contextlib import suppress
from pathlib import Path

_PRELOADED = [
    "perdure.cli.app",
    "perdure.cli.foreground",
    "perdure.cli.tables",
    "perdure.serving",
    "perdure.testing",
    # These are imported on first use.
    "alembic.command",
    "anyio._backends._asyncio",
    "genai_prices.data",
    "httpcore2",
    "sqlalchemy.dialects.sqlite",
    # A child imports its parent's main module.
    "pytest",
]


class ForkedProcess:
    """Runs `python -m MODULE ARGUMENTS`, and has as much of `Popen` as a test needs."""

    def __init__(self, module: str, arguments: list[str], folder: Path, streams: tuple[Path, Path, Path]) -> None:
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(_PRELOADED)
        for path in streams[1:]:
            path.touch()
        self._process = context.Process(target=_become, args=(module, arguments, folder, dict(os.environ), streams))
        self._process.start()
        self.pid = self._process.pid or 0

    def poll(self) -> int | None:
        return self._process.exitcode

    def wait(self) -> None:
        self._process.join()

    def send_signal(self, number: int) -> None:
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)


def _become(
    module: str, arguments: list[str], folder: Path, environment: dict[str, str], streams: tuple[Path, Path, Path]
) -> None:
    gc.freeze()  # Looking for garbage among what was inherited would copy all of it.
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND if number else os.O_RDONLY), number)
    sys.stdin, sys.argv = os.fdopen(0), [module, *arguments]
    runpy.run_module(module, run_name="__main__")
