"""A run's waits and endings, in order. The transcript has all else that its event feed tells."""

from dataclasses import dataclass

import sqlalchemy as sql

from perdure.protocol.status import RunStatus

from .database import Database
from .filters import json_field
from .objects import Transcripts
from .tables import heads, milestones, runs

_PLACE = sql.select(runs.c.parent, heads.c.head).join_from(heads, runs, runs.c.uid == heads.c.uid)
_PLACE = _PLACE.where(heads.c.uid == sql.bindparam("u")).with_for_update(of=heads)
_COUNT = sql.select(sql.func.count(), sql.func.count().filter(milestones.c.source == sql.bindparam("s"))).where(
    milestones.c.uid == sql.bindparam("u")
)
_INSERT = milestones.insert()


@dataclass
class Milestone:
    entries: int
    """How many of the transcript's entries came before it."""
    status: RunStatus


def add_milestone(db: sql.Connection, transcripts: Transcripts, source: str, uid: str, status: RunStatus) -> None:
    """A child's wait is its ancestors' too. `source` names the save, which may be made twice."""
    while uid:
        run = db.execute(_PLACE, {"u": uid}).one()
        number, is_there = db.execute(_COUNT, {"u": uid, "s": source}).one()
        if not is_there:
            values = {"source": source, "entries": transcripts.length(run.head), "status": status.model_dump_json()}
            db.execute(_INSERT, {"uid": uid, "number": number, **values})
        uid = "" if status.finished else run.parent


def read_milestones(database: Database, uid: str, skip: int) -> list[Milestone]:
    query = milestones.select().where(milestones.c.uid == uid, milestones.c.number >= skip)
    rows = database.rows(query.order_by(milestones.c.number))
    return [Milestone(row.entries, RunStatus.model_validate_json(row.status)) for row in rows]


def whole_status(database: Database, uid: str, wait_id: str) -> RunStatus | None:
    """As it was at that wait or ending, although the run may have moved on."""
    named = json_field(milestones.c.status, "wait_id").as_string() == wait_id
    found = database.value(sql.select(milestones.c.status).where(milestones.c.uid == uid, named))
    return RunStatus.model_validate_json(found) if found else None
