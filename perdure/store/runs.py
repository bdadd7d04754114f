"""Runs: who they are, where they stand, and the halt marks that people set on them."""

import json
import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cache
from urllib.parse import quote, unquote

import sqlalchemy as sql

from perdure.errors import PerdureError
from perdure.protocol.activities import Cursor, top_queue
from perdure.protocol.budget import Usage
from perdure.protocol.commands import Halt, TakeOver
from perdure.protocol.people import Sender
from perdure.protocol.signals import read_halt
from perdure.protocol.state import RunInput, RunState
from perdure.protocol.status import Mode, RunStatus, moment
from perdure.protocol.transcript import Happening
from perdure.protocol.values import Ref, digest
from perdure.protocol.waits import Reason

from .commands import Commands
from .database import Database
from .filters import RunFilter, is_open_child, json_field
from .ledger import writing as ledger
from .milestones import add_milestone
from .objects import Objects, Transcripts
from .tables import heads, labels, objects, runs, side_notes

# The statements of each step and each poll are built once, since building one costs more than running it.
_UID = sql.bindparam("u", type_=sql.Text)
_JOINED = sql.select().select_from(runs.join(heads, runs.c.uid == heads.c.uid))
_HAS_HEAD = sql.exists().where(objects.c.family == runs.c.family, objects.c.ref == sql.bindparam("h")).label("has_head")
_WHO = _JOINED.add_columns(
    *runs.c["id", "family", "origin", "depth", "labels", "scopes", "mode", "submitter", "is_verified"],
    *heads.c["halt", "head"],
    _HAS_HEAD,
).where(runs.c.uid == _UID)
_ADVANCE = heads.update().where(heads.c.uid == _UID, heads.c.order <= sql.bindparam("p"))
_UNLOCKED = heads.alias()
# It passes over a row that is being written, since a wait with other rows locked could be a deadlock.
_SHOW = heads.update().where(
    heads.c.uid.in_(sql.select(_UNLOCKED.c.uid).where(_UNLOCKED.c.uid == _UID).with_for_update(skip_locked=True)),
    heads.c.order <= sql.bindparam("p"),
)
_UPDATE = runs.update().where(runs.c.uid == _UID)
_SAVE = _UPDATE.values(execution=sql.func.coalesce(runs.c.execution, sql.bindparam("e")))
_PARENTS = runs.alias()
_PARENT_ID = sql.select(_PARENTS.c.id).where(_PARENTS.c.uid == runs.c.parent).scalar_subquery().label("parent_id")
_ROWS = _JOINED.add_columns(*(c for c in runs.c if c.name not in ("input", "state")), *heads.c[1:], _PARENT_ID)
_IDS = sql.select(runs.c.id).join(heads, runs.c.uid == heads.c.uid)
_PERSONS_CALL_SECONDS = 600
_BY_ID, _BY_UID = _ROWS.where(runs.c.id == sql.bindparam("i")), _ROWS.where(runs.c.uid == _UID)


def family_of(first_uid: str) -> str:
    return digest(first_uid, chars=12)


class UnknownRun(LookupError):
    pass


class StoreBehind(Exception):
    """The run has got further than the store knows, as after a restore from a backup."""


@dataclass
class RunContext:
    """The run that an activity works for, as the store has it at the activity's start."""

    uid: str
    id: str
    origin: str
    """The id of the family's first run, which names the workspace."""
    depth: int
    transcripts: Transcripts
    head: Ref
    step: int
    halt: Halt | None
    order: int = 0
    """The fencing token of the activity's job."""
    labels: dict[str, str] = field(default_factory=dict)
    scopes: list[str] = field(default_factory=list)
    """The labels that its memories are scoped by, as its ancestors' agents demand."""
    mode: Mode = "real"
    submitter: Sender = field(default_factory=Sender)
    is_late: bool = False
    """Whether the run has moved on. A worker that thaws may find such an attempt waiting, and must start nothing."""

    @property
    def may_ask(self) -> bool:
        """Whether a request may be sent to a model from here."""
        return not self.halt and not self.is_late


@dataclass
class RunRow:
    uid: str
    id: str
    queue: str
    family: str
    origin: str
    parent: str
    depth: int
    created_at: float
    updated_at: float
    execution: str | None
    """The Temporal execution that opened it. `None` until a worker has."""
    cluster: str | None
    """Which Temporal cluster and namespace that was in, if it is known."""
    scopes: str
    lead: str
    """The agent of its family's first run."""
    mode: Mode
    status: RunStatus
    order: int
    head: Ref
    step: int
    live: str
    halt: Halt | None
    unheard: bool
    """Whether the last signal from a client has yet to reach the loop."""
    heard: list[str]

    @property
    def submitter(self) -> Sender:
        return _sender(self.status.submitter or "", self.status.submitter_verified)


class Runs:
    def __init__(self, database: Database, objects: Objects, commands: Commands) -> None:
        self._database, self._objects, self._commands = database, objects, commands

    def create(
        self, status: RunStatus, queue: str, given: RunInput, relative: RunRow | None = None, *, replace: bool = False
    ) -> RunRow:
        """Add a run, or return the one that has its id. With `replace`, that one is renamed and kept."""
        now, uid = time.time(), given.uid
        row = {"uid": uid, "id": status.id, "agent": status.agent, "queue": queue, "parent": given.parent}
        row |= {
            "family": relative.family if relative else family_of(uid),
            "origin": relative.origin if relative else status.id,
        }
        own_labels = relative.status.labels if relative else given.labels
        row |= {"input": given.to_json().decode(), "status": status.model_dump_json(), "standing": status.status}
        row |= {"labels": json.dumps(own_labels), "scopes": relative.scopes if relative else ""}
        row |= {"mode": _mode_of(given, relative), "lead": relative.lead if relative else status.agent}
        is_a_part = relative and (given.parent or given.applies)
        submitter = relative.submitter if relative and is_a_part else _sender(given.who, given.is_verified)
        depth = relative.depth + bool(given.parent) if relative else 0
        halt = relative.halt.to_json().decode() if relative and given.parent and relative.halt else None

        def insert(db: sql.Connection) -> None:
            # This also keeps `delete_family` off.
            touch = heads.update().where(heads.c.uid == (relative.uid if relative else "")).values(updated_at=now)
            if relative and not db.execute(touch).rowcount:
                raise PerdureError(f"Run {relative.id} has just been deleted.")
            if replace:
                renamed = runs.c.id + "~" + sql.func.substr(runs.c.uid, sql.func.length(runs.c.uid) - 7)
                db.execute(runs.update().where(runs.c.id == status.id, runs.c.uid != uid).values(id=renamed))
            added = self._database.insert_new(runs).returning(runs.c.uid)
            by = {"submitter": submitter.who, "is_verified": submitter.is_verified}
            if db.execute(added, {"depth": depth, "created_at": now, "finished": False, **by, **row}).first():
                place = {"order": 0, "head": "", "step": 0, "spent": "{}", "live": "", "halt": halt}
                db.execute(heads.insert(), {"uid": uid, "updated_at": now, **place})
                for name, value in own_labels.items():
                    db.execute(labels.insert(), {"uid": uid, "name": name, "value": value, "created_at": now})

        self._database.write(insert)
        return self._fetch(_BY_ID, i=status.id)[0]

    def find(self, run_id: str) -> RunRow | None:
        return next(iter(self._fetch(_BY_ID, i=run_id)), None)

    def get(self, uid: str) -> RunRow:
        if not (rows := self._fetch(_BY_UID, u=uid)):
            raise UnknownRun(uid)
        return rows[0]

    def latest(self) -> list[RunRow]:
        return self._select(sql.true())

    def page(self, wanted: RunFilter, limit: int | None, before: RunRow | None = None) -> list[RunRow]:
        """The newest first. Where the store cannot know a run's state for sure, it is included."""
        found = {row.uid: row for query in wanted.queries(_ROWS, before) for row in self._fetch(query.limit(limit))}
        return sorted(found.values(), key=lambda row: (row.created_at, row.uid), reverse=True)[:limit]

    def open_on(self, queue: str) -> list[RunRow]:
        return self._select((runs.c.finished == sql.false()) & (runs.c.queue == queue))

    def maybe_at_work(self, queue: str) -> list[str]:
        """The ids of the runs that may have a request or a call under way there, the last to move first."""
        # A person's call is made while its run waits, and an application makes calls on its specialists' queues.
        is_awake = (runs.c.standing == "running") | (heads.c.updated_at > time.time() - _PERSONS_CALL_SECONDS)
        is_there = runs.c.queue.in_([queue, top_queue(queue)]) & (runs.c.finished == sql.false())
        return self._database.values(_IDS.where(is_there, is_awake).order_by(heads.c.updated_at.desc()))

    def waiting_on(self, queue: str, reason: Reason, limit: int) -> list[RunRow]:
        """The oldest first."""
        waiting = _ROWS.where(runs.c.standing == "waiting", runs.c.waiting_for == reason, runs.c.queue == queue)
        return self._fetch(waiting.order_by(runs.c.created_at).limit(limit))

    def open_among(self, ids: Collection[str]) -> list[RunRow]:
        """There may be more ids than a statement can hold."""
        open_ids = self._database.values(sql.select(runs.c.id).where(runs.c.finished == sql.false()))
        return self._select(runs.c.id.in_([each for each in open_ids if each in ids]))

    def family(self, family: str) -> list[RunRow]:
        return self._select(runs.c.family == family)[::-1]

    def children(self, uid: str) -> list[RunRow]:
        return self._select(runs.c.parent == uid)[::-1]

    def open_descendants(self, uid: str) -> list[RunRow]:
        children = self._select(is_open_child(runs, uid))
        return [row for child in children for row in (child, *self.open_descendants(child.uid))]

    def input_of(self, uid: str) -> RunInput:
        return RunInput.model_validate_json(self._field(runs.c.input, uid))

    def state_of(self, uid: str) -> RunState:
        return RunState.model_validate_json(self._field(runs.c.state, uid))

    def advance(self, at: Cursor) -> RunContext:
        """Append the cursor's entries, and publish its head unless a later one is published."""
        return self._database.write(lambda db: self._advance(db, at))

    def save(
        self, at: Cursor, state: RunState, status: RunStatus, execution: str | None = None, is_news: bool = False
    ) -> RunContext:
        """Advance, and keep the state from which the run can be resumed."""

        def write(db: sql.Connection) -> RunContext:
            run = self._advance(db, at)
            if not run.is_late:
                saved = state.model_copy(update={"head": run.head, "unsaved": [], "verdicts": []}).to_json().decode()
                values = {"state": saved, **_columns_of(status), "heard": " ".join(map(quote, state.heard))}
                self._commands.keep_verdicts(db, at, state.verdicts, state.lost_before, run.halt)
                db.execute(_SAVE, {"u": at.uid, "e": execution, **values})
                if is_news and status.status != "running":
                    add_milestone(db, run.transcripts, f"{at.uid} {at.order}", at.uid, status)
                if run.halt and (run.halt.id in state.heard or status.finished):
                    self._lift(db, at.uid, run.halt.id)
            return run

        return self._database.write(write)

    def fence(self, uid: str, order: int) -> RunRow:
        """Make each job before `order` late. A saved state that was up to date stays so."""

        def write(db: sql.Connection) -> None:
            was = db.execute(sql.select(heads.c.order).where(heads.c.uid == uid).with_for_update()).scalar_one()
            state = RunState.model_validate_json(db.scalar(sql.select(runs.c.state).where(runs.c.uid == uid)) or "")
            if db.execute(_ADVANCE, {"u": uid, "p": order, "order": order}).rowcount and state.order == was:
                state.order = order
                db.execute(runs.update().where(runs.c.uid == uid).values(state=state.to_json().decode()))

        self._database.write(write)
        return self.get(uid)

    def note_opened(self, uid: str, given: RunInput | None, cluster: str | None, scopes: list[str]) -> None:
        """`given` replaces the input, since only a worker knows which secrets to mask in it."""
        values = {"u": uid, "cluster": cluster, "scopes": " ".join(scopes)}
        self._database.change(_UPDATE, values | ({"input": given.to_json().decode()} if given else {}))

    def refuse(self, uid: str, status: RunStatus) -> None:
        """Keep why a run could not be opened, since Temporal will forget. No command will reach it either."""
        update = runs.update().where(runs.c.uid == uid, runs.c.execution.is_(None))
        update = update.values(_columns_of(status))

        def write(db: sql.Connection) -> None:
            if db.execute(update).rowcount:
                self._commands.refuse_queued(db, uid, f"the run cannot start. {status.detail}")

        self._database.write(write)

    def halt(self, uids: list[str], signal: Halt) -> None:
        """Set the mark that keeps activities from starting. A takeover does not replace a stop."""
        update = heads.update().where(heads.c.uid.in_(uids)).values(halt=signal.to_json().decode())
        if isinstance(signal, TakeOver):
            is_takeover = json_field(heads.c.halt, "kind").as_string() == TakeOver.kind
            update = update.where(heads.c.halt.is_(None) | is_takeover)
        self._database.change(update)

    def lift(self, uid: str, signal_id: str) -> None:
        self._database.write(lambda db: self._lift(db, uid, signal_id))

    def halt_of(self, uid: str) -> Halt | None:
        return read_halt(self._field(heads.c.halt, uid))

    def show_live(self, at: Cursor | RunContext, text: str) -> None:
        """Publish text that is still arriving: a reply, or the output of a command."""
        self.show_all_live([(at, text)])

    def show_all_live(self, texts: Sequence[tuple[Cursor | RunContext, str]]) -> None:
        rows = [{"u": at.uid, "p": at.order, "live": text} for at, text in texts]
        self._database.change(_SHOW, rows)

    def add_side_note(self, uid: str, event: Happening) -> None:
        """Keep what a failed attempt has to tell, since it adds nothing to the chain."""

        def write(db: sql.Connection) -> None:
            # With the lock, a run's side notes appear in the order of their ids, which a reader by cursor relies on.
            db.execute(sql.select(heads.c.uid).where(heads.c.uid == uid).with_for_update())
            db.execute(side_notes.insert().values(uid=uid, event=event.to_json().decode()))

        self._database.write(write)

    def side_notes(self, uid: str, skip: int = 0) -> list[Happening]:
        query = sql.select(side_notes.c.event).where(side_notes.c.uid == uid).order_by(side_notes.c.id).offset(skip)
        return [Happening.model_validate_json(text) for text in self._database.values(query)]

    def _advance(self, db: sql.Connection, at: Cursor) -> RunContext:
        if not (who := db.execute(_WHO, {"u": at.uid, "h": at.head}).first()):
            raise UnknownRun(at.uid)
        if at.head and not who.has_head:
            raise StoreBehind(at.uid)
        transcripts = self._objects.transcripts(who.family)
        head = transcripts.append(at.head, at.new, db)
        values = {"order": at.order, "head": head, "step": at.step, "spent": at.spent.to_json().decode()}
        moved = db.execute(_ADVANCE, {"u": at.uid, "p": at.order, "live": "", "updated_at": time.time(), **values})
        run = RunContext(at.uid, who.id, who.origin, who.depth, transcripts, head, at.step, read_halt(who.halt))
        run.labels, run.scopes = json.loads(who.labels or "{}"), who.scopes.split()
        run.submitter = _sender(who.submitter, who.is_verified)
        run.order, run.mode, run.is_late = at.order, who.mode, not moved.rowcount
        if not run.is_late:
            ledger.follow(self._database, db, at.uid, transcripts, head, at.new)
        return run

    def _lift(self, db: sql.Connection, uid: str, signal_id: str) -> None:
        mark = db.scalar(sql.select(heads.c.halt).where(heads.c.uid == uid))
        if (halt := read_halt(mark)) and halt.id == signal_id:
            db.execute(heads.update().where(heads.c.uid == uid, heads.c.halt == mark).values(halt=None))

    def _field(self, column: sql.ColumnElement[str], uid: str) -> str:
        return self._database.value(_field_of(column), {"u": uid}) or ""

    def _select(self, where: sql.ColumnElement[bool]) -> list[RunRow]:
        return self._fetch(_ROWS.where(where).order_by(runs.c.created_at.desc()))

    def _fetch(self, query: sql.Executable, **given: str) -> list[RunRow]:
        return [_row(found) for found in self._database.read(lambda db: db.execute(query, given).mappings().all())]


@cache
def _field_of(column: sql.ColumnElement[str]) -> sql.Select[str]:
    return sql.select(column).where(column.table.c.uid == _UID)


def _sender(who: str, is_verified: bool) -> Sender:
    return Sender(who=who, roles=[] if is_verified else None)


def _mode_of(given: RunInput, relative: RunRow | None) -> Mode:
    """A rehearsal's children and forks rehearse too."""
    if relative:
        return "application" if given.applies and not given.parent else relative.mode
    return "rehearsal" if given.rehearse else "real"


def _columns_of(status: RunStatus) -> dict[str, object]:
    """The status, and those of its facts that queries ask about."""
    return {
        "status": status.model_dump_json(),
        "finished": status.finished,
        "standing": status.status,
        "waiting_for": status.waiting_for or "",
        "cap": status.cap or "",
        "needs_person": status.needs_person,
        "is_unverified": status.verified is False,
        "falls_short": bool(status.not_done),
    }


def _row(found: sql.RowMapping) -> RunRow:
    status = RunStatus.model_validate_json(found["status"])
    status.id, status.usage = found["id"], Usage.model_validate_json(found["spent"])
    status.parent, status.rehearsal = found["parent_id"], found["mode"] == "rehearsal"
    status.applies = found["origin"] if found["mode"] == "application" else None
    status.submitter, status.submitter_verified = found["submitter"] or None, found["is_verified"]
    status.labels, status.started_at = json.loads(found["labels"] or "{}"), moment(found["created_at"])
    if status.status != "running" and not (status.ended_at or status.waiting_since):  # Saved by an earlier release.
        setattr(status, "ended_at" if status.finished else "waiting_since", moment(found["updated_at"]))
    heard = list(map(unquote, (found["heard"] or "").split()))
    plain = {name: found[name] for name in RunRow.__annotations__.keys() - {"status", "halt", "unheard", "heard"}}
    unheard = bool(found["sent"]) and found["sent"] not in heard
    return RunRow(**plain, status=status, halt=read_halt(found["halt"]), unheard=unheard, heard=heard)
