"""One trial: people submit, steer and answer runs while faults strike, and then a judge looks from outside."""

import asyncio
import os
import random
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError

from perdure import PerdureError
from perdure.hosting.server import EmbeddedServer
from perdure.testing import Stack
from perdure.testing.isolation import scratch_world
from tests.chaos.people import insistently
from tests.chaos.rehearsals import Rehearsed, all_entries, attend_rehearsed, judge_rehearsed, make_rehearsed
from tests.chaos.release import begin_on_release
from tests.chaos.world import FAULTS, NAME, World, entries_of, entry_of
from tests.helpers import ledger
from tests.postgres import Postgres

STEPS = ["pay", "pay", "sync", "shell", "refund", "child", "wire", "hog"]
PATIENCE_SECONDS = 600
AT_ONCE = 16
REPEATABLE = ("sync", "hog")


@dataclass
class Case:
    task: str
    budget: int
    steered: bool
    status: object = None
    delivered: list = field(default_factory=list)
    is_retried: bool = False
    """Whether a caller starts it with a run timeout and a retry policy."""
    answers: list = field(default_factory=list)
    """Each race of an approval and a denial: the call's id and entry, and the answers that were not refused."""
    refused: set = field(default_factory=set)
    """The ids of commands that the run's record shows as refused."""
    undecided: list = field(default_factory=list)
    verdicts: Counter = field(default_factory=Counter)

    @property
    def name(self):
        return self.task.split()[0]


def make_case(number, dice):
    steps = dice.choices(STEPS, k=dice.randint(3, 5))
    is_short = dice.random() < 0.15
    case = Case(" ".join([f"r{number}", *steps]), len(steps) - 1 if is_short else 30, dice.random() < 0.5)
    case.is_retried = "child" not in steps and dice.random() < 0.3
    return case


async def submit(stack, case):
    if not case.is_retried:
        return await stack.submit(case.task, id=case.name, steps=case.budget)
    temporal, given = (await stack.client.backend.connection()).client, {"task": case.task, "steps": case.budget}
    retries = RetryPolicy(initial_interval=timedelta(seconds=0.2), backoff_coefficient=1)
    options = {"run_timeout": timedelta(seconds=12), "id_reuse_policy": WorkflowIDReusePolicy.REJECT_DUPLICATE}
    try:
        with suppress(WorkflowAlreadyStartedError):
            await temporal.start_workflow(
                "AgentRun", given, id=case.name, task_queue=NAME, retry_policy=retries, **options
            )
    except RPCError as error:
        raise PerdureError(error.message) from None
    await stack.client.backend.row(case.name)  # Raises until a worker has opened it.
    return stack.client.run(case.name)


async def race_answers(run, case, pending):
    """Two people answer at once. Each keeps their command's id while a server is down."""
    ids = {kind: f"{kind} {len(case.answers)}" for kind in sorted(["approve", "deny"], reverse=len(case.task) % 2)}
    sent = await asyncio.gather(*(insistently(partial(getattr(run, kind), pending.call, id=ids[kind])) for kind in ids))
    case.answers.append((pending.call, pending.arguments["entry"], [each.id for each in sent if each]))


async def attend(stack, case):
    run = await insistently(lambda: submit(stack, case))
    for number in range(2 * case.steered):
        await asyncio.sleep(0.7)
        text = f"note {number} for {case.name}."
        if await insistently(lambda: run.steer(text, id=text)) is not False:  # noqa: B023
            case.delivered.append(text)
    while not (status := await insistently(run.wait)).finished:
        if status.waiting_for == "provider":  # Its very first request met five faults.
            await insistently(run.resume)
            continue
        [pending] = status.pending
        if status.waiting_for == "approval":
            await race_answers(run, case, pending)
            continue
        # A careful person lets a frozen worker thaw, and then looks in the ledger.
        await asyncio.sleep(8)
        entry = entry_of(pending)
        verdict = {"happened": entry} if entry in ledger(stack) else {"retry": True}
        again = await insistently(run.status)
        if again.pending == status.pending and await insistently(lambda: run.resolve(**verdict)) is not False:  # noqa: B023
            case.verdicts.update(verdict.keys())
    commands = await insistently(run.commands)
    case.status, case.refused = status, {sent.id for sent in commands if sent.verdict == "refused"}
    case.undecided = [sent.id for sent in commands if sent.verdict == "queued" and not case.is_retried]


def judge_answers(case, times):
    """Gives the problems, and the entries that were rightly denied."""
    counted = defaultdict(list)
    for call, entry, ids in case.answers:
        # Only a caller's timeout may take back a command that was queued, and then the record must say so.
        counted[call, entry] += [each.split()[0] for each in ids if not (case.is_retried and each in case.refused)]
    denied = [entry for (_, entry), kinds in counted.items() if "deny" in kinds]
    problems = [f"two answers counted: {entry}" for (_, entry), kinds in counted.items() if len(kinds) > 1]
    problems += [f"lost denial: {entry}" for entry in denied if times[entry]]
    problems += [f"command with no verdict: {case.name} {each}" for each in case.undecided]
    return problems, denied


def judge(cases, entries, model):
    """The evidence is the tools' ledger, the model server's log, what senders were told, and each run's last word."""
    problems = [f"malformed request: {violation}" for violation in model.violations]
    times = Counter(entries)
    problems += [
        f"repeated effect: {entry}" for entry, n in times.items() if n > 1 and not entry.startswith(REPEATABLE)
    ]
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
        wrong_answers, denied = judge_answers(case, times)
        problems += wrong_answers
        if case.status.status == "completed":
            heard = "".join(request.text for request in requests[case.name])
            problems += [
                f"lost signal: {text}"
                for text in case.delivered
                if text not in heard and not (case.is_retried and text in case.refused)
            ]
            problems += [
                f"lost effect: {e}"
                for step, e in entries_of(case.task)
                if step != "child" and not times[e] and e not in denied
            ]
    return problems


async def run_trial(stack, world, cases, faults):
    dice, runs = world.dice, len(cases)
    kinds = sorted(set(FAULTS))
    plan = (kinds + dice.choices(FAULTS, k=faults))[:faults]
    dice.shuffle(plan)
    room, attendants = asyncio.Semaphore(AT_ONCE), []
    await world.start(stack)

    async def attend_in_turn(case):
        async with room:
            await (attend_rehearsed if isinstance(case, Rehearsed) else attend)(stack, case)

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
    rehearsed, entries = [case for case in cases if isinstance(case, Rehearsed)], all_entries(stack)
    cases = [case for case in cases if isinstance(case, Case)]
    return {
        "runs": Counter(case.status.status if case.status else "unfinished" for case in cases),
        "faults": world.faults,
        "effects": Counter(entry.partition(":")[0] for entry in entries),
        "rehearsals": Counter({0: "applied", 2: "refused"}.get(case.exit_code, "other") for case in rehearsed),
        "messages": sum(len(case.delivered) for case in cases),
        "runs under a caller's retry policy": sum(case.is_retried for case in cases),
        "racing answers": sum(len(case.answers) for case in cases),
        "unknown outcomes settled by a person": sum((case.verdicts for case in cases), Counter()),
        "requests": len(stack.model.requests),
        "problems": judge(cases, entries, stack.model)
        + [each for case in rehearsed for each in judge_rehearsed(case, entries)],
    }


def trial(seed, runs, faults, sabotage=False, upgraded=0):
    """The first `upgraded` runs begin on the last release. Among the others comes a rehearsal for every four runs."""

    async def in_stack():
        async with Stack(folder, model) as stack:
            return await run_trial(stack, world, cases, faults)

    dice = random.Random(seed)
    cases = [make_case(number, dice) for number in range(runs)]
    for number in range(runs // 4):
        cases.insert(dice.randint(upgraded, len(cases)), make_rehearsed(number, dice))
    with (
        scratch_world() as (folder, model),
        Postgres() as postgres,
        World(folder, model, postgres, dice, sabotage) as world,
    ):
        # Some runs start through Temporal's SDK, which only a server that is named allows.
        os.environ.update(PERDURE_STORE=postgres.new_database(), TEMPORAL_ADDRESS=EmbeddedServer().start().address)
        for case in cases[:upgraded]:
            case.is_retried = False
        if upgraded:
            begin_on_release(folder, NAME, cases[:upgraded])
        return {"begun on the last release": upgraded} | asyncio.run(in_stack())
