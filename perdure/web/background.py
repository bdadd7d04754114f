"""Work that may outlast the request which began it."""

import asyncio
from collections.abc import Coroutine
from typing import Any, TypeVar

from perdure.log import logger

T = TypeVar("T")
_going_on: dict[asyncio.Task[Any], str] = {}


async def in_background(name: str, work: Coroutine[Any, Any, T], patience_seconds: float) -> T | None:
    """Its result, or `None` if it is still at work after so long. It goes on for as long as the server does."""
    _going_on[task := asyncio.create_task(work)] = name
    task.add_done_callback(_going_on.pop)
    if (await asyncio.wait([task], timeout=patience_seconds))[0]:
        return task.result()
    task.add_done_callback(_log_failure)
    return None


def is_at_work(name: str) -> bool:
    return name in _going_on.values()


def _log_failure(task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        logger.error("Work that a request had begun has failed.", cause=str(error))
