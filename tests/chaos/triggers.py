"""Webhooks arrive while the web server, the workers and Temporal are killed: python -m tests.chaos.triggers"""

import argparse
import asyncio
import json
import os
import random
import signal
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress

import httpx2

from perdure.hosting.server import EmbeddedServer, free_port
from perdure.testing import Stack, until
from perdure.testing.isolation import scratch_world
from tests.intake.github import RULES, SECRET, VARIABLE, signed
from tests.postgres import Postgres

_PATIENCE_SECONDS = 600
_GAP_SECONDS = 20
"""At most, between two deliveries of a conversation."""
AGENT = """
tools = []
model.context_window = 100_000
budget.per = "turn"
timing = { heartbeat = 3, retry = 0.2 }
"""


def trial(store, deliveries=500, conversations=50, seed=1):
    with scratch_world() as (folder, model), ExitStack() as cleanup:
        if store == "postgresql":
            os.environ["PERDURE_STORE"] = cleanup.enter_context(Postgres()).new_database()
        os.environ[VARIABLE], model.script = SECRET, lambda _: time.sleep(0.3) or "Noted."
        return {"store": store} | asyncio.run(Trial(folder, model, seed).run(deliveries, conversations))


class Trial:
    def __init__(self, folder, model, seed):
        self.stack, self.dice, self.port = Stack(folder, model), random.Random(seed), free_port()
        self.accepted, self.answers, self.kills = defaultdict(list), Counter(), Counter()

    async def run(self, deliveries, conversations):
        began, stack = time.monotonic(), self.stack
        async with stack, httpx2.AsyncClient(base_url=f"http://127.0.0.1:{self.port}", trust_env=False) as self.http:
            stack.write_agent(AGENT)
            rules = {"when": "kind != 'noise'", "conversation": "{topic}"}
            await stack.client.triggers.add("chat", "{text}", agent=stack.name, **RULES, **rules)
            self.workers, self.web = [await stack.start_worker() for _ in range(2)], await self._start_web()
            talking = asyncio.gather(*(self._talk(each, deliveries // conversations) for each in range(conversations)))
            while not talking.done():
                await self._kill(self.dice.choice(["web", "web", "worker", "worker", "temporal"]))
                await asyncio.sleep(self.dice.uniform(0.5, 3))
            await talking
            await until(self._is_at_rest, _PATIENCE_SECONDS)
            heard = {status.id: await self._heard(status.id) for status in await stack.client.list(limit=None)}
            states = Counter(each.state for each in (await stack.client.triggers.get("chat", limit=None)).deliveries)
        report = {"answers": self.answers, "kills": self.kills, "deliveries": states, "runs": len(heard)}
        report |= {"arrived": sum(map(len, heard.values())), "seconds": round(time.monotonic() - began)}
        return report | {"problems": judge(self.accepted, heard)}

    async def _talk(self, topic, count):
        """Between its true deliveries come repeats, forgeries, and those that the filter drops."""
        sent = []
        for number in range(count):
            await asyncio.sleep(self.dice.uniform(0, _GAP_SECONDS) * (self.dice.random() < 0.6))
            body = {"topic": topic, "kind": "comment", "text": f"{topic}.{number}"}
            while await self._post("true", signed(body)) != 202:
                await asyncio.sleep(0.3)
            self.accepted[f"chat-{topic}"].append(body["text"])
            sent.append(body)
            altered = signed(body) | {"content": json.dumps(body | {"text": "forged"}).encode()}
            others = [
                ("repeat", signed(self.dice.choice(sent))),
                ("forged", self.dice.choice([altered, signed(body | {"text": "forged"}, secret="guess")])),
                ("noise", signed(body | {"kind": "noise", "text": f"noise {number}"})),
            ]
            await asyncio.gather(*(self._post(*each) for each in others if self.dice.random() < 0.3))

    async def _post(self, kind, request):
        code = "no answer"
        with suppress(httpx2.TransportError):
            code = (await self.http.post("/hooks/chat", **request, timeout=30)).status_code
        self.answers[f"{kind}: {code}"] += 1
        return code

    async def _kill(self, what):
        self.kills[what] += 1
        if what == "web":
            self.web.kill()
            self.web = await self._start_web()
        elif what == "worker":
            self.workers.pop(self.dice.randrange(2)).kill()
            self.workers.append(await self.stack.start_worker())
        else:
            os.kill((await asyncio.to_thread(EmbeddedServer().start)).pid, signal.SIGKILL)
            await asyncio.sleep(self.dice.uniform(0.2, 2))
            await asyncio.to_thread(EmbeddedServer().start)

    async def _start_web(self):
        web = self.stack.start("web", "--port", str(self.port))
        await until(lambda: "Serving at" in web.log.read_text())
        return web

    async def _is_at_rest(self):
        await asyncio.sleep(1)
        is_empty = not (await self.stack.client.triggers.get("chat", limit=1)).waiting
        return is_empty and all(each.finished for each in await self.stack.client.list(limit=None))

    async def _heard(self, run_id):
        """By the model's last request, and so by what the agent really got."""
        story = await self.stack.client.run(run_id).story()
        notes = [note.text for step in story.steps for note in step.notes if note.kind in ("task", "message")]
        asked = [each for each in self.stack.model.requests if each.messages[1]["content"].split()[0] == notes[0]]
        return [word for each in asked[-1].messages if each["role"] == "user" for word in each["content"].split()]


def judge(accepted, heard):
    problems = []
    for run_id in sorted(accepted.keys() | heard.keys()):
        wanted, got = accepted.get(run_id, []), heard.get(run_id, [])
        found = {
            "a delivery was lost": set(wanted) - set(got),
            "one arrived that should not have": set(got) - set(wanted),
            "one arrived twice": len(set(got)) < len(got),
            "they arrived out of order": sorted(got) == sorted(wanted) and got != wanted,
        }
        problems += [f"{run_id}: {what}: {got}" for what, is_so in found.items() if is_so]
    return problems


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=1)
    reports = [trial(store, seed=parser.parse_args().seed) for store in ("sqlite", "postgresql")]
    print(json.dumps(reports, indent=2))
    raise SystemExit(any(report["problems"] for report in reports))
