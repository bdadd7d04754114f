"""What has come in, by webhook or from Slack. It is stored before it is answered, and a worker takes it from here."""

import time
import zlib
from collections.abc import Collection, Container
from dataclasses import dataclass, replace
from typing import Any, Literal

import sqlalchemy as sql
from sqlalchemy import Column, Double, Index, Integer, LargeBinary, Table, Text

from .database import Database
from .tables import event_ids, metadata, runs

State = Literal["waiting", "started", "sent", "filtered", "failed"]
LEASE_SECONDS = 15

deliveries = Table(
    "deliveries",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    *(Column(name, Text, nullable=False) for name in ("source", "lane", "conversation", "state")),
    *(Column(name, Text, nullable=False) for name in ("event", "cause", "refused_at")),
    Column("run", Text, nullable=False, index=True),
    Column("at", Double, nullable=False),
    Column("due_at", Double, nullable=False),
    Column("tries", Integer, nullable=False),
    Column("body", LargeBinary, nullable=False),
    Index("deliveries_by_lane", "state", "lane", "due_at"),
    Index("deliveries_in_order", "source", "state", "conversation", "number"),
)
_ROWS = sql.select(*(each for each in deliveries.c if each.name not in ("number", "body")))
_EARLIER = deliveries.alias()
_INSERT = deliveries.insert()
_DUE = (
    _ROWS.where(deliveries.c.state == "waiting", deliveries.c.lane.in_(sql.bindparam("lanes", expanding=True)))
    .where(deliveries.c.due_at <= sql.bindparam("now"))
    .where(
        ~sql.exists().where(
            *(_EARLIER.c[name] == deliveries.c[name] for name in ("source", "state", "conversation")),
            _EARLIER.c.number < deliveries.c.number,
        )
    )
    .order_by(deliveries.c.due_at, deliveries.c.number)
    .limit(sql.bindparam("most"))
)


@dataclass
class DeliveryRow:
    key: str
    """The same for a repeat."""
    source: str
    """Its trigger's uid, or Slack."""
    at: float
    lane: str = ""
    """Says which workers may take it. With none, none does."""
    conversation: str = ""
    """Of those that share one, each is taken only when the one before it is settled."""
    state: State = "waiting"
    event: str = ""
    cause: str = ""
    """Why it has failed, or still waits."""
    run: str = ""
    """Set once a worker has found it."""
    due_at: float = 0
    """While a worker has it, the end of that one's lease."""
    tries: int = 0
    """How often its run has refused it."""
    refused_at: str = ""
    """Where its run then stood."""


def fail_those_held_by(db: sql.Connection, family: str) -> None:
    """Or what a stopped run has held up would start it anew once it is deleted. They can still be tried again."""
    is_waiting, members = deliveries.c.state == "waiting", sql.select(runs.c.id).where(runs.c.family == family)
    held = sql.select(deliveries.c.source, deliveries.c.conversation).where(is_waiting, deliveries.c.run.in_(members))
    for first in db.execute(held).all():
        behind = deliveries.update().where(is_waiting).filter_by(**first._mapping)
        db.execute(behind.values(state="failed", cause="its run was deleted"))


class Deliveries:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._note_key = database.insert_new(event_ids).returning(event_ids.c.id)

    def is_first(self, db: sql.Connection, key: str) -> bool:
        """Keys are kept for ever."""
        return db.execute(self._note_key, {"id": key}).first() is not None

    def insert(self, db: sql.Connection, row: DeliveryRow, packed: bytes) -> None:
        db.execute(_INSERT, vars(row) | {"body": packed})

    def add(self, row: DeliveryRow, body: bytes) -> None:
        """A repeat is passed over."""
        self._database.write(lambda db: self.insert(db, row, pack(body)) if self.is_first(db, row.key) else None)

    def body(self, key: str) -> bytes | None:
        """That of one which has reached its run is not kept."""
        packed = self._database.value(sql.select(deliveries.c.body).where(deliveries.c.key == key))
        return zlib.decompress(packed) if packed else None

    def latest(self, source: str, limit: int | None, *, key: str = "", state: State | None = None) -> list[DeliveryRow]:
        """The newest first. The start of a key will do."""
        query = _ROWS.where(deliveries.c.source == source, deliveries.c.key.startswith(key, autoescape=True))
        query = query.where(deliveries.c.state == state) if state else query
        return list(map(_row, self._database.rows(query.order_by(deliveries.c.number.desc()).limit(limit))))

    def counts(self, source: str) -> dict[State, int]:
        query = sql.select(deliveries.c.state, sql.func.count()).where(deliveries.c.source == source)
        return {row[0]: row[1] for row in self._database.rows(query.group_by(deliveries.c.state))}

    def lane_of(self, source: str, conversation: str) -> str | None:
        """If one of that conversation waits."""
        waiting = sql.select(deliveries.c.lane).filter_by(source=source, state="waiting", conversation=conversation)
        return self._database.value(waiting.limit(1))

    def untaken_lanes(self, source: str, before: float) -> list[str]:
        """Those in which no worker has been at work since then."""
        lanes = sql.select(deliveries.c.lane).filter_by(source=source, state="waiting").group_by(deliveries.c.lane)
        return self._database.values(
            lanes.having(sql.func.min(deliveries.c.at) < before, sql.func.max(deliveries.c.due_at) == 0)
        )

    def take(self, lanes: Collection[str], most: int, but: Container[str] = ()) -> list[DeliveryRow]:
        """Lease those whose turn has come, `but` for these keys."""
        now = time.time()
        found = self._database.rows(_DUE, {"lanes": list(lanes), "now": now, "most": most})
        due = [_row(each) for each in found if each.key not in but]

        def lease(db: sql.Connection) -> list[DeliveryRow]:
            taken = [row for row in due if db.execute(_unchanged(row).values(due_at=now + LEASE_SECONDS)).rowcount]
            return [replace(row, due_at=now + LEASE_SECONDS) for row in taken]

        return self._database.write(lease) if due else []

    def change(self, row: DeliveryRow, to: DeliveryRow) -> None:
        """Unless another has changed or taken it since."""
        values = {name: value for name, value in vars(to).items() if value != getattr(row, name)}
        values |= {"body": b""} if to.state in ("started", "sent") else {}
        self._database.change(_unchanged(row).values(values | {"state": to.state}))

    def forget(self, row: DeliveryRow) -> None:
        self._database.change(deliveries.delete().where(deliveries.c.key == row.key))

    def prune(self, before: float) -> None:
        self._database.change(deliveries.delete().where(deliveries.c.state != "waiting", deliveries.c.at <= before))


def pack(body: bytes) -> bytes:
    return zlib.compress(body, 1)


def _unchanged(row: DeliveryRow) -> sql.Update:
    return deliveries.update().filter_by(key=row.key, state=row.state, due_at=row.due_at)


def _row(found: sql.Row[Any]) -> DeliveryRow:
    return DeliveryRow(**found._mapping)
