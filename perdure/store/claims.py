"""Claims on calls that have an effect.

A claim's `process` is set before its tool starts, and cleared only when the effect certainly did not happen. So a
claim with a process, no outcome and no live lease means: unknown. The first outcome recorded stands. A request
that comes after its run has moved on starts nothing.
"""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import sqlalchemy as sql

from perdure.protocol.activities import CallOutcome
from perdure.protocol.commands import Halt
from perdure.protocol.effects import Deed, outcome_of_claim
from perdure.protocol.signals import read_halt
from perdure.protocol.values import digest

from .database import Database
from .effect_keys import EffectKey, EffectKeys, Holder
from .ledger import writing as ledger
from .ledger.writing import call_key as call_key
from .reservations import Demand, Reservations, Shortage
from .tables import claims, heads

ENDED = "ended"
ANY_TOOL = "*"
"""Stands in a doubt for calls that the store has forgotten."""
_STARTED = claims.c.process.is_not(None) | claims.c.outcome.is_not(None)
# With the lock, whoever raises the fencing token then sees each claim that was granted under the old one.
_PLACE = sql.select(heads.c.halt, heads.c.order).where(heads.c.uid == sql.bindparam("u")).with_for_update(read=True)
_DOUBTS = (
    sql.select(*claims.c["key", "uid", "call", "tool", "outcome"])
    .where(claims.c.family == sql.bindparam("f"), claims.c.doubted == sql.true(), _STARTED)
    .where((claims.c.tool == sql.bindparam("t")) | (claims.c.tool == ANY_TOOL) | claims.c.tool.is_(None))
    .order_by(claims.c.watched_at)
)


@dataclass(frozen=True)
class ClaimRequest:
    """One attempt's request for the claim on a call."""

    key: str
    uid: str
    order: int
    """The run's fencing token when it asked for the call."""
    family: str
    generation: int
    holder: str
    process: str
    lease_seconds: float
    effect_key: EffectKey | None = None
    call: str = ""
    tool: str = ""
    deed: Deed | None = None
    """What the ledger is told when the call starts."""
    demand: Demand | None = None


class Doubt(NamedTuple):
    """A call of which its run was told that it may have taken effect."""

    key: str
    uid: str
    call: str
    tool: str
    only_if_same: bool = False


@dataclass
class Claim:
    state: Literal["recorded", "granted", "busy", "abandoned", "unstarted", "late", "taken", "at_work", "limited"]
    """`granted` and `abandoned` both come with the lease: to run the call, or to find out what became of it."""
    outcome: CallOutcome | None = None
    halt: Halt | None = None
    process: str = ""
    note: str | None = None
    holder: Holder | None = None
    """For `taken`: the other call that has the effect key."""
    shortage: Shortage | None = None


class Claims:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.keys, self.reservations = EffectKeys(database), Reservations(database)

    def acquire(
        self,
        request: ClaimRequest,
        *,
        may_start: bool,
        may_take_over: bool = True,
        heed_halt: bool = True,
        stop: bool = False,
        is_at_work: Callable[[str, bool], bool] = lambda *_: False,
    ) -> Claim:
        """With `stop`, also tell the holder to end the call, and keep any later attempt from starting it.

        `is_at_work` is asked before a new generation starts, with the last one's process and whether its lease holds.
        """

        def decide(db: sql.Connection) -> Claim:
            place = db.execute(_PLACE, {"u": request.uid}).first()  # A head is always locked before a claim.
            blank = {"generation": request.generation, "holder": "", "lease_until": 0, "stopped": False}
            insert = self._database.insert_new(claims)
            whose = {"family": request.family, "uid": request.uid, "call": request.call, "tool": request.tool}
            db.execute(insert, {"key": request.key, "doubted": False, **whose, **blank})
            row = db.execute(claims.select().where(claims.c.key == request.key).with_for_update()).one()
            update = claims.update().where(claims.c.key == request.key)
            if row.outcome:
                return Claim("recorded", CallOutcome.model_validate_json(row.outcome))
            lease = {"holder": request.holder, "lease_until": time.time() + request.lease_seconds}
            reopened = request.generation > row.generation
            if stop:
                unstarted = {"generation": request.generation, "process": None} if reopened else {}
                db.execute(update.values(stopped=True, **unstarted))
            elif row.process and reopened and is_at_work(row.process, row.lease_until > time.time()):
                return Claim("at_work")  # A person who says "try it again" cannot know that.
            if row.process and not reopened:
                if row.holder == request.holder and row.process == request.process:
                    return Claim("granted")  # This very request committed, and the connection broke.
                if (row.lease_until > time.time() or not may_take_over) and row.holder != request.holder:
                    return Claim("busy")
                db.execute(update.values(**lease))
                return Claim("abandoned", process=row.process, note=row.note)
            if not place or place.order > request.order:
                return Claim("late")
            halt = place.halt if heed_halt else None
            if halt or stop or not may_start or (row.stopped and not reopened) or request.generation < row.generation:
                return Claim("unstarted", halt=read_halt(halt))
            if request.effect_key and (holder := self.keys.take(db, request.effect_key, request.key, request.uid)):
                return Claim("taken", holder=holder)
            if request.demand and (shortage := self.reservations.take(db, request.key, request.demand)):
                return Claim("limited", shortage=shortage)
            fresh = {"generation": request.generation, "process": request.process, "note": None, "stopped": False}
            fresh |= {"doubted": row.doubted and not reopened}
            db.execute(update.values(**lease, **fresh, **whose, watched_at=time.time()))
            if request.deed:
                ledger.enter_anew(self._database, db, request.key, request.uid, request.deed, "unknown")
            return Claim("granted")

        return self._database.write(decide)

    def started_generation(self, key: str) -> int | None:
        """The claim's generation, if its call has started."""
        query = sql.select(claims.c.generation).where(claims.c.key == key, _STARTED)
        return self._database.value(query)

    def watched_at(self, key: str, generation: int) -> float | None:
        """When a worker was last seen with the call, if it has started in this generation."""
        query = sql.select(sql.func.coalesce(claims.c.watched_at, 0)).where(
            claims.c.key == key, (claims.c.generation == generation) & _STARTED | claims.c.outcome.is_not(None)
        )
        return self._database.value(query)

    def renew(self, request: ClaimRequest) -> bool:
        """Extend the lease. Returns whether a stop has been asked for."""
        update = self._held(request).values(lease_until=time.time() + request.lease_seconds, watched_at=time.time())
        return bool(self._database.write(lambda db: db.scalar(update.returning(claims.c.stopped))))

    def keep_note(self, request: ClaimRequest, note: str) -> bool:
        """Returns whether this request still holds the claim."""
        update = self._held(request).values(note=note).returning(claims.c.key)
        return bool(self._database.write(lambda db: db.scalar(update)))

    def release(self, request: ClaimRequest, process: str | None) -> bool:
        """Give up the lease. `process` is the one that may still be at work, `ENDED`, or `None` for no effect.

        Returns whether the run was told that the outcome is unknown.
        """
        update = self._held(request).values(lease_until=0, holder="", process=process).returning(claims.c.doubted)

        def write(db: sql.Connection) -> bool:
            was_doubted = db.scalar(update)
            # An idempotent call is released to be made again, even if it may have happened.
            if was_doubted is not None and not process and request.deed and request.deed.call.effect == "once":
                ledger.settle(db, request.key, "failed")
            return bool(was_doubted)

        return self._database.write(write)

    def record(self, key: str, outcome: CallOutcome) -> bool:
        """Keep the outcome, even without the lease. Returns whether the run was told that it is unknown."""
        first = sql.func.coalesce(claims.c.outcome, outcome.to_json().decode())
        update = claims.update().where(claims.c.key == key).values(outcome=first)

        def write(db: sql.Connection) -> bool:
            if not (row := db.execute(update.returning(*claims.c["doubted", "outcome"])).first()):
                return False
            ledger.settle(db, key, outcome_of_claim(CallOutcome.model_validate_json(row.outcome)))
            if outcome.is_in_doubt:
                db.execute(claims.update().where(claims.c.key == key).values(doubted=True))
            return bool(row.doubted)

        return self._database.write(write)

    def doubts(self, family: str, tool: str) -> list[Doubt]:
        """Those of a run and its relatives that no outcome has settled. An older one has only its key."""
        rows = self._database.rows(_DOUBTS, {"f": family, "t": tool})
        outcomes = ((row, CallOutcome.model_validate_json(row.outcome or "{}")) for row in rows)
        return [
            Doubt(row.key, row.uid, row.call, row.tool, outcome.may_have_crashed)
            for row, outcome in outcomes
            if outcome.is_in_doubt or not (outcome.result and row.tool)
        ]

    def note_forgotten(self, uid: str, family: str, order: int) -> None:
        """The run may have made any call since that fencing token."""
        row = {"key": digest(uid, order), "uid": uid, "family": family, "call": "", "tool": ANY_TOOL}
        row |= {"holder": "", "process": ENDED}
        insert = self._database.insert_new(claims).values(generation=0, lease_until=0, stopped=False, doubted=True)
        self._database.change(insert, row)

    def doubt(self, key: str) -> CallOutcome | None:
        """Note that the run is being told "unknown". Returns the outcome instead, if it has just arrived."""
        update = claims.update().where(claims.c.key == key).values(doubted=True).returning(claims.c.outcome)
        outcome = self._database.write(lambda db: db.scalar(update))
        return CallOutcome.model_validate_json(outcome) if outcome else None

    @staticmethod
    def _held(request: ClaimRequest) -> sql.Update:
        return claims.update().where(claims.c.key == request.key, claims.c.holder == request.holder)
