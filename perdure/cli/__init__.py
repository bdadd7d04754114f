"""The `perdure` command. Its modules import the library only inside commands, so that `--help` stays quick."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from perdure import garbage


def main(arguments: Sequence[str] | None = None) -> None:
    gc.set_threshold(garbage.THRESHOLD)
    atexit.register(gc.freeze)

    from perdure.errors import PerdureError

    from .app import app
    from .output import fail

    arguments = list(sys.argv[1:] if arguments is None else arguments)
    for stream in (sys.stdout, sys.stderr):
        if reconfigure := getattr(stream, "reconfigure", None):
            reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        app(arguments, prog_name="perdure")
    except PerdureError as error:
        fail(error, as_json="--json" in arguments)
        sys.exit(2)
    except BrokenPipeError:  # As in `perdure export ID | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
