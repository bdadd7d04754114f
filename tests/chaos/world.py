"""Three workers, Temporal, PostgreSQL and a model server, all on loopback, and the faults that befall them."""

import asyncio
import os
import signal
import threading
from collections import Counter
from pathlib import Path

from perdure.hosting.server import EmbeddedServer
from perdure.testing import Raw, call, error
from tests.helpers import delta, part

AGENT = """
tools = [{tools!r}, "terminal", "delegate"]
model = {{ context_window = 100_000, price = {{ input = 1, output = 1 }} }}
timing = {{ retry = 0.2, outage = 1, heartbeat = 3 }}
{sabotage}
"""
SABOTAGE = 'tool.pay.effect = "idempotent"'
"""Breaks the claim: a payment whose worker died is simply run again."""
FAULTS = ["kill worker"] * 5 + ["freeze worker"] * 2 + ["kill temporal", "kill postgres", "429", "500", "cut stream"]


def entries_of(task):
    """A task is its run's name and then its steps, such as `r7 pay shell child`."""
    name, *steps = task.partition("\n")[0].split()
    return [(step, f"{step}:{name}:{number}") for number, step in enumerate(steps)]


class World:
    def __init__(self, stack, postgres, dice, sabotage):
        self.stack, self.postgres, self.dice = stack, postgres, dice
        self.faults, self._model_faults, self._lock = Counter(), [], threading.Lock()
        self.workers = []
        tools = str(Path(__file__).with_name("tools.py"))
        stack.write_agent(AGENT.format(tools=tools, sabotage=SABOTAGE if sabotage else ""))
        stack.model.script = self._script

    async def start(self):
        self.workers = await asyncio.gather(*(self.stack.start_worker() for _ in range(3)))

    def _script(self, request):
        with self._lock:
            if self._model_faults:
                return self._model_faults.pop()
        entries = entries_of(request.messages[1]["content"])
        if not request.tools or len(request.results) >= len(entries):
            return "done"
        step, entry = entries[len(request.results)]
        if step == "child":
            return call("delegate_task", task=f"{entry.replace(':', '-')} pay sync")
        if step == "shell":
            return call("terminal", command=f"sleep 0.5; echo {entry} >> ledger; echo {entry}")
        return call(step, entry=entry)

    async def inflict(self, fault):
        self.faults[fault] += 1
        index = self.dice.randrange(len(self.workers))
        process = self.workers[index].process
        match fault:
            case "kill worker":
                self.workers[index].kill()
                self.workers[index] = await self.stack.start_worker()
            case "freeze worker":
                process.send_signal(signal.SIGSTOP)
                await asyncio.sleep(self.dice.uniform(1, 6))
                process.send_signal(signal.SIGCONT)
            case "kill temporal":
                server = EmbeddedServer()
                os.kill((await asyncio.to_thread(server.start)).pid, signal.SIGKILL)
                await asyncio.sleep(self.dice.uniform(0.2, 2))
                await asyncio.to_thread(server.start)
            case "kill postgres":
                await asyncio.to_thread(self.postgres.kill)
                await asyncio.sleep(self.dice.uniform(0.2, 4))
                await asyncio.to_thread(self.postgres.start)
            case _:
                cut = Raw(events=[delta(tool_calls=[part("pay", '{"entry": "pay:cut:0"}')])])
                reply = {"429": error(429, headers={"retry-after": "1"}), "500": error(500), "cut stream": cut}[fault]
                with self._lock:
                    self._model_faults += [reply] * self.dice.randint(1, 4)
