"""A schedule fires while workers and Temporal are killed and its webhook fails. Nobody answers anything."""

import argparse
import asyncio
import json
import os
import random
import re
import signal
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path

from standardwebhooks import Webhook

from perdure import PerdureError
from perdure.hosting.server import EmbeddedServer
from perdure.testing import Stack, call
from perdure.testing.isolation import scratch_world
from tests.helpers import ledger
from tests.unattended.receiver import SECRET, Receiver

NAME = "night"
AGENT = """
tools = [{tools!r}, "ask"]
model.context_window = 100_000
timing = {{ retry = 0.2, outage = 1, heartbeat = 3 }}
notify = [{{ url = "$HOOK", secret_env = "HOOK_SECRET" }}]
"""
FAULTS = {"kill a worker": 5, "kill all workers": 2, "kill temporal": 2}
FIRINGS_PER_ORDER = 4
PATIENCE_SECONDS = 900


@dataclass
class Evidence:
    due: list
    """The times at which the schedule was due, by the clock alone."""
    firings: list
    """As `schedule show` has them, oldest first."""
    runs: list
    """The status of each run in the store."""
    notices: list
    """The body of each notice that the webhook took, once for each id."""
    ledger: list
    paid: set
    """The orders that the model was told are paid."""


def judge(seen):
    recorded = {firing.at for firing in seen.firings if firing.run or firing.skipped}
    problems = [f"silent firing: {at}" for at in seen.due if at not in recorded]
    problems += [f"firing that was not due: {at}" for at in recorded - set(seen.due)]
    effects = Counter(seen.ledger)
    problems += [f"repeated effect: {entry}" for entry, times in effects.items() if times > 1]
    problems += [f"approved by nobody: {entry}" for entry in effects if entry.startswith("write_off")]
    problems += [f"lost effect: {order}" for order in seen.paid if not effects[f"refund:{order}"]]
    return problems + judge_runs(seen) + judge_skips(seen)


def judge_runs(seen):
    runs, started = {run.id: run for run in seen.runs}, [firing.run for firing in seen.firings if firing.run]
    problems = [f"run with no firing: {name}" for name in runs if name not in started]
    ended = [runs[name] for name in started if name in runs and runs[name].status in ("completed", "stopped")]
    problems += [f"lost run: {name}" for name in started if runs.get(name) not in ended]
    problems += [f"two runs at once: {new.id}" for old, new in pairwise(ended) if new.started_at < old.ended_at]
    for run in ended:
        told = [body["event"] for body in seen.notices if body.get("id") == run.id and body["event"] != "waiting"]
        problems += [f"ending not told once: {run.id}: {told}"] * (told != [run.status])
    return problems


def judge_skips(seen):
    skips, told, problems = [firing.at for firing in seen.firings if firing.skipped], Counter(), []
    for body in (body for body in seen.notices if body["event"] == "skipped"):
        first, last = datetime.fromisoformat(body["first"]), datetime.fromisoformat(body["last"])
        told.update(within := [at for at in skips if first <= at <= last])
        problems += [f"skips miscounted: {first}"] * (last <= seen.due[-1] and len(within) != body["count"])
    return problems + [f"skip not told once: {at}" for at in skips if told[at] != 1]


class Night:
    def __init__(self, stack, hook, seed, every):
        self.stack, self.hook, self.seed, self.every = stack, hook, seed, every
        self.dice, self.faults, self.workers = random.Random(seed), Counter(), []
        stack.model.script = self._script
        stack.write_agent(AGENT.format(tools=str(Path(__file__).with_name("unattended_tools.py"))))
        os.environ.update(HOOK=hook.url, HOOK_SECRET=SECRET)

    async def pass_by(self, firings):
        """Inflict faults until it has been due so often. Gives the first time at which the schedule was due."""
        flaky = random.Random(self.seed)
        self.hook.answer = lambda _: flaky.choice([200, 200, 200, 429, 500, 503])
        self.workers = [await self.stack.start_worker() for _ in range(2)]
        added = await self.stack.client.schedules.add(NAME, "Do the refunds.", agent=self.stack.name, every=self.every)
        while datetime.now(UTC) < added.next[0] + timedelta(seconds=self.every * (firings - 1)):
            await asyncio.sleep(self.dice.uniform(0.5, 3) * self.every)
            unseen = [fault for fault in FAULTS if not self.faults[fault]]
            await self._inflict(unseen[0] if unseen else self.dice.choices(list(FAULTS), list(FAULTS.values()))[0])
        self.hook.answer = lambda _: 200
        return added.next[0]

    async def _inflict(self, fault):
        self.faults[fault] += 1
        outage = self.dice.uniform(0.1, 2.5) * self.every
        if fault == "kill temporal":  # A worker may well start it again first.
            server = EmbeddedServer()
            os.kill((await asyncio.to_thread(server.start)).pid, signal.SIGKILL)
            await asyncio.sleep(outage)
            await asyncio.to_thread(server.start)
            return
        self.dice.shuffle(self.workers)
        killed = len(self.workers) if fault == "kill all workers" else 1
        for _ in range(killed):
            self.workers.pop().kill()
        await asyncio.sleep(0 if self.workers else outage)
        self.workers += await asyncio.gather(*(self.stack.start_worker() for _ in range(killed)))

    def _script(self, request):
        """Neighbouring runs refund the same order. Some also ask, or need an approval."""
        if not request.results:
            return call("whoami")
        if not (stamp := re.search(r"\d{4}-\S+Z", request.results[0])):
            return "I do not know which night it is."
        number = int(datetime.fromisoformat(stamp[0]).timestamp()) // self.every
        wait = [[call("ask_user", question="Anything else?")], [call("write_off")], []][number % 3]
        steps = [call("refund", order=f"o{number // FIRINGS_PER_ORDER}"), *wait, "Done."]
        return steps[min(len(request.results), len(steps)) - 1]

    async def evidence(self, first):
        """Up to the latest firing that started a run. The skips after it may be waiting for their hourly notice."""
        firings = (await self.stack.client.schedules.get(NAME, limit=None)).firings[::-1]
        last = max((firing.at for firing in firings if firing.run), default=first)
        step = timedelta(seconds=self.every)
        results = " ".join(result for request in self.stack.model.requests for result in request.results)
        return Evidence(
            due=[first + step * number for number in range((last - first) // step + 1)],
            firings=[firing for firing in firings if first <= firing.at <= last],
            runs=[run for run in await self.stack.client.list(limit=None) if run.id >= f"{NAME}-{first:%FT%T}"],
            notices=self.hook.taken(),
            ledger=ledger(self.stack),
            paid=set(re.findall(r"paid:(o\d+)", results)),
        )

    async def settle(self, first):
        """Once a run has started in the calm, pause, and give what is under way the time to end."""
        schedules, calm, deadline = self.stack.client.schedules, datetime.now(UTC), time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            await asyncio.sleep(2)
            with suppress(PerdureError):  # Temporal is still coming back.
                if (schedule := await schedules.get(NAME, limit=10)).paused:
                    if not any(map(_may_mend, judge(await self.evidence(first)))):
                        break
                elif any(firing.run and firing.at > calm for firing in schedule.firings):
                    await schedules.pause(NAME)
        return await self.evidence(first)


def _is_signed(post):
    """`verify` would refuse a post that is over five minutes old."""
    sent_at = datetime.fromtimestamp(int(post.headers["webhook-timestamp"]), UTC)
    return post.headers["webhook-signature"] == Webhook(SECRET).sign(post.id, sent_at, post.content.decode())


def _may_mend(problem):
    return not problem.startswith(("repeated effect", "approved by nobody"))


async def run_trial(folder, model, seed, firings, every):
    with Receiver() as hook:
        async with Stack(folder, model) as stack:
            night = Night(stack, hook, seed, every)
            seen = await night.settle(await night.pass_by(firings))
    problems = [f"malformed request: {violation}" for violation in model.violations]
    problems += ["the schedule stopped starting runs"] * (len(seen.due) < firings)
    problems += [f"wrong signature: {post.id}" for post in hook.posts if not _is_signed(post)]
    waits = {(post.id, post.body["waiting_for"]) for post in hook.posts if post.body["event"] == "waiting"}
    refunders = {request.results[0] for request in model.requests if len(request.results) > 1}
    return {
        "firings": len(seen.due),
        "faults": night.faults,
        "runs": Counter(run.status for run in seen.runs),
        "skips": Counter(re.sub(r", night\S+", "", firing.skipped) for firing in seen.firings if firing.skipped),
        "waits that were posted": Counter(reason for _, reason in waits),
        "runs that called the keyed tool": len(refunders),
        "keyed effects": len(seen.ledger),
        "notices": Counter(body["event"] for body in seen.notices),
        "posts that the webhook failed": sum(post.code != 200 for post in hook.posts),
        "problems": problems + judge(seen),
    }


def trial(seed, firings, every, sabotage=False):
    with scratch_world() as (folder, model):
        os.environ["CHAOS_NO_KEY"] = "1" * sabotage
        return asyncio.run(run_trial(folder, model, seed, firings, every))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="make chaos-unattended ARGS=")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--firings", type=int, default=200, help="at most 900, since a schedule keeps only so many")
    parser.add_argument("--every", type=int, default=5, help="seconds between firings")
    parser.add_argument("--sabotage", action="store_true", help="drop the key, to see the judge find repeated effects")
    report = trial(**vars(parser.parse_args()))
    print(json.dumps(report, indent=2))
    raise SystemExit(bool(report["problems"]))
