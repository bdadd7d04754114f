"""Running a user's function, whether it is sync or async, and whether it returns or yields."""

import asyncio
import contextvars
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from perdure.errors import ToolError
from perdure.protocol.limits import MAX_RESULT_BYTES

_ITEM_BYTES = 32


async def call_any(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    """Run a function of any kind to its end. What it yields comes as a list."""
    return await drained(await called(function, *args, **keywords), Items())


async def called(function: Callable[..., Any], /, *args: Any, **keywords: Any) -> Any:
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    value = function(*args, **keywords) if is_async else await _in_thread(lambda: function(*args, **keywords))
    while inspect.isawaitable(value):
        value = await value
    return value


async def drained(value: Any, items: "Items") -> Any:
    if isinstance(value, AsyncIterator):
        async for item in value:
            items.add(item)
            await asyncio.sleep(0)  # A generator that never waits must not hold up the worker.
        return items.found
    if isinstance(value, Iterator):
        try:
            await _in_thread(lambda: all(map(items.add, value)))
        finally:
            items.is_wanted = False
        return items.found
    return value


@dataclass
class Items:
    found: list[Any] = field(default_factory=list)
    size_bytes: int = 0
    is_wanted: bool = True

    def add(self, item: Any) -> bool:
        """Returns whether to go on."""
        self.found.append(item)
        self.size_bytes += len(str(item)) + _ITEM_BYTES
        if self.size_bytes > MAX_RESULT_BYTES:
            raise ToolError(f"It was ended after {len(self.found):,} items, which is more than a result can hold.")
        return self.is_wanted


async def _in_thread(function: Callable[[], Any]) -> Any:
    """The thread cannot keep the process from ending."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function())
        except StopIteration as error:  # A future cannot carry this one.
            future.set_exception(RuntimeError(repr(error)))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(work,), daemon=True).start()
    return await asyncio.wrap_future(future)
