"""Telling a call that kills its worker from those that only die with it.

A call that has lost its worker twice is a suspect. Suspects run one at a time, and only a loss then counts.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from perdure.protocol.limits import MAX_ATTEMPTS

SUSPECT_AFTER_LOSSES = 2
MAX_TRIES_ALONE = MAX_ATTEMPTS - SUSPECT_AFTER_LOSSES
_GATHER_SECONDS = 1
_BYSTANDER_SECONDS = 120


class Quarantine:
    def __init__(self) -> None:
        self._one_at_a_time = asyncio.Lock()
        self._bystanders: set[asyncio.Task[Any]] = set()

    def shelter(self) -> None:
        """Let the current task, which has been lost twice and cannot be the cause, finish before a suspect runs."""
        if task := asyncio.current_task():
            self._bystanders.add(task)
            task.add_done_callback(self._bystanders.discard)

    @asynccontextmanager
    async def alone(self) -> AsyncIterator[None]:
        await asyncio.sleep(_GATHER_SECONDS)  # What was lost together comes back at about the same time.
        async with self._one_at_a_time:
            if self._bystanders:
                await asyncio.wait(self._bystanders, timeout=_BYSTANDER_SECONDS)
            yield
