"""Outside events, and the calls that wait for them.

An event goes to each call that waits for its key. With none, it is kept, and the next such call uses it up. One that
was given only to calls which stopped waiting before they took it is kept again.
"""

import time
import uuid
from collections.abc import Collection
from typing import NamedTuple

import sqlalchemy as sql

from perdure.errors import NotDelivered
from perdure.protocol.limits import MAX_EVENT_DAYS
from perdure.protocol.state import Awaited
from perdure.protocol.values import digest

from .database import Database
from .filters import Scope
from .tables import event_ids, events, runs, waiters

_IS_GIVEN = sql.exists().where(waiters.c.event == events.c.id)


class StoredEvent(NamedTuple):
    id: str
    payload: str
    who: str


class Waiter(NamedTuple):
    uid: str
    call: str
    run: str


class Events:
    def __init__(self, database: Database) -> None:
        self._database = database

    def deliver(
        self, key: str, payload: str, who: str, sender_id: str | None, scope: Scope | None = None
    ) -> list[str] | None:
        """The ids of the runs that it went to, or `None` for a repeat.

        With a `scope` it goes only to those runs. Then it is not kept, since another's call might take it.
        """
        event = digest(key, sender_id, *[vars(scope)] if scope else []) if sender_id else uuid.uuid4().hex
        is_for = [waiters.c.key == key, waiters.c.event.is_(None)]
        is_for += [waiters.c.uid.in_(sql.select(runs.c.uid).where(*scope.conditions()))] if scope else []

        def write(db: sql.Connection) -> list[str] | None:
            self._database.lock(db, f"event {key}")
            now, heard = time.time(), self._database.insert_new(event_ids).returning(event_ids.c.id)
            is_in_time = waiters.c.until.is_(None) | (waiters.c.until > now)
            if scope and not db.scalar(sql.select(waiters.c.uid).where(*is_for, is_in_time)):
                if db.scalar(sql.select(event_ids.c.id).where(event_ids.c.id == event)):
                    return None
                raise NotDelivered("None of this token's runs waits for that event. Send it again once one does.")
            if sender_id and not db.execute(heard, {"id": event}).first():
                return None
            row = {"id": event, "key": key, "payload": payload, "who": who, "at": now, "is_taken": bool(scope)}
            db.execute(self._database.insert_new(events), row)
            waiting = waiters.update().where(*is_for, is_in_time)
            uids = db.scalars(waiting.values(event=event, needs_waking=True).returning(waiters.c.uid)).all()
            _drop_spent(db)
            return sorted(db.scalars(sql.select(runs.c.id).where(runs.c.uid.in_(uids))))

        return self._database.write(write)

    def take(self, uid: str, call: str, awaited: Awaited) -> StoredEvent | None:
        """The call's event, the same each time. If there is none yet, the call waits from now on."""
        own = {"uid": uid, "call": call, "key": awaited.key}
        found = sql.select(*events.c[StoredEvent._fields])

        def write(db: sql.Connection) -> StoredEvent | None:
            self._database.lock(db, f"event {awaited.key}")
            db.execute(self._database.insert_new(waiters), own | {"until": awaited.until, "needs_waking": False})
            given = sql.select(waiters.c.event).filter_by(**own).scalar_subquery()
            kept = found.where(events.c.key == awaited.key, ~_is_spent(), ~_IS_GIVEN).order_by(events.c.at)
            kept = kept.where(events.c.at <= awaited.until) if awaited.until else kept
            event = db.execute(found.where(events.c.id == given)).first() or db.execute(kept.limit(1)).first()
            if not event:
                return None
            db.execute(waiters.update().filter_by(**own).values(event=event.id, needs_waking=False))
            db.execute(events.update().where(events.c.id == event.id).values(is_taken=True))
            return StoredEvent(*event)

        return self._database.write(write)

    def unwoken(self) -> list[Waiter]:
        """The calls that have an event, and whose runs have not been told."""
        query = sql.select(waiters.c.uid, waiters.c.call, runs.c.id).join(runs, runs.c.uid == waiters.c.uid)
        return [Waiter(*row) for row in self._database.rows(query.where(waiters.c.needs_waking))]

    def note_woken(self, waiter: Waiter) -> None:
        update = waiters.update().filter_by(uid=waiter.uid, call=waiter.call).values(needs_waking=False)
        self._database.change(update)

    def keep_waiting(self, uid: str, calls: Collection[str]) -> None:
        """The run's other calls wait no more."""
        self._database.write(lambda db: stop_waiting(db, (waiters.c.uid == uid) & waiters.c.call.not_in(calls)))


def stop_waiting(db: sql.Connection, which: sql.ColumnElement[bool]) -> None:
    if db.execute(waiters.delete().where(which)).rowcount:
        _drop_spent(db)


def _is_spent() -> sql.ColumnElement[bool]:
    return events.c.is_taken | (events.c.at < time.time() - MAX_EVENT_DAYS * 86400)


def _drop_spent(db: sql.Connection) -> None:
    db.execute(events.delete().where(_is_spent(), ~_IS_GIVEN))
