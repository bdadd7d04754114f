"""Each command that people send to a run, under its id, with its verdict."""

import time
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import sqlalchemy as sql

from perdure.errors import PerdureError
from perdure.masking import mask
from perdure.protocol.activities import Cursor
from perdure.protocol.commands import (
    COMMANDS,
    ENDINGS,
    Answer,
    Apply,
    Approve,
    Deny,
    Resume,
    Send,
    Signal,
    Stop,
    TakeOver,
)
from perdure.protocol.signals import Verdict

from .database import Database
from .tables import commands, heads, runs

_SENDING_SECONDS = 15
_LOST = "the run's workflow was ended before it heard this. Send it again"


@dataclass
class Command:
    """A command to a run, and what became of it."""

    id: str
    kind: str
    who: str
    call: str = ""
    """The call that it answers."""
    verdict: Literal["queued", "applied", "refused"] = "queued"
    """`queued` until a worker has given it to the run."""
    reason: str = ""
    """Why it was refused."""
    step: int = 0
    at: float = 0
    text: str = ""
    """What it says, for as long as it is queued. After that the run's record has it."""
    is_verified: bool = False
    """Whether `who` came with a token."""

    @property
    def deed(self) -> str:
        """What its sender did, such as `approved`."""
        return "answered" if self.kind == Resume.kind and self.call else COMMANDS[self.kind].did


class Earlier(NamedTuple):
    command: Command
    uid: str
    """The run that it went to."""
    is_sent: bool


def _command(row: sql.Row[Any]) -> Command:
    return Command(**{name: getattr(row, name) for name in Command.__annotations__})


def _values(uid: str, command: Command) -> dict[str, Any]:
    return vars(command) | {"uid": uid, "order": 0}


def _facts(signal: Signal) -> dict[str, Any]:
    """For the audit. Only a sender who writes the store can say that a name is verified."""
    why = mask(signal.words) if isinstance(signal, Approve | Apply | Deny | Stop | TakeOver) else ""
    return {"is_verified": signal.sender.is_verified, "gist": signal.gist, "why": why}


def _decided(verdict: str, reason: str) -> dict[str, Any]:
    return {"verdict": verdict, "reason": reason, "text": "", "wait_id": None, "is_lost": False}


def _is_rival(other: sql.Row[Any], signal: Signal, wait_id: str | None) -> bool:
    """Whether a command that the sender of this answer or message has not seen stands in its way."""
    if other.kind in ((Stop.kind,) if isinstance(signal, Send) else ENDINGS):
        return not (isinstance(signal, Resume) and other.id == signal.after)
    if isinstance(signal, Deny) and other.always:  # An approval of all such calls would release this one first.
        return True
    if signal.call_id:
        return bool(other.call == signal.call_id)
    return other.kind == Resume.kind and wait_id is not None and other.wait_id in (None, wait_id)


class Commands:
    def __init__(self, database: Database) -> None:
        self._database = database

    def enter(self, uid: str, signal: Signal, seen_order: int, wait_id: str | None = None) -> Command | None:
        """Queue the command, unless another got in first that its sender has not seen. Gives that other one.

        For an answer, that is another answer to the same wait, or an ending. `wait_id` names the wait, if it has one.
        """
        # One that is still not sent after so long has lost its sender.
        is_live = commands.c.sent_at.is_not(None) | (commands.c.at > time.time() - _SENDING_SECONDS)
        unseen = (commands.c.verdict == "queued") & is_live
        unseen |= (commands.c.verdict == "applied") & (commands.c.order > seen_order)
        others = commands.select().where(commands.c.uid == uid, commands.c.id != signal.id, unseen)
        others = others.order_by(commands.c.at)
        facts = {"text": mask(signal.words), "wait_id": wait_id or "", **_facts(signal)}
        always = isinstance(signal, Approve) and signal.always

        def write(db: sql.Connection) -> Command | None:
            # This locks the run, and keeps `delete_family` off.
            touch = heads.update().where(heads.c.uid == uid).values(updated_at=time.time())
            if (step := db.scalar(touch.returning(heads.c.step))) is None:
                raise PerdureError("The run has just been deleted.")
            for other in db.execute(others).all() if isinstance(signal, Answer | Send) else ():
                if _is_rival(other, signal, wait_id):
                    return _command(other)
            db.execute(commands.delete().filter_by(uid=uid, id=signal.id, is_lost=True))
            queued = Command(signal.id, signal.kind, signal.who, signal.call_id, step=step, at=time.time())
            db.execute(self._database.insert_new(commands), _values(uid, queued) | facts | {"always": always})
            return None

        return self._database.write(write)

    def refuse(self, uid: str, signal: Signal, step: int, reason: str, *, is_entered: bool) -> Command:
        """Gives the verdict that stands, which may be that of an earlier sending with the same id."""
        command = Command(signal.id, signal.kind, signal.who, signal.call_id, "refused", reason, step, time.time())
        if is_entered:
            self._database.write(lambda db: self._decide(db, uid, command, 0))
        else:
            self._database.change(self._database.insert_new(commands), _values(uid, command) | _facts(signal))
        return self.get(uid, signal.id) or command

    def refuse_lost(self, uid: str, before: float) -> None:
        """For a run whose workflow has ended."""
        self._database.write(lambda db: self._refuse_lost(db, uid, before))

    def refuse_all(self, uid: str, reason: str) -> None:
        self._database.write(lambda db: self.refuse_queued(db, uid, reason))

    def refuse_queued(self, db: sql.Connection, uid: str, reason: str) -> None:
        """For a run that cannot be opened."""
        db.execute(commands.update().filter_by(uid=uid, verdict="queued").values(_decided("refused", reason)))
        db.execute(heads.update().where(heads.c.uid == uid).values(sent=None))

    def keep_verdicts(
        self, db: sql.Connection, at: Cursor, verdicts: list[Verdict], lost_before: float, halt: Signal | None
    ) -> None:
        """`halt` is the run's mark. That of a batch's stop is all that the store has of who sent it."""
        for number, each in enumerate(verdicts):
            command = Command(each.id or f"{at.order}-{number}", each.kind, each.who, each.call, "applied")
            command.step, command.at = at.step, time.time()
            command.is_verified = isinstance(halt, Stop) and halt.id == each.id and halt.sender.is_verified
            if each.refusal:
                command.verdict, command.reason = "refused", each.refusal
            self._decide(db, at.uid, command, at.order, each.gist)
        if lost_before:
            self._refuse_lost(db, at.uid, lost_before)

    def get(self, uid: str, command_id: str) -> Command | None:
        return next(iter(self._select(commands.c.uid == uid, commands.c.id == command_id)), None)

    def find(self, uid: str, command_id: str) -> Earlier | None:
        """Also one that went to a child which was waiting. One that was lost does not count."""
        tree = sql.select(runs.c.uid).where(runs.c.uid == uid).cte(recursive=True)
        tree = tree.union_all(sql.select(runs.c.uid).where(runs.c.parent == tree.c.uid))
        query = commands.select().order_by(commands.c.at)
        query = query.where(commands.c.uid.in_(sql.select(tree)), commands.c.id == command_id, ~commands.c.is_lost)
        row = self._database.read(lambda db: db.execute(query).first())
        return Earlier(_command(row), row.uid, row.sent_at is not None) if row else None

    def of_run(self, uid: str) -> list[Command]:
        return self._select(commands.c.uid == uid)

    def last_answer(self, uid: str, kinds: tuple[str, ...], call: str) -> Command | None:
        """To this call or, if none is named, to any wait."""
        to_call = commands.c.call == call if call else sql.true()
        found = self._select(
            commands.c.uid == uid, commands.c.kind.in_(kinds), commands.c.verdict != "refused", to_call
        )
        return found[-1] if found else None

    def note_sent(self, uid: str, command_id: str, *, moves_run: bool) -> None:
        """Temporal has it. If it `moves_run`, the run's status says that a command is on its way."""

        def write(db: sql.Connection) -> None:
            db.execute(
                commands.update().where(commands.c.uid == uid, commands.c.id == command_id).values(sent_at=time.time())
            )
            if moves_run:
                db.execute(heads.update().where(heads.c.uid == uid).values(sent=command_id))

        self._database.write(write)

    def withdraw(self, uid: str, command_id: str) -> None:
        """Forget a command that Temporal did not take, so that it can be sent again."""
        same = commands.delete().where(commands.c.uid == uid, commands.c.id == command_id)
        self._database.change(same.where(commands.c.verdict == "queued", commands.c.sent_at.is_(None)))

    def _refuse_lost(self, db: sql.Connection, uid: str, before: float) -> None:
        lost = commands.update().where(
            commands.c.uid == uid, commands.c.verdict == "queued", commands.c.sent_at < before
        )
        lost = lost.values(_decided("refused", _LOST) | {"is_lost": True})
        if ids := db.scalars(lost.returning(commands.c.id)).all():
            db.execute(heads.update().where(heads.c.uid == uid, heads.c.sent.in_(ids)).values(sent=None))

    def _decide(self, db: sql.Connection, uid: str, command: Command, order: int, gist: str = "") -> None:
        """Once applied, a command stays so."""
        verdict = _decided(command.verdict, command.reason) | {"order": order}
        db.execute(self._database.insert_new(commands), _values(uid, command) | verdict | {"gist": gist})
        same = commands.update().where(commands.c.uid == uid, commands.c.id == command.id)
        db.execute(same.where(commands.c.verdict != "applied").values(verdict))

    def _select(self, *where: sql.ColumnElement[bool]) -> list[Command]:
        query = commands.select().where(*where).order_by(commands.c.at)
        return [_command(row) for row in self._database.rows(query)]
