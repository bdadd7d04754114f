"""Staying with a run as `perdure run` does: hosting its worker, showing its progress, asking when it waits."""

import asyncio
import signal
import sys
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from itertools import count
from typing import TYPE_CHECKING

from perdure.client import Run
from perdure.client.notices import UNTRIED
from perdure.errors import NotDelivered, PerdureError
from perdure.hosting import launches
from perdure.protocol.status import RunStatus
from perdure.threads import widen_default_pool

from .logs import configure_logs
from .menus import Later, ask
from .output import tell, tell_status
from .progress import Progress

if TYPE_CHECKING:
    from perdure.engine.runtime import AgentRuntime

_POLL_SECONDS = 0.1
_ASK_TEMPORAL_EVERY = 10
_SETTLE_SECONDS = 4
_NOTICE_SECONDS = 20


@asynccontextmanager
async def hosted(
    queue: str, *, needs_price: bool = False, only_to_end: bool = False
) -> AsyncIterator["AgentRuntime | None"]:
    """Host the queue's worker, if it is that of a `perdure run` whose process is gone.

    With `only_to_end`, an agent that cannot be loaded any more is no obstacle.
    """
    async with AsyncExitStack() as stack:
        if not (launch := launches.Launch.of(queue)) or not stack.enter_context(launches.hosting(queue)):
            yield None
            return
        from perdure.serving import open_workers

        configure_logs(quiet=True)
        widen_default_pool()
        try:
            [runtime, *_] = await stack.enter_async_context(open_workers([launch.agent()], queue=queue))
        except PerdureError as error:
            if not only_to_end:
                raise
            tell(f"{error}\nEnding the run without its agent.", "yellow")
            [runtime] = await stack.enter_async_context(open_workers([launches.bare_agent()], queue=queue))
        if needs_price:
            runtime.require_prices()
        yield runtime


async def let_notices_go(run: Run, is_leaving: Callable[[], bool] = bool) -> None:
    """Notices are sent just after a run waits or ends, and this worker is about to end."""
    deadline = time.monotonic() + _SETTLE_SECONDS
    while not is_leaving() and time.monotonic() < deadline and not await run.is_settled():
        await asyncio.sleep(_POLL_SECONDS)
    deadline = time.monotonic() + _NOTICE_SECONDS
    while UNTRIED in (causes := await run.undelivered()) and not is_leaving() and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
    for cause in causes:
        tell(f"A notice was not delivered: {cause}.", "yellow")


def can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


class Foreground:
    def __init__(self, run: Run, after: str | None = None) -> None:
        """`after` is the cursor from which progress is shown."""
        self._run = run
        self._asks = can_ask()
        # Off a terminal, the worker's log has a line for each step.
        self.progress = Progress(run, after, with_steps=sys.stderr.isatty())
        self._interrupted = self._leaving = self._took_over = False

    async def stay(self) -> None:
        """Return when the run has finished, or waits for someone who is not here."""
        loop = asyncio.get_running_loop()
        handlers = {signal.SIGINT: self._interrupt, signal.SIGTERM: self._leave, signal.SIGHUP: self._leave}
        for number, handler in handlers.items():
            loop.add_signal_handler(number, handler)
        try:
            with suppress(Later):
                await self._follow()
            self.progress.pause()
            await let_notices_go(self._run, lambda: self._leaving)
        finally:
            self.progress.pause()
            for number in handlers:
                loop.remove_signal_handler(number)

    def _interrupt(self) -> None:
        self._leaving |= self._interrupted or not self._asks
        self._interrupted = True

    def _leave(self) -> None:
        self._leaving = True

    async def _follow(self) -> None:
        told = ""
        for poll in count():
            if self._leaving:
                return
            if self._interrupted:
                await self._take_over()
            saved = await self.progress.update()
            is_moving = saved and saved.status == "running" and not self._took_over
            if not is_moving or not poll % _ASK_TEMPORAL_EVERY:
                status = await self._run.status()
                sits_through = status.waiting_for == "takeover" and not self._took_over
                sits_through |= bool(status.deadline) and not self._asks  # A deadline needs a worker.
                sits_through |= self._asks and self._run.waits_for_another(status)  # So does their approval.
                if status.finished or (status.needs_person and not sits_through and not self._asks):
                    await self.progress.update()
                    return
                if status.needs_person and not sits_through:
                    await self._ask(status)
                elif (wait := status.wait) and not wait.is_answered and told != wait.reason:
                    tell_status(status)
                told = status.waiting_for or (told if told == "provider" else "")
            await asyncio.sleep(_POLL_SECONDS)

    async def _take_over(self) -> None:
        self.progress.pause()
        tell("\nTaking over…", "dim")
        with suppress(NotDelivered):
            if (await self._run.status()).waiting_for != "takeover":
                await self._run.takeover()
            self._took_over = True
        self._interrupted = False

    async def _ask(self, status: RunStatus) -> None:
        await self.progress.update()
        self.progress.pause()
        asking = asyncio.create_task(ask(self._run, status))
        try:
            while not (await asyncio.wait([asking], timeout=5 * _POLL_SECONDS))[0]:
                if self._interrupted or self._leaving:
                    raise Later
                now = await self._run.status()
                if (now.waiting_for, now.wait_id) != (status.waiting_for, status.wait_id):
                    return  # Someone has answered from elsewhere.
            try:
                await asking.result()()
            except PerdureError as error:
                tell(str(error), "red")
        finally:
            asking.cancel()
            await asyncio.wait([asking])
            self._took_over = False
