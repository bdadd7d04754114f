"""Batches: what each is to do, and stopping, going on with and forgetting one. The rows are in `batch_rows.py`."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sql
from sqlalchemy import Column, Double, Integer, Table, Text

from perdure.protocol.batch import BATCH_LABEL, CsvDialect
from perdure.protocol.commands import Halt, Stop
from perdure.protocol.signals import read_halt
from perdure.protocol.state import RunInput
from perdure.protocol.values import Value, digest

from .batch_rows import IS_CAPPED, BatchRows, rows
from .database import Database
from .filters import is_open_child
from .pools import batch_pool
from .tables import heads, metadata, objects, pools, runs

batches = Table(
    "batches",
    metadata,
    Column("name", Text, primary_key=True),
    Column("uid", Text, nullable=False),
    Column("plan", Text, nullable=False),
    Column("parallel", Integer, nullable=False),
    Column("stop", Text),
    Column("created_at", Double, nullable=False),
    Column("updated_at", Double, nullable=False),
)

_BY_NAME = sql.select(batches).where(batches.c.name == sql.bindparam("b"))
SHED_TASK = "(deleted)"
"""Stands for the template of a batch that has no run left."""
_ROWS_AT_ONCE = 500


class BatchPlan(Value):
    """What a batch is to do."""

    agent: str
    own_queue: str = ""
    """Where its runs start, if that is not the agent's name."""
    given: RunInput
    """The input of each run, with the template as its task."""
    columns: list[str]
    fingerprints: dict[str, str]
    """A hash of each thing that the command must give again, by the name that a person knows it under."""
    trusted: list[str] = []
    """The keys of the columns whose cells count as records, whatever they hold."""
    dialect: CsvDialect = CsvDialect()
    guessed_encoding: str | None = None

    @property
    def queue(self) -> str:
        return self.own_queue or self.agent


@dataclass
class StoredBatch:
    name: str
    uid: str
    """Also the family of the stored attachments."""
    plan: BatchPlan
    parallel: int
    stop: Halt | None
    created_at: float
    updated_at: float
    """When it was last started or stopped."""

    @property
    def workflow_id(self) -> str:
        return f"batch/{self.name}/{self.uid[:8]}"


class StoredBatches:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.rows = BatchRows(database)

    def create(self, batch: StoredBatch, table: Sequence[list[str]], total_usd: float | None) -> StoredBatch:
        """Add the batch with its rows and a fresh pool, or give the one that has its name."""

        def write(db: sql.Connection) -> StoredBatch:
            added = self._database.insert_new(batches).returning(batches.c.uid)
            if db.execute(added, vars(batch) | {"plan": batch.plan.to_json().decode()}).first():
                db.execute(pools.delete().where(pools.c.name == batch_pool(batch.name)))
                db.execute(pools.insert().values(name=batch_pool(batch.name), spent=0, cap=total_usd))
                for start in range(0, len(table), _ROWS_AT_ONCE):
                    part = enumerate(table[start : start + _ROWS_AT_ONCE], start + 1)
                    new = [{"number": n, "uid": digest(batch.uid, n), "cells": json.dumps(cells)} for n, cells in part]
                    db.execute(rows.insert().values(batch=batch.name, stage="due"), new)
            return _batch(db.execute(_BY_NAME, {"b": batch.name}).one())

        return self._database.write(write)

    def find(self, name: str) -> StoredBatch | None:
        found = self._database.read(lambda db: db.execute(_BY_NAME, {"b": name}).first())
        return _batch(found) if found else None

    def all(self) -> list[StoredBatch]:
        """The newest first."""
        query = sql.select(batches).order_by(batches.c.created_at.desc())
        return list(map(_batch, self._database.rows(query)))

    def go_on(self, name: str, plan: BatchPlan, table: Sequence[list[str]], parallel: int) -> None:
        """Lift a stop, line up the rows that were cut short, and put back what `shed` took."""
        own = rows.c.batch == name
        is_cut = (rows.c.stage == "cut") | sql.exists().where(runs.c.uid == rows.c.uid, IS_CAPPED)
        refill = rows.update().where(own, rows.c.number == sql.bindparam("n"))

        def write(db: sql.Connection) -> None:
            lifted = {"stop": None, "parallel": parallel, "updated_at": time.time(), "plan": plan.to_json().decode()}
            db.execute(batches.update().where(batches.c.name == name).values(lifted))
            db.execute(rows.update().where(own, is_cut).values(stage="again"))
            empty = sql.select(rows.c.number).where(own, rows.c.stage == "due", rows.c.cells.is_(None))
            if missing := [{"n": n, "cells": json.dumps(table[n - 1])} for n in db.scalars(empty)]:
                db.execute(refill, missing)

        self._database.write(write)

    def stop(self, name: str, signal: Stop) -> None:
        """The stop is committed first. So whoever adds a run that `halt` misses finds the stop afterwards."""
        stopped = {"stop": signal.to_json().decode(), "updated_at": time.time()}
        self._database.change(batches.update().where(batches.c.name == name).values(stopped))
        self.halt(name)

    def halt(self, name: str) -> list[str]:
        """If the batch is stopped, set the halt mark on its open runs and their children. Gives the runs' ids."""
        is_open = (rows.c.stage == "again") | sql.exists().where(runs.c.uid == rows.c.uid, ~runs.c.finished)
        tops = sql.select(rows.c.uid).where(rows.c.batch == name, rows.c.stage != "deleted", is_open)
        tree = tops.cte(recursive=True, nesting=True)
        tree = tree.union_all(sql.select(runs.c.uid).where(is_open_child(runs, tree.c.uid)))

        def write(db: sql.Connection) -> list[str]:
            if not (stop := db.scalar(sql.select(batches.c.stop).where(batches.c.name == name).with_for_update())):
                return []
            db.execute(heads.update().where(heads.c.uid.in_(sql.select(tree))).values(halt=stop))
            ids = list(db.scalars(sql.select(runs.c.id).where(runs.c.uid.in_(tops))))
            db.execute(
                rows.update().where(rows.c.batch == name, rows.c.stage != "deleted", is_open).values(stage="cut")
            )
            return ids

        return self._database.write(write)

    def shed(self, batch: StoredBatch) -> None:
        """If it has no run left, drop its texts, its attachments and the cells of the rows that never ran."""
        given = RunInput(task=SHED_TASK, labels={BATCH_LABEL: batch.name}, rehearse=batch.plan.given.rehearse)
        bare = batch.plan.model_copy(update={"given": given})
        has_run = sql.exists().where(rows.c.batch == batch.name, runs.c.uid == rows.c.uid)
        same = sql.select(batches.c.uid).where(batches.c.name == batch.name, batches.c.updated_at == batch.updated_at)

        def write(db: sql.Connection) -> None:
            if db.scalar(same.with_for_update()) and not db.scalar(sql.select(has_run)):
                db.execute(
                    rows.update().where(rows.c.batch == batch.name, rows.c.cells.is_not(None)).values(cells=None)
                )
                db.execute(objects.delete().where(objects.c.family == batch.uid))
                db.execute(batches.update().where(batches.c.uid == batch.uid).values(plan=bare.to_json().decode()))

        self._database.write(write)

    def delete(self, batch: StoredBatch) -> None:
        def write(db: sql.Connection) -> None:
            db.execute(objects.delete().where(objects.c.family == batch.uid))
            if db.execute(batches.delete().where(batches.c.uid == batch.uid)).rowcount:
                db.execute(rows.delete().where(rows.c.batch == batch.name))
                db.execute(pools.delete().where(pools.c.name == batch_pool(batch.name)))

        self._database.write(write)


def _batch(found: sql.Row[Any]) -> StoredBatch:
    stop = read_halt(found.stop)
    plan = BatchPlan.model_validate_json(found.plan)
    return StoredBatch(found.name, found.uid, plan, found.parallel, stop, found.created_at, found.updated_at)
