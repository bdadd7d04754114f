"""Schedules: what each one starts, and what became of its firings. Temporal keeps their times."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sql
from sqlalchemy import Column, Double, Table, Text

from perdure.protocol.firings import Handover
from perdure.protocol.limits import MAX_FIRINGS_KEPT
from perdure.protocol.notices import Skips
from perdure.protocol.state import RunInput
from perdure.protocol.status import moment
from perdure.protocol.values import Value

from .database import Database
from .runs import family_of
from .tables import metadata, objects

_REMOVED = ""

schedules = Table(
    "schedules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("uid", Text, nullable=False),
    Column("definition", Text, nullable=False),
    Column("progress", Text, nullable=False),
)

firings = Table(
    "firings",
    metadata,
    Column("schedule", Text, primary_key=True),
    Column("at", Double, primary_key=True),
    Column("source", Text, nullable=False),
    Column("run", Text),
    Column("skipped", Text),
    Column("notice", Text),
)


class Definition(Value):
    agent: str
    """Its queue."""
    input: RunInput
    """Its attachments are objects of the schedule's own family."""
    cron: str | None = None
    tz: str | None = None
    every: float | None = None
    revision: int = 0
    """Rises with each edit. Temporal has it too, which shows a store that is behind."""


@dataclass
class ScheduleRow:
    name: str
    uid: str
    definition: Definition
    progress: Handover


@dataclass
class FiringRow:
    at: datetime
    source: str
    """The workflow that dealt with it."""
    run: str | None = None
    skipped: str | None = None
    notice: Skips | None = None
    """What that workflow tells the targets."""


class StoredSchedules:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, uid: str, definition: Definition) -> ScheduleRow:
        """Gives the schedule that has the name, which may be an older one."""
        values, named = {"uid": uid, "definition": definition.to_json().decode()}, schedules.c.name == name

        def write(db: sql.Connection) -> ScheduleRow:
            db.execute(self._database.insert_new(schedules), {"name": name, "progress": "{}", **values})
            db.execute(schedules.update().where(named, schedules.c.uid == _REMOVED).values(values))
            return _schedule(db.execute(schedules.select().where(named)).mappings().one())

        return self._database.write(write)

    def edit(self, schedule: ScheduleRow, definition: Definition) -> bool:
        """Gives false, and writes nothing, if another edit or a removal came first."""

        def write(db: sql.Connection) -> bool:
            own = schedules.c.uid == schedule.uid
            present = db.scalar(sql.select(schedules.c.definition).where(own).with_for_update())
            if not present or Definition.model_validate_json(present) != schedule.definition:
                return False
            db.execute(schedules.update().where(own).values(definition=definition.to_json().decode()))
            return True

        return self._database.write(write)

    def find(self, name: str) -> ScheduleRow | None:
        return next(iter(self._select(schedules.c.name == name)), None)

    def all(self) -> list[ScheduleRow]:
        return self._select(sql.true())

    def remove(self, uid: str) -> None:
        """The name keeps the id of its latest run, which the next schedule of that name must not run beside."""

        def write(db: sql.Connection) -> None:
            own = schedules.c.uid == uid
            last = Handover.model_validate_json(
                db.scalar(sql.select(schedules.c.progress).where(own).with_for_update()) or "{}"
            )
            kept = Handover(run=last.run, starter=last.starter).to_json().decode()
            db.execute(schedules.update().where(own).values(uid=_REMOVED, definition="", progress=kept))
            db.execute(firings.delete().where(firings.c.schedule == uid))
            db.execute(objects.delete().where(objects.c.family == family_of(uid)))

        self._database.write(write)

    def record(self, schedule: ScheduleRow, rows: Sequence[FiringRow], progress: Handover) -> bool:
        """Gives false, and writes nothing, if the schedule has changed since it was read."""
        own = firings.c.schedule == schedule.uid
        unchanged = schedules.c.uid == schedule.uid, schedules.c.progress == schedule.progress.to_json().decode()
        oldest = sql.select(firings.c.at).where(own).order_by(firings.c.at.desc()).offset(MAX_FIRINGS_KEPT).limit(1)
        values = [
            vars(row)
            | {
                "schedule": schedule.uid,
                "at": row.at.timestamp(),
                "notice": row.notice and row.notice.model_dump_json(),
            }
            for row in rows[-MAX_FIRINGS_KEPT:]
        ]

        def write(db: sql.Connection) -> bool:
            if not db.execute(
                schedules.update().where(*unchanged).values(progress=progress.to_json().decode())
            ).rowcount:
                return False
            db.execute(self._database.insert_new(firings), values)
            db.execute(firings.delete().where(own, firings.c.at <= oldest.correlate(None).scalar_subquery()))
            return True

        return self._database.write(write)

    def has_started(self, source: str, run_id: str) -> bool:
        """Whether the firing with this workflow was to start that run."""
        query = sql.select(firings.c.run).where(firings.c.source == source, firings.c.run == run_id)
        return self._database.value(query) is not None

    def firings(self, uid: str, limit: int | None, source: str | None = None) -> list[FiringRow]:
        """The newest first."""
        query = firings.select().where(firings.c.schedule == uid).order_by(firings.c.at.desc()).limit(limit)
        query = query.where(firings.c.source == source) if source else query
        return [
            FiringRow(
                moment(row.at), row.source, row.run, row.skipped, row.notice and Skips.model_validate_json(row.notice)
            )
            for row in self._database.rows(query)
        ]

    def _select(self, where: sql.ColumnElement[bool]) -> list[ScheduleRow]:
        query = schedules.select().where(where, schedules.c.uid != _REMOVED).order_by(schedules.c.name)
        return list(map(_schedule, self._database.read(lambda db: db.execute(query).mappings().all())))


def _schedule(row: sql.RowMapping) -> ScheduleRow:
    definition = Definition.model_validate_json(row["definition"])
    return ScheduleRow(row["name"], row["uid"], definition, Handover.model_validate_json(row["progress"]))
