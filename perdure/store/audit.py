"""Who did what, across runs.

While a run is stored, its own row and its commands' rows are its lines, so a line never differs from the record. They
are copied to the table `audit` when it is deleted, without what people wrote. All other acts are entered there, in the
transaction that does them.
"""

import re
import time
import uuid
from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import sqlalchemy as sql
from pydantic import BaseModel

from perdure.errors import PerdureError
from perdure.protocol.people import Sender
from perdure.protocol.status import moment
from perdure.protocol.text import preview

from .database import Database
from .filters import Scope
from .tables import audit, commands, effects, runs


class AuditRecord(BaseModel, use_attribute_docstrings=True):
    """One thing that someone did, from `Client.audit`."""

    at: datetime
    who: str | None
    verified: bool
    """Whether that name came with a token."""
    what: str
    """`start`, `fork`, a command such as `approve`, `delete`, `free`, or a change such as `token add`."""
    run: str | None
    detail: str | None
    """What it was done to, such as a call, a tool, a token or a schedule."""
    verdict: str | None
    """For a command: `applied`, `queued` or `refused`."""
    reason: str | None
    """The one that its sender gave, or why it was refused. It goes when its run is deleted."""
    cursor: str
    """Give it as `before` for the lines that follow this one."""


@dataclass
class Act:
    """A line that is yet to be entered."""

    sender: Sender
    what: str
    detail: str = ""
    reason: str = ""
    verdict: str = ""

    def enter(self, db: sql.Connection, uid: str = "") -> None:
        """`uid` is that of the run which it concerns. A reason needs one, or it could never be deleted."""
        run = db.scalar(sql.select(runs.c.id).where(runs.c.uid == uid)) or ""
        line = {"key": uuid.uuid4().hex, "at": time.time(), "uid": uid, "run": run, "verdict": self.verdict}
        line |= {"who": self.sender.who, "is_verified": self.sender.is_verified, "what": self.what}
        db.execute(audit.insert(), line | {"detail": self.detail, "reason": self.reason * bool(run)})


def _lines(**columns: sql.ColumnElement[Any]) -> sql.Select[Any]:
    return sql.select(*(columns.get(each.name, sql.literal("")).label(each.name) for each in audit.c))


_STARTS = _lines(
    key=runs.c.uid,
    at=runs.c.created_at,
    uid=runs.c.uid,
    run=runs.c.id,
    who=runs.c.submitter,
    is_verified=runs.c.is_verified,
    what=sql.case((runs.c.id.startswith(runs.c.origin + "~") | (runs.c.id == runs.c.origin), "start"), else_="fork"),
    detail=runs.c.agent + sql.case((runs.c.mode == "rehearsal", ", as a rehearsal"), else_=""),
).where(runs.c.parent + "" == "", runs.c.mode != "application")  # The sum keeps SQLite to the index of times.
_ABOVE = commands.alias()
_IS_PASSED_ON = (
    sql.exists().where(_ABOVE.c.uid == runs.c.parent, _ABOVE.c.id == commands.c.id).correlate(runs, commands)
)
_COMMANDS = (
    _lines(
        key=commands.c.uid + "-" + commands.c.id,
        **{name: commands.c[name] for name in ("at", "uid", "who", "is_verified", "verdict")},
        run=runs.c.id,
        what=commands.c.kind,
        detail=sql.func.trim(commands.c.call + " " + commands.c.gist),
        reason=sql.case((commands.c.verdict == "refused", commands.c.reason), else_=commands.c.why),
    )
    .join_from(commands, runs, runs.c.uid == commands.c.uid)
    .where(~_IS_PASSED_ON)
)


class Audit:
    def __init__(self, database: Database) -> None:
        self._database = database

    def enter(self, act: Act, uid: str = "") -> None:
        """For what is refused, or done in Temporal, and so in no transaction."""
        self._database.write(lambda db: act.enter(db, uid))

    def page(
        self, scope: Scope, who: str | None, since: float | None, limit: int | None, cursor: str | None
    ) -> list[AuditRecord]:
        """The newest first. A scope shows only the lines of the runs that it has."""
        others = audit.select().join(runs, runs.c.uid == audit.c.uid) if scope else audit.select()
        parts = []
        for query in (_STARTS, _COMMANDS, others):
            line = query.selected_columns
            query = query.where(*scope.conditions())
            query = query if who is None else query.where(line.who == who)
            query = query if since is None else query.where(line.at >= since)
            if cursor:
                at, key = _parse(cursor)
                query = query.where(line.at <= at, (line.at < at) | (line.key < key))
            parts.append(query.order_by(line.at.desc(), line.key.desc()).limit(limit).subquery().select())
        lines = sql.union_all(*parts).subquery()
        newest = lines.select().order_by(lines.c.at.desc(), lines.c.key.desc()).limit(limit)
        return list(map(_record, self._database.rows(newest)))


def leave_lines(db: sql.Connection, family: str, deletion: Act) -> None:
    """Before a family's rows are deleted."""
    is_member = runs.c.family == family
    for lines in (_STARTS, _COMMANDS):
        db.execute(audit.insert().from_select(audit.c.keys(), lines.where(is_member)))
    made = sql.select(*effects.c["uid", "tool", "outcome"]).join(runs, runs.c.uid == effects.c.uid).where(is_member)
    rows = db.execute(made.where(effects.c.outcome.in_(["happened", "unknown"])).order_by(effects.c.number)).all()
    for uid in db.scalars(sql.select(runs.c.uid).where(is_member).order_by(runs.c.created_at)).all():
        tools = Counter(row.tool + " (outcome unknown)" * (row.outcome == "unknown") for row in rows if row.uid == uid)
        told = ", ".join(f"{number} of {tool}" for tool, number in tools.items())
        Act(deletion.sender, deletion.what, f"effects: {told or 'none'}").enter(db, uid)
    members = sql.select(runs.c.uid).where(is_member)
    db.execute(audit.update().where(audit.c.uid.in_(members)).values(uid="", reason=""))


def _parse(cursor: str) -> tuple[float, str]:
    if not (found := re.fullmatch(r"([0-9]{1,12}\.[0-9]{1,20})-([^\0\ud800-\udfff]{1,200})", cursor)):
        raise PerdureError(f'"{preview(cursor, 40)}" is not the cursor of a line of the audit.')
    return float(found[1]), found[2]


def _record(row: sql.Row[Any]) -> AuditRecord:
    fields = {name: value or None for name, value in row._asdict().items()}
    place = {"at": moment(row.at), "cursor": f"{float(row.at)!r}-{row.key}"}
    return AuditRecord.model_validate(fields | place | {"verified": row.is_verified})
