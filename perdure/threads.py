"""Perdure's own threads. Tools may use up the event loop's default pool, so nothing of ours waits for that."""

import asyncio
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
_THREADS = 12
"""Fewer than the store's connections, so that no thread waits for one."""
_DEFAULT_POOL_THREADS = 1000


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(_THREADS, "perdure")


async def in_thread(function: Callable[P, T], /, *args: P.args, **keywords: P.kwargs) -> T:
    work = partial(contextvars.copy_context().run, partial(function, *args, **keywords))
    return await asyncio.get_running_loop().run_in_executor(_pool(), work)


def widen_default_pool() -> None:
    """For a loop that is ours. Its default pool of a few threads also looks up host names, for every run's requests."""
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(_DEFAULT_POOL_THREADS))
