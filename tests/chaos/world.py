"""Three workers, Temporal, PostgreSQL and a model server, all on loopback, and the faults that befall them."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

from perdure.hosting.server import EmbeddedServer, free_port
from perdure.protocol.prompts import UNANSWERED
from perdure.testing import Raw, call, error
from tests.chaos.bank import Gateway
from tests.helpers import delta, part

NAME = "chaos"
AGENT = """
name = "chaos"
tools = [{tools!r}, "terminal", "delegate"]
mcp.bank.url = "{bank}"
model = {{ context_window = 100_000, price = {{ input = 1, output = 1 }} }}
timing = {{ retry = 0.2, outage = 1, heartbeat = 3 }}
{sabotage}
"""
SABOTAGE = 'tool.pay.effect = "idempotent"'
"""Breaks the claim: a payment whose worker died is simply run again."""
FAULTS = ["kill worker"] * 5 + ["freeze worker"] * 2 + ["kill temporal", "kill postgres", "429", "500", "cut stream"]
FAULTS += ["gateway 504", "read-only store"]
SETTLED = re.compile("denied|may have taken effect|not known|child run ended")


def entries_of(task):
    """A task is its run's name and then its steps, such as `r7 pay shell child`."""
    name, *steps = task.partition("\n")[0].split()
    return [(step, f"{step}:{name}:{number}") for number, step in enumerate(steps)]


def entry_of(made):
    """What a call writes down, be it of a tool or a command."""
    return made.arguments.get("entry") or re.search(r"echo (\S+)", made.arguments["command"])[1]


class World:
    def __init__(self, folder, model, postgres, dice, sabotage):
        self.folder, self.postgres, self.dice = folder, postgres, dice
        self.faults, self._model_faults, self._lock = Counter(), [], threading.Lock()
        self.workers = []
        self._bank_port = free_port()
        self.gateway, tools = Gateway(self._bank_port), str(Path(__file__).with_name("tools.py"))
        agent = AGENT.format(tools=tools, bank=self.gateway.url, sabotage=SABOTAGE if sabotage else "")
        (folder / "agent.toml").write_text(agent)
        model.script = self._script

    def __enter__(self):
        bank = [sys.executable, "-P", Path(__file__).with_name("bank.py"), str(self._bank_port)]
        self._bank = subprocess.Popen(bank, cwd=self.folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        while self._bank.poll() is None:
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", self._bank_port)):
                break
            time.sleep(0.05)
        return self

    def __exit__(self, *_):
        self._bank.kill()
        self._bank.wait()
        self.gateway.shutdown()
        self.gateway.server_close()

    async def start(self, stack):
        self.stack = stack
        self.workers = await asyncio.gather(*(self.stack.start_worker() for _ in range(3)))

    def _script(self, request):
        with self._lock:
            if self._model_faults:
                return self._model_faults.pop()
        entries = entries_of(request.messages[1]["content"])
        # It tries again what has plainly failed, and what a caller's timeout left unanswered. Had that had an effect,
        # its claim would have answered it, so the judge would see it repeated.
        answered = [text for text in request.results if text != UNANSWERED]
        done = sum(not text.startswith("Error") or bool(SETTLED.search(text)) for text in answered)
        if not request.tools or done >= len(entries):
            return "done"
        step, entry = entries[done]
        if step == "child":
            return call("delegate_task", task=f"{entry.replace(':', '-')} pay sync")
        if step == "shell":
            return call("terminal", command=f"sleep 0.5; echo {entry} >> ledger; echo {entry}")
        if step == "note":
            return call("terminal", command=f"sleep 0.5; echo {entry} >> notes-{entry.split(':')[1]}")
        return call(step, entry=entry, **{"cents": 4500} if step == "buy" else {})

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
            case "read-only store":
                await asyncio.to_thread(self.postgres.set_read_only, True)
                await asyncio.sleep(self.dice.uniform(1, 5))
                await asyncio.to_thread(self.postgres.set_read_only, False)
            case "gateway 504":
                self.gateway.failures.append(504)
            case _:
                cut = Raw(events=[delta(tool_calls=[part("pay", '{"entry": "pay:cut:0"}')])])
                reply = {"429": error(429, headers={"retry-after": "1"}), "500": error(500), "cut stream": cut}[fault]
                with self._lock:
                    self._model_faults += [reply] * self.dice.randint(1, 4)
