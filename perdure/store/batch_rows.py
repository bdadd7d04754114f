"""The rows of batches: what is to be done about each, and how its run stands.

    due ──▶ started ──stop──▶ cut ──the command again──▶ again ──▶ started
               └── cut short by the total, and the command again ──┘

A row whose run is deleted becomes `deleted` for good, and loses its cells.
"""

import json
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import sqlalchemy as sql
from sqlalchemy import Column, Index, Integer, Table, Text

from perdure.protocol.budget import Usage
from perdure.protocol.status import RunStatus

from .database import Database
from .tables import heads, metadata, runs

Stage = Literal["due", "started", "cut", "again", "deleted"]

rows = Table(
    "batch_rows",
    metadata,
    Column("batch", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("uid", Text, nullable=False, unique=True),
    Column("stage", Text, nullable=False),
    Column("cells", Text),
    Index("batch_rows_by_stage", "batch", "stage", "number"),
)


def _waits(run: sql.FromClause) -> sql.ColumnElement[bool]:
    return run.c.standing == "waiting"


def _needs_person(run: sql.FromClause) -> sql.ColumnElement[bool]:
    return _waits(run) & run.c.needs_person


def _frees_slot(run: sql.FromClause) -> sql.ColumnElement[bool]:
    """A run that sits out its model's outage or a daily cap keeps its slot, since the next row would fare no better."""
    return _needs_person(run) | (_waits(run) & run.c.waiting_for.not_in(["provider", "cap"]))


_CHILD = runs.alias()
_HAS_CHILD = sql.exists().where(_CHILD.c.family == runs.c.family, _CHILD.c.parent != "")
_IS_OPEN = runs.c.finished == sql.false()
_STATUS = sql.case(
    (rows.c.stage == "deleted", "deleted"),
    (runs.c.uid.is_(None), "not_run"),
    (_IS_OPEN & _HAS_CHILD.where(_waits(_CHILD)), "waiting"),
    else_=runs.c.standing,
)
_NEEDS_PERSON = _IS_OPEN & (_needs_person(runs) | _HAS_CHILD.where(_needs_person(_CHILD)))
IS_CAPPED = (runs.c.standing == "budget_exhausted") & (runs.c.cap == "batch")
_IS_UNVERIFIED = (runs.c.standing == "completed") & runs.c.is_unverified
_FALLS_SHORT = (runs.c.standing == "completed") & runs.c.falls_short
_WITH_RUNS = rows.outerjoin(runs, runs.c.uid == rows.c.uid)

# The statements of each poll are built once. Neither reads the rows that are over.
_NAME = sql.bindparam("b", type_=Text)
_OF_BATCH = sql.select(rows.c.batch).where(rows.c.uid == runs.c.uid, rows.c.stage.in_(["started", "cut"]))
_WORKING = (
    sql.select(runs.c.id, heads.c.updated_at)
    .join_from(runs, heads, runs.c.uid == heads.c.uid)
    .where(_IS_OPEN, _OF_BATCH.scalar_subquery() == _NAME, ~_frees_slot(runs), ~_HAS_CHILD.where(_frees_slot(_CHILD)))
)
_IN_STAGE = (
    sql.select(*rows.c["number", "uid", "stage", "cells"])
    .where(rows.c.batch == _NAME, rows.c.stage == sql.bindparam("s"))
    .order_by(rows.c.number)
    .limit(sql.bindparam("n"))
)


class Row(NamedTuple):
    number: int
    uid: str
    """That of its run, which may not exist yet."""
    stage: Stage
    cells: list[str]


class Group(NamedTuple):
    """The rows that are alike in all this."""

    status: str
    stage: Stage
    needs_person: bool
    is_capped: bool
    is_unverified: bool
    falls_short: bool
    size: int


class RowOutcome(NamedTuple):
    row: Row
    status: str
    run: RunStatus | None


class BatchRows:
    def __init__(self, database: Database) -> None:
        self._database = database

    def pending(self, name: str, limit: int) -> list[Row]:
        """The next to start. Those that were cut short come first."""

        def read(db: sql.Connection) -> list[sql.Row[Any]]:
            return [
                row for stage in ("again", "due") for row in db.execute(_IN_STAGE, {"b": name, "s": stage, "n": limit})
            ]

        return list(map(_row, self._database.read(read)[:limit]))

    def working(self, name: str) -> dict[str, float]:
        """When each run that holds a slot last moved, by its id."""
        return {row.id: row.updated_at for row in self._database.rows(_WORKING, {"b": name})}

    def batch_of(self, family: str) -> str | None:
        """The batch that started this family's first run."""
        query = sql.select(rows.c.batch).join_from(runs, rows, runs.c.uid == rows.c.uid).where(runs.c.family == family)
        return self._database.value(query)

    def uids(self, name: str) -> list[str]:
        """Those of the runs that it has started, also of deleted ones."""
        query = sql.select(rows.c.uid).select_from(_WITH_RUNS).order_by(rows.c.number)
        query = query.where(rows.c.batch == name, (rows.c.stage == "deleted") | runs.c.uid.is_not(None))
        return self._database.values(query)

    def first_since(self, name: str, since: float, limit: int, *, only_waiting: bool = False) -> list[RunStatus]:
        """The first rows whose runs have moved since then."""
        query = (
            sql.select(runs.c.id, runs.c.status, heads.c.spent)
            .select_from(_WITH_RUNS.join(heads, heads.c.uid == rows.c.uid))
            .where(rows.c.batch == name, rows.c.stage == "started", heads.c.updated_at > since)
            .order_by(rows.c.number)
            .limit(limit)
        )
        query = query.where(_needs_person(runs), runs.c.waiting_for == "provider") if only_waiting else query
        found: Sequence[Any] = self._database.rows(query)
        return list(map(_status, found))

    def has_open(self, name: str) -> bool:
        query = sql.select(runs.c.id).where(_IS_OPEN, _OF_BATCH.scalar_subquery() == name).limit(1)
        return bool(self._database.value(query))

    def open_among(self, name: str, ids: list[str]) -> list[str]:
        query = sql.select(runs.c.id).where(runs.c.id.in_(ids), _IS_OPEN, _OF_BATCH.scalar_subquery() == name)
        return self._database.values(query)

    def latest(self, name: str, since: float, limit: int) -> list[str]:
        """The ids of the runs that moved last, and first those that have yet to hear a command."""
        is_unheard = heads.c.sent.is_not(None) & ~sql.func.coalesce(runs.c.heard, "").contains(heads.c.sent)
        query = (
            sql.select(runs.c.id)
            .select_from(_WITH_RUNS.join(heads, heads.c.uid == rows.c.uid))
            .where(rows.c.batch == name, is_unheard | (heads.c.updated_at > since))
            .order_by(is_unheard.desc(), heads.c.updated_at.desc())
            .limit(limit)
        )
        return self._database.values(query)

    def note_started(self, row: Row) -> None:
        """Unless a stop or a deletion got there first."""
        update = rows.update().where(rows.c.uid == row.uid, rows.c.stage == row.stage).values(stage="started")
        self._database.change(update)

    def groups(self, name: str, without: list[str]) -> list[Group]:
        """`without` are the ids of runs to leave out."""
        flags = [sql.case((flag, 1), else_=0) for flag in (_NEEDS_PERSON, IS_CAPPED, _IS_UNVERIFIED, _FALLS_SHORT)]
        facts = (fact.label(f"fact_{n}") for n, fact in enumerate([_STATUS, rows.c.stage, *flags]))
        each = sql.select(*facts).select_from(_WITH_RUNS).where(rows.c.batch == name)
        listed = each.where(runs.c.id.is_(None) | runs.c.id.not_in(without)).subquery()
        query = sql.select(*listed.c, sql.func.count()).group_by(*listed.c)
        return [Group._make(found) for found in self._database.rows(query)]

    def outcomes(self, name: str, after: int, limit: int | None) -> list[RowOutcome]:
        query = (
            sql.select(*rows.c["number", "uid", "stage", "cells"], _STATUS.label("standing"))
            .add_columns(runs.c.id, runs.c.status, heads.c.spent)
            .select_from(_WITH_RUNS.outerjoin(heads, heads.c.uid == rows.c.uid))
            .where(rows.c.batch == name, rows.c.number > after)
            .order_by(rows.c.number)
            .limit(limit)
        )
        found = self._database.rows(query)
        return [RowOutcome(_row(each), each.standing, _status(each) if each.id else None) for each in found]


def forget_rows(db: sql.Connection, uids: sql.Select[Any]) -> None:
    """For the transaction that deletes these runs."""
    db.execute(rows.update().where(rows.c.uid.in_(uids)).values(stage="deleted", cells=None))


def _row(found: sql.Row[Any]) -> Row:
    return Row(found.number, found.uid, found.stage, json.loads(found.cells or "[]"))


def _status(found: sql.Row[Any]) -> RunStatus:
    status = RunStatus.model_validate_json(found.status)
    status.id, status.usage = found.id, Usage.model_validate_json(found.spent)
    return status
