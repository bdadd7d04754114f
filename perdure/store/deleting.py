"""Deleting a family of runs from every table, in one transaction."""

import sqlalchemy as sql

from .audit import Act, leave_lines
from .batch_rows import forget_rows
from .database import Database
from .deliveries import fail_those_held_by
from .effect_keys import leave_hashes
from .events import stop_waiting
from .folders import leave_folders
from .ledger import writing as ledger
from .reservations import leave_amounts
from .tables import (
    claims,
    commands,
    effects,
    heads,
    labels,
    milestones,
    objects,
    runs,
    seals,
    side_notes,
    snapshots,
    turns,
    waiters,
)
from .threads import drop_threads


def delete_family(database: Database, family: str, unless_changed_after: float, deletion: Act) -> bool:
    """Gives false, and deletes nothing, if one of its runs has changed since then."""

    def delete(db: sql.Connection) -> bool:
        members = sql.select(runs.c.uid).where(runs.c.family == family)
        times = db.scalars(sql.select(heads.c.updated_at).where(heads.c.uid.in_(members)).with_for_update())
        if max(times, default=0) > unless_changed_after:
            return False
        leave_lines(db, family, deletion)
        leave_amounts(db, family)
        leave_folders(db, family)
        fail_those_held_by(db, family)
        drop_threads(db, family)
        leave_hashes(db, members)
        forget_rows(db, members)
        ledger.forget(db, effects.c.uid.in_(members))
        stop_waiting(db, waiters.c.uid.in_(members))
        for table in (commands, labels, milestones, side_notes, seals, snapshots, turns, heads):
            db.execute(table.delete().where(table.c.uid.in_(members)))
        for table in (objects, claims, runs):
            db.execute(table.delete().where(table.c.family == family))
        return True

    return database.write(delete)
