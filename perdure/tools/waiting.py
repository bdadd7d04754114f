"""`WaitFor`, by which a tool hands its result over to an outside event."""

import time

from pydantic import TypeAdapter, ValidationError

from perdure.protocol.limits import check_event_key
from perdure.protocol.state import Awaited
from perdure.protocol.text import Seconds


class WaitFor(Exception):
    """Raise this in a tool to make an outside event its result. The tool is not called again.

    Args:
        key: What the event will be delivered under, such as "ci:123".
        timeout: Seconds, or a text such as "2h". After that the model is told that the event did not come.
    """

    def __init__(self, key: str, timeout: float | str | None = None) -> None:
        super().__init__(check_event_key(key))
        try:
            seconds = None if timeout is None else TypeAdapter(Seconds).validate_python(timeout)
        except ValidationError:
            raise ValueError(f'WaitFor needs a timeout such as 90 or "2h", not {timeout!r}') from None
        self.awaited = Awaited(key=key, until=seconds and time.time() + seconds)
