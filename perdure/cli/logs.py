"""How a worker's log is written."""

import logging
import os
import select
import sys
from typing import Any

import structlog

from perdure.log import logger

from .output import tell, to_json

_PATIENCE_SECONDS = 0.1


class _Lines:
    """Writes to standard error while that is being read. A reader that has stalled loses lines, and stalls no run."""

    _is_stalled = False

    def write(self, line: str) -> None:
        data = f"{line}\n".encode(errors="replace")
        while data:
            patience = 0 if _Lines._is_stalled else _PATIENCE_SECONDS
            _Lines._is_stalled = not select.select([], [sys.stderr], [], patience)[1]
            if _Lines._is_stalled:
                return
            data = data[os.write(sys.stderr.fileno(), data[: select.PIPE_BUF]) :]

    info = warning = error = critical = write


def configure_logs(*, quiet: bool = False, as_json: bool = False) -> None:
    """Events as JSON, unless a person is reading. `quiet` is for a terminal that shows the run's progress anyway."""

    def as_object(_logger: object, _level: str, event: Any) -> str:
        return to_json(event, default=str)

    def as_line(_logger: object, level: str, event: Any) -> str:
        if quiet and "round" in event:
            raise structlog.DropEvent
        fields = [f"{name}={value!r}" for name, value in event.items() if name not in ("event", "timestamp", "level")]
        line = " ".join(["" if quiet else event["timestamp"][11:19], event["event"], *fields]).strip()
        tell(line, "" if level == "info" else "yellow")
        raise structlog.DropEvent

    stamps: list[Any] = [structlog.processors.add_log_level, structlog.processors.TimeStamper("iso")]
    structlog.configure(
        processors=[
            *stamps,
            structlog.processors.format_exc_info,
            as_line if sys.stderr.isatty() and not as_json else as_object,
        ],
        logger_factory=lambda *_: _Lines(),
    )

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            write = logger.error if record.levelno >= logging.ERROR else logger.warning
            write(record.getMessage()[:500], exc_info=record.exc_info)

    logging.basicConfig(handlers=[Relay()], level=logging.WARNING)
    # Each retry is logged above with its cause. Temporal's own line for it is a page of traceback.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
    logging.getLogger("mcp").setLevel(logging.CRITICAL)
