"""Runs on three workers race for a limit while the workers are killed: python -m tests.chaos.limit"""

import argparse
import asyncio
import json
import os
import random
import time
from collections import Counter
from contextlib import ExitStack

from perdure.testing import Stack, call, until
from perdure.testing.isolation import scratch_world
from tests.postgres import Postgres

CENTS = 700
_PATIENCE_SECONDS = 900
TOOLS = '''
import os, signal, time
from datetime import UTC, datetime
from perdure import ToolContext, ToolError, tool
from perdure.store import reservations

reservations.now = lambda: datetime(2100, 1, 1, 12, tzinfo=UTC)  # So that no real midnight makes room.

@tool
def pay(context: ToolContext, number: int, cents: int) -> str:
    """Some are declined, which gives their share back. Some kill their worker, before or after the money has gone."""
    time.sleep(0.05)
    if number % 7 == 3:
        raise ToolError("Declined.")
    if number % 25 != 4:
        with (context.workspace / "ledger").open("a") as file:
            file.write(f"{number} {cents}\\n")
    if number % 25 in (1, 4):
        os.kill(os.getpid(), signal.SIGKILL)
    return "Paid."
'''
AGENT = """
tools = ["tools.py"]
model.context_window = 100_000
timing = {{ heartbeat = 3, retry = 0.2 }}
tool.pay.limit = {{ cents = {cents}, per = "day" }}
"""


def trial(store, runs=200, fits=50, kills=20, seed=1):
    with scratch_world() as (folder, model), ExitStack() as cleanup:
        if store == "postgresql":
            os.environ["PERDURE_STORE"] = cleanup.enter_context(Postgres()).new_database()
        model.script = _script
        return {"store": store} | asyncio.run(_race(folder, model, runs, fits, kills, random.Random(seed)))


def _script(request):
    return "done" if request.results else call("pay", number=int(request.messages[1]["content"]), cents=CENTS)


async def _race(folder, model, runs, fits, kills, dice):
    began, deaths = time.monotonic(), Counter()
    async with Stack(folder, model) as stack:
        stack.write_agent(AGENT.format(cents=fits * CENTS + CENTS - 1), TOOLS)
        workers = list(await asyncio.gather(*(stack.start_worker() for _ in range(3))))
        await asyncio.gather(*(stack.submit(str(number)) for number in range(runs)))

        async def is_over():
            """At rest, with the limit used up. Until then, workers are killed and replaced."""
            if deaths["killed"] < kills:
                await asyncio.sleep(dice.uniform(0.1, 1))
                dice.choice(workers).kill()
                deaths["killed"] += 1
            for index, worker in enumerate(workers):
                if worker.process.poll() is not None:
                    workers[index], deaths["all"] = await stack.start_worker(), deaths["all"] + 1
            rows = stack.client.backend.store.runs.latest()
            is_at_rest = all(row.status.status != "running" and not row.unheard for row in rows)
            counted = sum(each.outcome in ("happened", "unknown") for each in await stack.client.effects())
            return deaths["killed"] == kills and is_at_rest and counted >= fits

        await until(is_over, _PATIENCE_SECONDS)
        states = Counter(each.waiting_for or each.status + each.caveats for each in await stack.client.list(limit=None))
        effects = {each.arguments["number"]: each.outcome for each in await stack.client.effects()}
    paid = [int(line.split()[0]) for line in (folder / "ledger").read_text().splitlines()]
    report = {"paid": len(paid), "effects": Counter(effects.values()), "runs": states, "workers lost": deaths["all"]}
    return report | {"seconds": round(time.monotonic() - began), "problems": judge(paid, effects, fits)}


def judge(paid, effects, fits):
    reserved = {number for number, outcome in effects.items() if outcome in ("happened", "unknown")}
    problems = {
        "more was paid than fits": len(paid) > fits,
        "a payment was repeated": len(set(paid)) < len(paid),
        "a payment was not reserved": not reserved.issuperset(paid),
        "the limit was not exact": len(reserved) != fits,
    }
    return [what for what, is_so in problems.items() if is_so]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seed", type=int, default=1)
    reports = [trial(store, seed=parser.parse_known_args()[0].seed) for store in ("sqlite", "postgresql")]
    print(json.dumps(reports, indent=2))
    raise SystemExit(any(report["problems"] for report in reports))
