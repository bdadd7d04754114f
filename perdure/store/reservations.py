"""What calls have used of their tools' limits.

A call reserves its amounts in the transaction that grants its claim. They are given back only if it certainly had no
effect, so an unknown outcome stays reserved. They outlive their run, or deleting it would make room.
"""

import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import sqlalchemy as sql

from perdure.protocol.quotas import CALLS, Quota, as_number
from perdure.protocol.values import Json

from .database import Database
from .tables import effects, reservations, runs

_KEPT_SECONDS = 32 * 86400
_NO_RUN = ""


@dataclass(frozen=True)
class Demand:
    """What one call needs of its tool's limits."""

    tool: str
    quotas: Sequence[Quota]
    arguments: Json
    defaults: Json
    """What the tool gets for an argument that a call leaves out."""
    agent: str
    team: Collection[str]
    """The names of the agents whose calls count together."""
    family: str

    def amount(self, quota: Quota) -> Decimal:
        """Raises `ValueError`."""
        return quota.amount_in(self.defaults | self.arguments)


@dataclass(frozen=True)
class Shortage:
    quota: Quota
    until: float | None
    """When the period turns, if the call would fit then."""


def now() -> datetime:
    """The clock by which periods are told."""
    return datetime.now(UTC)


class Reservations:
    def __init__(self, database: Database) -> None:
        self._database = database

    def take(self, db: sql.Connection, key: str, demand: Demand) -> Shortage | None:
        """In the transaction that grants the claim. Another try of the same call takes the place of the first."""
        self._database.lock(db, f"limit {demand.tool}")
        at, shortages = now(), []
        for quota in demand.quotas:
            self._add_unreserved(db, demand, quota, at)
            if _used(db, demand, quota, at, but=key) + (amount := demand.amount(quota)) > quota.most:
                shortages.append(Shortage(quota, quota.period_at(at)[1] if amount <= quota.most else None))
        if shortages:
            return max(shortages, key=lambda each: each.until or float("inf"))
        was_tried = db.execute(reservations.delete().where(reservations.c.key == key)).rowcount > 0
        amounts = {quota.of: str(demand.amount(quota)) for quota in demand.quotas}
        row = {"key": key, "tool": demand.tool, "agent": demand.agent, "family": demand.family, "at": at.timestamp()}
        row["is_kept"] = was_tried
        db.execute(reservations.insert(), [row | {"name": name, "amount": each} for name, each in amounts.items()])
        return None

    def room(self, demand: Demand, quota: Quota) -> Decimal:
        """A glance, which reserves nothing."""
        return quota.most - self._database.read(lambda db: _used(db, demand, quota, now()))

    def _add_unreserved(self, db: sql.Connection, demand: Demand, quota: Quota, at: datetime) -> None:
        """The ledger has the calls that were made with no limit, so one that is set at noon knows of the morning."""
        is_reserved = sql.exists().where(reservations.c.key == effects.c.key, reservations.c.name == quota.of)
        query = sql.select(*effects.c["key", "tool", "agent", "at", "arguments"], runs.c.family).where(
            runs.c.uid == effects.c.uid,
            _indexed_for(quota, effects.c.tool) == demand.tool,
            effects.c.outcome.in_(["happened", "unknown"]),
            effects.c.mode != "rehearsal",
            runs.c.family == demand.family if quota.per == "run" else effects.c.at >= quota.period_at(at)[0],
            (effects.c.agent + "").in_(demand.team),
            ~is_reserved,
        )
        for row in db.execute(query.with_for_update(of=effects)).all():  # The lock keeps one from failing meanwhile.
            given = 1 if quota.of == CALLS else (demand.defaults | json.loads(row.arguments)).get(quota.of)
            known = {name: getattr(row, name) for name in ("key", "tool", "agent", "at", "family")}
            amount = str(abs(as_number(given) or 0))
            db.execute(self._database.insert_new(reservations), known | {"name": quota.of, "amount": amount})


def _indexed_for(quota: Quota, tool: sql.ColumnElement[str]) -> sql.ColumnElement[str]:
    """Adding to a column keeps SQLite from choosing its index. A run's calls are better found by their family."""
    return tool + "" if quota.per == "run" else tool


def _used(db: sql.Connection, demand: Demand, quota: Quota, at: datetime, but: str = "") -> Decimal:
    """The amounts are texts, since neither database adds every number exactly."""
    own = reservations.c
    in_period = own.family == demand.family if quota.per == "run" else own.at >= quota.period_at(at)[0]
    query = sql.select(own.amount, sql.func.count()).group_by(own.amount)
    query = query.where(
        _indexed_for(quota, own.tool) == demand.tool, own.name == quota.of, own.agent.in_(demand.team), own.key != but
    )
    return sum((Decimal(amount) * times for amount, times in db.execute(query.where(in_period))), Decimal())


def give_back(db: sql.Connection, key: str) -> None:
    """That a later try did nothing says nothing of the first."""
    db.execute(reservations.delete().where(reservations.c.key == key, ~reservations.c.is_kept))


def leave_amounts(db: sql.Connection, family: str) -> None:
    """When a family is deleted. Its amounts go with a later deletion, once no period can hold them."""
    db.execute(reservations.update().where(reservations.c.family == family).values(family=_NO_RUN))
    is_over = reservations.c.at < now().timestamp() - _KEPT_SECONDS
    db.execute(reservations.delete().where(reservations.c.family == _NO_RUN, is_over))
