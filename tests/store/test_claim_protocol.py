"""The claim protocol under any order of events, on the real store. Only the clock and the workers are played."""

import inspect
import random
import uuid
from contextlib import closing
from dataclasses import dataclass, replace
from types import ModuleType, SimpleNamespace

import pytest

from perdure.protocol.activities import CallOutcome, Cursor
from perdure.protocol.commands import TakeOver
from perdure.protocol.state import RunInput
from perdure.protocol.status import RunStatus
from perdure.store import Store, claims

LEASE_SECONDS = 4
SEEDS = 150
EVENTS = 30


@dataclass
class Holder:
    """A worker that was granted the claim. It is frozen for as long as no rule picks it."""

    request: claims.ClaimRequest
    has_acted: bool = False


class OneCall:
    def __init__(self, store, module, seed):
        self.dice = random.Random(seed)
        self.runs, self.claims = store.runs, module.Claims(store.database)
        self.now, self.uid = 1000.0, uuid.uuid4().hex
        module.time = SimpleNamespace(time=lambda: self.now)
        self.runs.create(RunStatus(id=self.uid, agent="a"), "a", RunInput(task="t", uid=self.uid))
        self.jobs = [claims.ClaimRequest(self.uid, self.uid, 0, "family", 0, "", "", LEASE_SECONDS)]
        self.holders, self.effects, self.first_outcome = [], [], None
        self.is_halted = self.is_stopped = self.is_doubted = False

    @property
    def generation(self):
        return self.jobs[-1].generation

    def chance(self, share):
        return self.dice.random() < share

    def play(self):
        weights = {self.attempt: 8, self.outlast_the_lease: 3, self.next_job: 3, self.halt_or_lift: 1}
        of_holders = {self.take_effect_or_record: 2, self.give_up: 1, self.renew: 1}
        for _ in range(EVENTS):
            possible = weights | of_holders if self.holders else weights
            self.dice.choices(list(possible), list(possible.values()))[0]()
            assert len(self.effects) == len(set(self.effects)), "No effect is repeated, unless a person said so."
            if self.first_outcome and self.chance(0.3):
                return

    def attempt(self):
        """Of the newest job or a late one. After a broken connection its transaction runs twice."""
        job, name = self.dice.choice(self.jobs) if self.chance(0.2) else self.jobs[-1], uuid.uuid4().hex
        request, is_current = replace(job, holder=name, process=name), job is self.jobs[-1]
        stop = is_current and self.chance(0.05)
        self.is_stopped |= stop
        for _ in range(1 + self.chance(0.2)):
            claim = self.claims.acquire(request, may_start=True, stop=stop)
        assert claim.outcome == self.first_outcome, "The first outcome stands, and every attempt gets it."
        if claim.state == "granted":
            assert is_current, "A late job starts nothing."
            assert not (self.is_halted or self.is_stopped), "Nothing starts after a halt or a stop."
            self.holders.append(Holder(request))
        elif claim.state == "unstarted":
            assert self.generation not in self.effects, "What happened is never reported as not run."
            assert all(each.request.generation < self.generation for each in self.holders), "Nor is what still may."
        elif claim.state == "abandoned":
            lives = any(each.request.process == claim.process for each in self.holders)
            did_not_happen = self.chance(0.5) and not lives and self.generation not in self.effects
            self.claims.release(request, None if did_not_happen else claim.process)
            if not did_not_happen and is_current:
                self.is_doubted = self.claims.doubt(self.uid) is None

    def take_effect_or_record(self):
        if not (holder := self.dice.choice(self.holders)).has_acted:
            holder.has_acted = True
            self.effects.append(holder.request.generation)
            return
        self.holders.remove(holder)
        wakes_the_run = self.claims.record(self.uid, outcome := CallOutcome(text=holder.request.holder))
        assert wakes_the_run or not self.is_doubted, "A late result is passed on."
        self.first_outcome = self.first_outcome or outcome

    def give_up(self):
        """By a crash, or by a fault that it can still report."""
        self.holders.remove(holder := self.dice.choice(self.holders))
        if self.chance(0.6):
            self.claims.release(holder.request, claims.ENDED if holder.has_acted else None)

    def renew(self):
        self.claims.renew(self.dice.choice(self.holders).request)

    def outlast_the_lease(self):
        """Each holder was frozen, or its renewals failed."""
        self.now += LEASE_SECONDS + 1

    def halt_or_lift(self):
        self.is_halted = not self.is_halted
        mark = TakeOver(id="mark")
        self.runs.halt([self.uid], mark) if self.is_halted else self.runs.lift(self.uid, mark.id)

    def next_job(self):
        """The run asks for the call again: after a `resume` or, if its outcome is unknown, a `resolve --retry`."""
        retries = self.is_doubted and self.chance(0.8)
        self.jobs.append(replace(self.jobs[-1], order=len(self.jobs), generation=self.generation + retries))
        self.runs.advance(Cursor(uid=self.uid, order=self.jobs[-1].order, head=""))
        if retries:
            self.is_doubted = self.is_stopped = False


def check(tmp_path, original="", broken=""):
    source, module = inspect.getsource(claims), ModuleType(claims.__name__)
    if original not in source:
        raise LookupError(original)
    module.__package__ = claims.__package__
    exec(source.replace(original, broken), vars(module))
    with closing(Store(f"sqlite:///{tmp_path}/store.db")) as store:
        store.database.read(lambda db: db.exec_driver_sql("PRAGMA synchronous=OFF"))  # No power is cut here.
        for seed in range(SEEDS):
            print("seed", seed)
            OneCall(store, module, seed).play()


def test_in_any_order_of_events_an_effect_happens_at_most_once(tmp_path):
    check(tmp_path)


@pytest.mark.parametrize(
    ("original", "broken"),
    [
        ("if row.process and not reopened:", "if row.process and row.lease_until > time.time() and not reopened:"),
        ("place.order > request.order", "False"),
        ("if halt or stop or", "if stop or"),
        (", claims.c.holder == request.holder)", ")"),
        (".values(doubted=True)", ".values(doubted=False)"),
    ],
    ids=["an expired lease is free", "no fencing", "no halt", "anyone may release", "no wake-up"],
)
def test_a_claim_that_is_broken_on_purpose_is_caught(tmp_path, original, broken):
    with pytest.raises(AssertionError):
        check(tmp_path, original, broken)
