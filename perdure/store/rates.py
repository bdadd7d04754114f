"""Rate limits that all runs and workers share, and the short-lived marks by which workers tell of themselves."""

import time
from typing import NamedTuple

import sqlalchemy as sql

from .database import Database
from .tables import rates, runs, turns

_SHORT_SECONDS = 0.05
_JITTER_SECONDS = 1
_NO_SHOW_SECONDS = 10
_BUSY, _SERVED, _NEEDS, _INTERRUPTED = "busy ", "served ", "needs ", "interrupted "
_INTERRUPTED_SECONDS = 3
_MARKS = sql.select(rates.c.name).where(
    rates.c.name.startswith(sql.bindparam("prefix")), rates.c.free_at > sql.bindparam("now")
)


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

    def mark_busy(self, queue: str, seconds: float) -> None:
        """Say that a worker of this queue is alive, and has no free slot."""
        self._mark(_BUSY + queue, seconds)

    def mark_served(self, queue: str, seconds: float, needed_label: str | None = None) -> None:
        """Say that a worker of this queue is alive, and which label it wants of a run."""
        if needed_label:
            self._mark(f"{_NEEDS}{needed_label} {queue}", seconds)
        self._mark(_SERVED + queue, seconds)

    def needed_labels(self) -> dict[str, str]:
        """By queue."""
        return {queue: label for label, _, queue in (mark.partition(" ") for mark in self._marks(_NEEDS))}

    def served(self) -> list[str]:
        """The queues whose workers have said so lately."""
        return sorted(self._marks(_SERVED))

    def was_served(self, queue: str) -> bool:
        query = sql.select(rates.c.name).where(rates.c.name == _SERVED + queue)
        return bool(self._database.value(query))

    def mark_interrupted(self, execution: str) -> None:
        """Say that this workflow execution has just cancelled its activities."""
        lapsed = rates.delete().where(rates.c.name.startswith(_INTERRUPTED), rates.c.free_at < time.time())
        self._mark(_INTERRUPTED + execution, _INTERRUPTED_SECONDS)
        self._database.change(lapsed)

    def interrupted(self) -> set[str]:
        """The workflow executions that have said so lately."""
        return self._marks(_INTERRUPTED)

    def is_busy(self, queue: str) -> bool:
        return queue in self._marks(_BUSY)

    def _marks(self, prefix: str) -> set[str]:
        names = self._database.values(_MARKS, {"prefix": prefix, "now": time.time()})
        return {name.removeprefix(prefix) for name in names}

    def _mark(self, name: str, seconds: float) -> None:
        def write(db: sql.Connection) -> None:
            db.execute(self._database.insert_new(rates), {"name": name, "free_at": 0})
            db.execute(rates.update().where(rates.c.name == name).values(free_at=time.time() + seconds))

        self._database.write(write)

    def _next_start(self, db: sql.Connection, name: str, interval_seconds: float) -> float:
        db.execute(self._database.insert_new(rates), {"name": name, "free_at": 0})
        last = db.scalar(sql.select(rates.c.taken_at).where(rates.c.name == name).with_for_update())
        return float(max((last or 0) + interval_seconds, time.time()))

    def _book(self, db: sql.Connection, name: str, at: float) -> float:
        db.execute(rates.update().where(rates.c.name == name).values(taken_at=at))
        return at
