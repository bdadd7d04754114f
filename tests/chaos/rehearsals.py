"""Rehearsals among the chaos runs: two people apply each at once, and some find that a price has changed."""

import asyncio
import re
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

from tests.chaos.people import insistently
from tests.chaos.world import entry_of
from tests.helpers import ledger

STEPS = ["pay", "refund", "wire", "sync", "child", "note"]
_ENTRY = re.compile(r"(?m)^\+(note:.*)$")


@dataclass
class Rehearsed:
    task: str
    skips: bool
    is_repriced: bool
    listed: list = field(default_factory=list)
    """The entries that the list showed, and that were not left out."""
    early: list = field(default_factory=list)
    """Its entries that were in the ledger before anything was applied."""
    exit_code: int | None = None

    @property
    def name(self):
        return self.task.split()[0]

    def own(self, entries):
        return [each for each in entries if re.search(rf"[:-]{self.name}[:-]", each)]


def make_rehearsed(number, dice):
    steps = ["quote", *dice.choices(STEPS, k=dice.randint(2, 3)), "buy"]
    return Rehearsed(" ".join([f"a{number}", *steps]), dice.random() < 0.3, number % 4 == 1)


def all_entries(stack):
    return ledger(stack) + [each for file in stack.folder.glob("notes-*") for each in file.read_text().split()]


def entries_in(effect):
    """Where there is no sandbox, a command is only noted, and so has no diff."""
    return [entry_of(effect)] if effect.diff is None else _ENTRY.findall(effect.diff)


async def attend_rehearsed(stack, case):
    (price := stack.folder / f"price-{case.name}").write_text("4500")
    run = await insistently(lambda: stack.submit(case.task, id=case.name, rehearse=True))
    while not (status := await insistently(run.wait)).finished:
        await insistently(run.resume if status.waiting_for == "provider" else partial(run.resolve, skip=True))
    shown = await insistently(partial(stack.client.rehearsal, run.id))
    skipped = [each for each in shown.effects[:1] if case.skips and each.diff is None]
    case.early = case.own(all_entries(stack))
    case.listed = [entry for each in shown.effects if each not in skipped for entry in entries_in(each)]
    if case.is_repriced:
        price.write_text("4600")
    skip = [each.name for each in skipped]
    while True:
        apply = partial(stack.client.apply, run.id, skip=skip, seen=shown.seen)
        done = await asyncio.gather(insistently(apply), insistently(apply))
        if (latest := await insistently(partial(stack.client.rehearsal, run.id))).waiting:
            await answer(stack, stack.client.run(latest.application))
        elif latest.stopped:  # As after a gateway's error. What has happened all the same is left out.
            doubted = (each for each in latest.effects if each.state in ("unknown", "denied"))
            skip += [each.name for each in doubted if entry_of(each) in all_entries(stack)]
        elif all(done):
            case.exit_code = latest.exit_code
            return


async def answer(stack, application):
    """A careful person lets a frozen worker thaw, and then looks in the ledger."""
    await asyncio.sleep(8)
    for pending in (await insistently(application.status)).pending:
        has_happened = (entry := entry_of(pending)) in all_entries(stack)
        if pending.waiting_for == "approval":
            await insistently(partial(application.deny if has_happened else application.approve, seen=pending))
        else:
            verdict = {"happened": entry} if has_happened else {"retry": True}
            await insistently(partial(application.resolve, seen=pending, **verdict))


def judge_rehearsed(case, entries):
    """Repeats are the other judge's to find."""
    made, wanted = Counter(case.own(entries)), [] if case.is_repriced else case.listed
    problems = [f"effect of a rehearsal: {each}" for each in case.early]
    problems += [f"effect that was not on the list, or was refused: {each}" for each in made if each not in wanted]
    problems += [f"listed effect that was lost: {each}" for each in wanted if each not in made]
    if case.exit_code != 2 * case.is_repriced or not case.listed:
        problems.append(f"wrong end of an apply: {case}")
    return problems
