"""Whether runs have news for those who follow them, asked of many runs at once."""

from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sql

from .database import Database
from .filters import is_open_child
from .tables import heads, milestones, runs, side_notes


class Version(NamedTuple):
    is_plainly_running: bool
    """Whether it is at work, with no halt mark and no child that might wait."""
    feed: tuple[object, ...]
    """Changes whenever the run's feed has something new."""


_COUNTS = [
    sql.select(sql.func.count()).where(table.c.uid == runs.c.uid).scalar_subquery()
    for table in (side_notes, milestones)
]
_HAS_CHILD = sql.exists().where(is_open_child(runs.alias(), runs.c.uid))
_IS_PLAIN = (runs.c.standing == "running") & heads.c.halt.is_(None) & ~_HAS_CHILD
_VERSIONS = (
    sql.select(runs.c.id, _IS_PLAIN, *runs.c["uid", "finished"], *heads.c["head", "live"], *_COUNTS)
    .join_from(runs, heads, runs.c.uid == heads.c.uid)
    .where(runs.c.id.in_(sql.bindparam("ids", expanding=True)))
    .where(~_IS_PLAIN | runs.c.id.in_(sql.bindparam("followed", expanding=True)))
)


def read_versions(database: Database, followed: Sequence[str], awaited: Sequence[str] = ()) -> dict[str, Version]:
    """A run that is only `awaited` is left out while it plainly runs."""
    rows = database.rows(_VERSIONS, {"ids": [*followed, *awaited], "followed": followed})
    return {run_id: Version(bool(is_plain), tuple(feed)) for run_id, is_plain, *feed in rows}
