"""The worker's log. A line never holds a secret of the worker's, and one that cannot be written is dropped.

Lines go to structlog if the application has configured that, and else to the standard logger `perdure`.
"""

import logging
from contextlib import suppress
from functools import partialmethod
from typing import Any, Protocol
from weakref import WeakSet

from .protocol.text import map_text


class _Secrets(Protocol):
    def scrub(self, text: str) -> str: ...


class Logger:
    def __init__(self) -> None:
        self.secrets: WeakSet[_Secrets] = WeakSet()

    def _write(self, level: str, event: str, **fields: Any) -> None:
        import structlog

        with suppress(Exception):
            for secrets in list(self.secrets):
                event, fields = map_text([event, fields], secrets.scrub)
            if structlog.is_configured():
                getattr(structlog.get_logger(), level)(event, **fields)
            else:
                exc_info, details = fields.pop("exc_info", False), (f"{name}={each!r}" for name, each in fields.items())
                getattr(logging.getLogger("perdure"), level)(" ".join([event, *details]), exc_info=exc_info)

    info = partialmethod(_write, "info")
    warning = partialmethod(_write, "warning")
    error = partialmethod(_write, "error")


logger = Logger()
