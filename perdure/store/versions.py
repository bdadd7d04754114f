"""Whether runs have news for their event feeds, asked of many runs at once."""

from collections.abc import Sequence

import sqlalchemy as sql

from .database import Database
from .tables import heads, milestones, runs, side_notes

Version = tuple[object, ...]
"""It changes whenever the run's feed has something new."""

_COUNTS = [
    sql.select(sql.func.count()).where(table.c.uid == runs.c.uid).scalar_subquery()
    for table in (side_notes, milestones)
]
_VERSIONS = (
    sql.select(*runs.c["id", "uid", "finished"], *heads.c["head", "live"], *_COUNTS)
    .join_from(runs, heads, runs.c.uid == heads.c.uid)
    .where(runs.c.id.in_(sql.bindparam("ids", expanding=True)))
)
_PLAINLY_RUNNING = (
    sql.select(runs.c.id)
    .join(heads, runs.c.uid == heads.c.uid)
    .where(runs.c.id.in_(sql.bindparam("ids", expanding=True)), heads.c.halt.is_(None))
    .where(runs.c.standing == "running", runs.c.status.contains('"children":[]'))
)


def read_versions(database: Database, run_ids: Sequence[str]) -> dict[str, Version]:
    return {row.id: tuple(row) for row in database.read(lambda db: db.execute(_VERSIONS, {"ids": run_ids}).all())}


def read_plainly_running(database: Database, run_ids: list[str]) -> set[str]:
    """Those that are running, with no halt mark and no children."""
    return set(database.read(lambda db: db.scalars(_PLAINLY_RUNNING, {"ids": run_ids}).all()))
