"""One trial: people submit, steer and answer runs while faults strike, and then a judge looks from outside."""

import asyncio
import os
import random
from collections import Counter, defaultdict
from dataclasses import dataclass, field

from perdure import NotDelivered, PerdureError
from perdure.testing import Stack
from perdure.testing.isolation import scratch_world
from tests.chaos.world import FAULTS, World, entries_of
from tests.helpers import ledger
from tests.postgres import Postgres

STEPS = ["pay", "pay", "sync", "shell", "refund", "child"]
PATIENCE_SECONDS = 600
AT_ONCE = 16


@dataclass
class Case:
    task: str
    budget: int
    steered: bool
    status: object = None
    delivered: list = field(default_factory=list)
    verdicts: Counter = field(default_factory=Counter)

    @property
    def name(self):
        return self.task.split()[0]


def make_case(number, dice):
    steps = dice.choices(STEPS, k=dice.randint(3, 5))
    is_short = dice.random() < 0.15
    return Case(" ".join([f"r{number}", *steps]), len(steps) - 1 if is_short else 30, dice.random() < 0.5)


async def insistently(command):
    """As a script would, while a server is down."""
    while True:
        try:
            return await command()
        except NotDelivered:
            return False
        except PerdureError:
            await asyncio.sleep(0.5)


async def attend(stack, case):
    run = await insistently(lambda: stack.submit(case.task, id=case.name, steps=case.budget))
    for number in range(2 * case.steered):
        await asyncio.sleep(0.7)
        text = f"note {number} for {case.name}."
        if await insistently(lambda: run.steer(text)) is not False:  # noqa: B023
            case.delivered.append(text)
    while not (status := await insistently(run.wait)).finished:
        if status.waiting_for == "provider":  # Its very first request met five faults.
            await insistently(run.resume)
            continue
        [pending] = status.pending
        if status.waiting_for == "approval":
            await insistently(lambda: run.approve(pending.call))  # noqa: B023
            continue
        # A careful person lets a frozen worker thaw, and then looks in the ledger.
        await asyncio.sleep(8)
        entry = pending.arguments.get("entry") or pending.arguments["command"].split()[-1]
        verdict = {"happened": entry} if entry in ledger(stack) else {"retry": True}
        again = await insistently(run.status)
        if again.pending == status.pending and await insistently(lambda: run.resolve(**verdict)) is not False:  # noqa: B023
            case.verdicts.update(verdict.keys())
    case.status = status


def judge(cases, entries, model):
    """Only the tools' ledger, the model server's log and each run's last status are evidence."""
    problems = [f"malformed request: {violation}" for violation in model.violations]
    times = Counter(entries)
    problems += [f"repeated effect: {entry}" for entry, n in times.items() if n > 1 and not entry.startswith("sync")]
    problems += ["a call from a cut stream ran"] * ("pay:cut:0" in times)
    requests = defaultdict(list)
    for request in model.requests:
        requests[request.messages[1]["content"].split()[0]].append(request)
    for case in cases:
        if not case.status or case.status.status not in ("completed", "budget_exhausted"):
            problems.append(f"lost run: {case.name}: {case.status}")
            continue
        tree = [name for name in requests if name == case.name or f"-{case.name}-" in name]
        taken = sum(len({len(each.results) for each in requests[name] if each.tools}) for name in tree)
        if max(taken, case.status.usage.steps) > case.budget:
            problems.append(f"step budget overrun: {case.name}")
        if case.status.status == "completed":
            heard = "".join(request.text for request in requests[case.name])
            problems += [f"lost signal: {text}" for text in case.delivered if text not in heard]
            problems += [f"lost effect: {e}" for step, e in entries_of(case.task) if step != "child" and not times[e]]
    return problems


async def run_trial(stack, postgres, seed, runs, faults, sabotage):
    dice = random.Random(seed)
    cases = [make_case(number, dice) for number in range(runs)]
    kinds = sorted(set(FAULTS))
    plan = (kinds + dice.choices(FAULTS, k=faults))[:faults]
    dice.shuffle(plan)
    world, room, attendants = World(stack, postgres, dice, sabotage), asyncio.Semaphore(AT_ONCE), []
    await world.start()

    async def attend_in_turn(case):
        async with room:
            await attend(stack, case)

    # Runs start in step with the faults, so that each fault finds work to hit.
    for number, fault in enumerate(plan, 1):
        attendants += [
            asyncio.create_task(attend_in_turn(case)) for case in cases[len(attendants) : runs * number // faults]
        ]
        await asyncio.sleep(dice.uniform(0.5, 1.5))
        await world.inflict(fault)
    done, stuck = await asyncio.wait(attendants, timeout=PATIENCE_SECONDS)
    for foreground in stuck:
        foreground.cancel()
    for foreground in done:
        foreground.result()
    return {
        "runs": Counter(case.status.status if case.status else "unfinished" for case in cases),
        "faults": world.faults,
        "effects": Counter(entry.partition(":")[0] for entry in ledger(stack)),
        "messages": sum(len(case.delivered) for case in cases),
        "unknown outcomes settled by a person": sum((case.verdicts for case in cases), Counter()),
        "requests": len(stack.model.requests),
        "problems": judge(cases, ledger(stack), stack.model),
    }


def trial(seed, runs, faults, sabotage=False):
    async def in_stack():
        async with Stack(folder, model) as stack:
            return await run_trial(stack, postgres, seed, runs, faults, sabotage)

    with scratch_world() as (folder, model), Postgres() as postgres:
        os.environ["PERDURE_STORE"] = postgres.new_database()
        return asyncio.run(in_stack())
