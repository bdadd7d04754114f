"""Rate limits that all runs and workers share, and the short-lived marks of runs that cancel their work."""

import time
from typing import NamedTuple

import sqlalchemy as sql

from .database import Database
from .tables import rates, runs, turns

_SHORT_SECONDS = 0.05
_JITTER_SECONDS = 1
_NO_SHOW_SECONDS = 10
_INTERRUPTED = "interrupted "
_INTERRUPTED_SECONDS = 3
_IS_MARK = rates.c.name.startswith(_INTERRUPTED)
_MARKS = sql.select(rates.c.name).where(_IS_MARK, rates.c.free_at > sql.bindparam("now"))


class Turn(NamedTuple):
    seconds: float
    """From now."""
    is_taken: bool
    """Whether the start is booked. If not, this is a place in the queue, and its holder must come back."""


class Rates:
    def __init__(self, database: Database) -> None:
        self._database = database

    def reserve(self, name: str, interval_seconds: float) -> float:
        """Book the next start, however far off. Returns the seconds until then."""
        at = self._database.write(lambda db: self._book(db, name, self._next_start(db, name, interval_seconds)))
        return max(0, at - time.time())

    def queue(self, name: str, interval_seconds: float, uid: str, holder: str) -> Turn:
        """Book a start if it is at hand, and else a place. A place lapses when its run ends or the rate changes."""
        of_name = turns.c.name == name
        own = of_name & (turns.c.uid == uid) & (turns.c.holder == holder)
        has_ended = sql.exists().where(runs.c.uid == turns.c.uid, runs.c.finished)

        def take(db: sql.Connection) -> tuple[float, bool]:
            at = self._next_start(db, name, interval_seconds)
            db.execute(turns.delete().where(of_name, has_ended | (turns.c.at < time.time() - _NO_SHOW_SECONDS)))
            at_this_rate = turns.c.interval == interval_seconds
            place = db.scalar(sql.select(turns.c.at).where(own, at_this_rate))
            db.execute(turns.delete().where(own))
            last = db.scalar(sql.select(sql.func.max(turns.c.at)).where(of_name, at_this_rate))
            at = max(at, place or (last or 0) + interval_seconds * bool(last))
            if at - time.time() <= (_JITTER_SECONDS if place else _SHORT_SECONDS):
                return self._book(db, name, at), True
            db.execute(turns.insert().values(name=name, uid=uid, holder=holder, interval=interval_seconds, at=at))
            return at, False

        at, is_taken = self._database.write(take)
        return Turn(max(0, at - time.time()), is_taken)

    def next_turn(self, uid: str) -> tuple[str, float] | None:
        """The limit that a run queues for, and the time of its turn."""
        query = sql.select(turns.c.name, turns.c.at).where(turns.c.uid == uid, turns.c.at > time.time())
        found = self._database.read(lambda db: db.execute(query.order_by(turns.c.at).limit(1)).first())
        return (found.name, found.at) if found else None

    def mark_interrupted(self, execution: str) -> None:
        """Say that this workflow execution has just cancelled its activities."""

        def write(db: sql.Connection) -> None:
            name, now = _INTERRUPTED + execution, time.time()
            db.execute(self._database.insert_new(rates), {"name": name, "free_at": 0})
            db.execute(rates.update().where(rates.c.name == name).values(free_at=now + _INTERRUPTED_SECONDS))

        self._database.write(write)
        self._database.change(rates.delete().where(_IS_MARK, rates.c.free_at < time.time()))

    def interrupted(self) -> set[str]:
        """The workflow executions that have said so lately."""
        return {name.removeprefix(_INTERRUPTED) for name in self._database.values(_MARKS, {"now": time.time()})}

    def _next_start(self, db: sql.Connection, name: str, interval_seconds: float) -> float:
        db.execute(self._database.insert_new(rates), {"name": name, "free_at": 0})
        last = db.scalar(sql.select(rates.c.taken_at).where(rates.c.name == name).with_for_update())
        return float(max((last or 0) + interval_seconds, time.time()))

    def _book(self, db: sql.Connection, name: str, at: float) -> float:
        db.execute(rates.update().where(rates.c.name == name).values(taken_at=at))
        return at
