"""Work that may outlast the request which began it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from perdure.log import logger

T = TypeVar("T")
_going_on: set[asyncio.Task[Any]] = set()


async def in_background(work: Coroutine[Any, Any, T], patience_seconds: float) -> T | None:
    """Its result, or `None` if it is still at work after so long. It goes on for as long as the server does."""
    _going_on.add(task := asyncio.create_task(work))
    task.add_done_callback(_going_on.discard)
    if (await asyncio.wait([task], timeout=patience_seconds))[0]:
        return task.result()
    task.add_done_callback(_log_failure)
    return None


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("Work that a request had begun has failed.", cause=str(error))
