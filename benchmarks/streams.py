"""How much 200 open event streams slow an active run. The model answers at once, so nothing hides their cost.

A busy machine's speed changes from second to second, so the two conditions take turns within one run: the web server
is frozen for a second, works for two, and is frozen for another. It catches up on what it missed, which counts against
it. The readers leave what they are sent in their sockets until the end, since real ones have machines of their own.
"""

import asyncio
import json
import math
import os
import statistics
import sys
import threading
import time
from urllib.parse import urlsplit

import psutil

from perdure.testing import Stack, call, say, until
from perdure.testing.isolation import scratch_world

STREAMS = 200
RUNS = int(sys.argv[1]) if sys.argv[1:] else 6
ROUNDS_A_RUN = 6
PHASES = [(False, 1), (True, 2), (False, 1)]
"""Whether the web server works, and for how many seconds."""
SETTLING_SECONDS = 3
AGENT = """
tools = ["tools.py", "ask"]
model.context_window = 1_000_000
budget = { steps = 100_000, tokens = 1_000_000_000 }
"""
TOOLS = '''
    from perdure import tool

    @tool(effect="read")
    def page(number: int) -> str:
        """Fetch a page."""
        return f"Page {number}. " + "Some words. " * 20
'''
Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Pacer:
    """The script of one active run. It changes the phase as a request arrives, so each step lies within one phase."""

    def __init__(self, web: psutil.Process) -> None:
        self._web, self._phases = web, PHASES * ROUNDS_A_RUN
        self.go, self.steps = threading.Event(), 0
        self.ends: list[tuple[float, int]] = []
        """The time and the step at which each phase began, and then those of the end."""

    def __call__(self, request):
        if request.turn == 0:
            return call("page", number=0).held(self.go)
        self.steps, now = request.turn, time.monotonic()
        if not self.ends or now - self.ends[-1][0] >= self._phases[len(self.ends) - 1][1]:
            self.ends.append((now, self.steps))
            is_over = len(self.ends) > len(self._phases)
            self._web.resume() if is_over or self._phases[len(self.ends) - 1][0] else self._web.suspend()
            if is_over:
                return say("Done.")
        return call("page", number=self.steps)

    def rounds(self) -> list[tuple[float, float]]:
        """The seconds that a step took in each round, without the streams and with them."""
        found = []
        for first in range(0, len(self._phases), len(PHASES)):
            seconds, steps = zip(*self.ends[first : first + len(PHASES) + 1], strict=True)
            streamed, streamed_steps = seconds[2] - seconds[1], steps[2] - steps[1]
            without = (seconds[3] - seconds[0] - streamed) / (steps[3] - steps[0] - streamed_steps)
            found.append((without, streamed / streamed_steps))
        return found


class Trial:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack

    async def start(self) -> None:
        self._stack.write_agent(AGENT, TOOLS)
        await self._stack.start_worker()
        self._token = await self._stack.client.tokens.add("reader")
        web = self._stack.spawn("-m", "perdure", "web", "--port", "0", "--json")
        self._address = urlsplit(json.loads(await until(lambda: web.log.read_text()))["address"])
        self._web = psutil.Process(web.process.pid)

    async def open_stream(self, run_id: str) -> Stream:
        reader, writer = await asyncio.open_connection(self._address.hostname, self._address.port)
        headers = f"Host: localhost\r\nAuthorization: Bearer {self._token}\r\nConnection: close\r\n"
        writer.write(f"GET /api/v1/runs/{run_id}/events HTTP/1.1\r\n{headers}\r\n".encode())
        assert (await reader.readuntil(b"event: command")).startswith(b"HTTP/1.1 200")
        writer.transport.pause_reading()
        return reader, writer

    async def follow_waiting_runs(self) -> list[Stream]:
        self._stack.model.script = lambda _: call("ask_user", question="Go on?")
        runs = [await self._stack.submit() for _ in range(STREAMS)]
        assert {(await run.wait(300)).waiting_for for run in runs} == {"question"}
        return await asyncio.gather(*(self.open_stream(run.id) for run in runs))

    async def active_run(self, followers: int) -> list[tuple[float, float]]:
        self._stack.model.script = pacer = Pacer(self._web)
        self._stack.model.requests.clear()
        run = await self._stack.submit()
        await until(lambda: self._stack.model.requests)
        streams = await asyncio.gather(*(self.open_stream(run.id) for _ in range(followers)))
        await asyncio.sleep(SETTLING_SECONDS)
        pacer.go.set()
        assert (await run.wait(300)).answer == "Done."
        for reader, writer in streams:
            writer.transport.resume_reading()
            assert (await reader.read()).count(b"event: result") == pacer.steps
            writer.close()
        return pacer.rounds()

    async def report(self, name: str, followers: int) -> None:
        rounds, loads = [], []
        for _ in range(RUNS):
            rounds += await self.active_run(followers)
            loads.append(os.getloadavg()[0])
        logs = [math.log(streamed / without) for without, streamed in rounds]
        mean, margin = statistics.mean(logs), 2 * statistics.stdev(logs) / math.sqrt(len(logs))
        without, streamed = (1000 * statistics.geometric_mean(each) for each in zip(*rounds, strict=True))
        print(
            f"{name}: a step takes {streamed:.0f} ms against {without:.0f} ms, or {math.exp(mean):.2f} times "
            f"(95%: {math.exp(mean - margin):.2f} to {math.exp(mean + margin):.2f}; {len(rounds)} rounds, "
            f"at a load of {statistics.mean(loads):.1f} on {os.cpu_count()} cores)",
            flush=True,
        )


async def main(stack: Stack) -> None:
    async with stack:
        await (trial := Trial(stack)).start()
        await trial.report(f"{STREAMS} streams of the active run", STREAMS)
        streams = await trial.follow_waiting_runs()
        await trial.report(f"A stream of each of {STREAMS} waiting runs", 0)
        for reader, writer in streams:
            writer.transport.resume_reading()
            await reader.readuntil(b"event: wait")
            assert not reader.at_eof()
            writer.close()


if __name__ == "__main__":
    with scratch_world() as (folder, model):
        asyncio.run(main(Stack(folder, model)))
