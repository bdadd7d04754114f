"""Several worker processes under one. Each is a whole worker, so a crashed one's work is taken over as any other's.

A process is told to drain by the closing of its tether, and not by a signal. So it also drains if its supervisor is
killed, and a signal that reaches them all does not count twice. Ctrl-C reaches none of them, nor what their tools run.
"""

import asyncio
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from perdure.log import logger

ENDING_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_FIRST_PAUSE_SECONDS = 0.5
_MAX_PAUSE_SECONDS = 30
_SOUND_SECONDS = 60
"""A process that has lived this long is started again with the first pause."""


class Tether:
    """A process's end."""

    def __init__(self, descriptor: int) -> None:
        self._socket = socket.socket(fileno=descriptor)
        self._socket.set_inheritable(False)

    def report_ready(self, when_let_go: Callable[[], None]) -> None:
        def on_closed() -> None:
            loop.remove_reader(self._socket)
            when_let_go()

        (loop := asyncio.get_running_loop()).add_reader(self._socket, on_closed)
        with suppress(OSError):
            self._socket.send(b"+")


class _Place:
    """One of the processes, and each that replaces it."""

    def __init__(self, arguments: list[str], ending: asyncio.Event) -> None:
        self._arguments, self._ending = arguments, ending
        self.process: asyncio.subprocess.Process | None = None
        self.was_ready = asyncio.Event()
        self._is_ready = False

    async def keep_filled(self) -> int:
        """Gives the last exit code. A process that could never start is not tried again, and ends them all."""
        pause = _FIRST_PAUSE_SECONDS
        while True:
            began, code = time.monotonic(), await self._run_one()
            if self._ending.is_set():
                return code if self._is_ready else 0
            if not self.was_ready.is_set():
                self._ending.set()
                return code or 1
            pause = _FIRST_PAUSE_SECONDS if time.monotonic() - began > _SOUND_SECONDS else pause
            logger.error("worker process ended", code=code, starts_again_in=pause)
            with suppress(TimeoutError):
                await asyncio.wait_for(self._ending.wait(), pause)
                return 0
            pause = min(2 * pause, _MAX_PAUSE_SECONDS)

    async def _run_one(self) -> int:
        self._is_ready = False
        ours, theirs = socket.socketpair()
        with ours, theirs:
            argv = [sys.executable, "-P", "-m", "perdure", *self._arguments, f"--tether={theirs.fileno()}"]
            self.process = await asyncio.create_subprocess_exec(
                *argv, pass_fds=[theirs.fileno()], start_new_session=True
            )
            theirs.close()
            ours.setblocking(False)
            waits = [asyncio.create_task(each) for each in (self._hear_ready(ours), self._let_go(ours))]
            code = await self.process.wait()
            for each in waits:
                each.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
        return code

    async def _hear_ready(self, tether: socket.socket) -> None:
        if await asyncio.get_running_loop().sock_recv(tether, 1):
            self._is_ready = True
            self.was_ready.set()

    async def _let_go(self, tether: socket.socket) -> None:
        await self._ending.wait()
        tether.shutdown(socket.SHUT_WR)
        if self.process and not self._is_ready:
            self.process.terminate()


async def supervise(commands: list[list[str]]) -> int:
    """Keep a process running for each of these arguments of `perdure`, until a signal comes."""
    ending = asyncio.Event()
    places = [_Place(arguments, ending) for arguments in commands]

    def on_signal() -> None:
        if not ending.is_set():
            logger.info("worker draining", hint="a second signal ends it at once")
            return ending.set()
        for process in (each.process for each in places if each.process and each.process.returncode is None):
            with suppress(ProcessLookupError):
                process.kill()
        return None

    async def start_in_turn() -> None:
        """The first goes alone, so that a mistake in the settings is told once."""
        for some in (places[:1], places[1:]):
            kept.extend(asyncio.create_task(each.keep_filled()) for each in some)
            for each in some:
                await each.was_ready.wait()
        logger.info("worker ready", processes=[each.process and each.process.pid for each in places])

    for number in ENDING_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, on_signal)
    kept: list[asyncio.Task[int]] = []
    starting = asyncio.create_task(start_in_turn())
    await ending.wait()
    starting.cancel()
    return max((code if code >= 0 else 128 - code for code in await asyncio.gather(*kept)), default=0)
