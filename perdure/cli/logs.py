"""How a worker's log is written."""

import logging
import sys
from typing import Any

import structlog

from .output import tell, to_json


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
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )

    class Relay(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            structlog.get_logger().log(record.levelno, record.getMessage()[:500], exc_info=record.exc_info)

    logging.basicConfig(handlers=[Relay()], level=logging.WARNING)
    # Each retry is logged above with its cause. Temporal's own line for it is a page of traceback.
    logging.getLogger("temporalio.activity").setLevel(logging.ERROR)
    logging.getLogger("mcp").setLevel(logging.CRITICAL)
