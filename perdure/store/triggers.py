"""Triggers: what each one starts, and how much it has taken in."""

import time
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Column, Double, Integer, Table, Text

from perdure.errors import NotFound, PerdureError
from perdure.protocol.limits import MAX_DELIVERIES_A_MINUTE, MAX_DELIVERIES_KEPT, MAX_DELIVERIES_WAITING
from perdure.protocol.state import RunInput
from perdure.protocol.values import Value
from perdure.signing import Scheme

from .database import Database
from .deliveries import Deliveries, DeliveryRow, deliveries, pack
from .runs import family_of
from .tables import metadata, objects

_TIDY_EVERY = 100

triggers = Table(
    "triggers",
    metadata,
    Column("name", Text, primary_key=True),
    Column("uid", Text, nullable=False, unique=True),
    Column("definition", Text, nullable=False),
    Column("lane", Text, nullable=False),  # That of its deliveries: its agent's queue, or none while it is paused.
    Column("minute", Integer, nullable=False),
    Column("in_minute", Integer, nullable=False),
    Column("received", Integer, nullable=False),
    Column("refusal", Text, nullable=False),
    Column("refused_at", Double, nullable=False),
)
_OWN = triggers.c.uid == sql.bindparam("u")
_MINUTE = sql.bindparam("m", type_=Integer)
_BY_NAME, _BY_UID = triggers.select().where(triggers.c.name == sql.bindparam("n")), triggers.select().where(_OWN)
_COUNT_IN = (
    triggers.update()
    .where(_OWN)
    .values(minute=_MINUTE, in_minute=sql.case((triggers.c.minute == _MINUTE, triggers.c.in_minute + 1), else_=1))
    .values(received=triggers.c.received + 1)
    .returning(*triggers.c["lane", "in_minute", "received"])
)


class TooManyDeliveries(PerdureError):
    pass


class Hook(Value):
    agent: str
    """Its queue."""
    input: RunInput
    """Its task is the template. Its attachments are objects of the trigger's own family."""
    verify: Scheme
    secret_env: str
    when: str = ""
    conversation: str = ""
    trust: list[str] = []


@dataclass
class TriggerRow:
    name: str
    uid: str
    hook: Hook
    is_paused: bool = False
    refusal: str = ""
    """Why the last request that was not stored was refused."""
    refused_at: float = 0


class StoredTriggers:
    def __init__(self, database: Database, received: Deliveries) -> None:
        self._database, self._deliveries = database, received

    def add(self, row: TriggerRow) -> TriggerRow:
        """Gives the trigger that has the name, which may be an older one."""
        values = {"name": row.name, "uid": row.uid, "refusal": "", **_columns_of(row)}
        values |= dict.fromkeys(("minute", "in_minute", "received", "refused_at"), 0)

        def write(db: sql.Connection) -> TriggerRow:
            db.execute(self._database.insert_new(triggers), values)
            return _row(db.execute(_BY_NAME, {"n": row.name}).one())

        return self._database.write(write)

    def change(self, row: TriggerRow, to: TriggerRow) -> bool:
        """Gives false, and writes nothing, if another change or a removal came first."""

        def write(db: sql.Connection) -> bool:
            present = db.execute(_BY_UID.with_for_update(), {"u": row.uid}).first()
            if not present or _columns_of(_row(present)) not in (_columns_of(row), _columns_of(to)):
                return False
            db.execute(triggers.update().filter_by(uid=row.uid).values(values := _columns_of(to)))
            db.execute(deliveries.update().filter_by(source=row.uid).values(lane=values["lane"]))
            return True

        return self._database.write(write)

    def find(self, name: str) -> TriggerRow | None:
        return next(map(_row, self._database.rows(_BY_NAME, {"n": name})), None)

    def get(self, uid: str) -> TriggerRow | None:
        return next(map(_row, self._database.rows(_BY_UID, {"u": uid})), None)

    def all(self) -> list[TriggerRow]:
        return list(map(_row, self._database.rows(triggers.select().order_by(triggers.c.name))))

    def remove(self, uid: str) -> None:
        def write(db: sql.Connection) -> None:
            db.execute(triggers.delete().filter_by(uid=uid))
            db.execute(deliveries.delete().filter_by(source=uid))
            db.execute(objects.delete().filter_by(family=family_of(uid)))

        self._database.write(write)

    def note_refusal(self, uid: str, cause: str) -> None:
        self._database.change(triggers.update().filter_by(uid=uid).values(refusal=cause, refused_at=time.time()))

    def receive(self, delivery: DeliveryRow, body: bytes) -> bool:
        """Gives false for a repeat. Raises `TooManyDeliveries`."""
        packed = pack(body)

        def write(db: sql.Connection) -> bool:
            if not self._deliveries.is_first(db, delivery.key):
                return False
            # With this lock, a trigger's deliveries are numbered in the order of their commits.
            if not (counted := db.execute(_COUNT_IN, {"u": delivery.source, "m": int(delivery.at // 60)}).first()):
                raise NotFound("The trigger has just been removed.")
            if counted.in_minute > MAX_DELIVERIES_A_MINUTE:
                raise TooManyDeliveries(f"it is over the limit of {MAX_DELIVERIES_A_MINUTE:,} in a minute")
            if not counted.received % _TIDY_EVERY:  # A refusal rolls the count back, so the next one is checked too.
                _tidy(db, delivery.source)
            delivery.lane = counted.lane
            self._deliveries.insert(db, delivery, packed)
            return True

        return self._database.write(write)


def _tidy(db: sql.Connection, uid: str) -> None:
    waiting = sql.select(sql.func.count()).select_from(deliveries).filter_by(source=uid, state="waiting")
    if db.execute(waiting).scalar_one() >= MAX_DELIVERIES_WAITING:
        raise TooManyDeliveries(f"{MAX_DELIVERIES_WAITING:,} are waiting already")
    for states in (["started", "sent", "filtered"], ["failed"]):
        own = (deliveries.c.source == uid) & deliveries.c.state.in_(states)
        newest = sql.select(deliveries.c.number).where(own).order_by(deliveries.c.number.desc())
        if oldest := db.scalar(newest.offset(MAX_DELIVERIES_KEPT).limit(1)):
            db.execute(deliveries.delete().where(own, deliveries.c.number <= oldest))


def _columns_of(row: TriggerRow) -> dict[str, Any]:
    return {"definition": row.hook.to_json().decode(), "lane": "" if row.is_paused else row.hook.agent}


def _row(found: sql.Row[Any]) -> TriggerRow:
    hook = Hook.model_validate_json(found.definition)
    return TriggerRow(found.name, found.uid, hook, not found.lane, found.refusal, found.refused_at)
