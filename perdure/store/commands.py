"""Each command that people send to a run, under its id, with its verdict."""

import time
from dataclasses import dataclass
from typing import Literal

import sqlalchemy as sql

from perdure.protocol.activities import Cursor
from perdure.protocol.signals import Signal, Verdict

from .database import Database
from .tables import commands, places

ANSWERS = ("approve", "deny", "resolve", "resume")
ENDINGS = ("stop", "finish")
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


_FIELDS = sql.select(*commands.c[tuple(Command.__annotations__)])


class Commands:
    def __init__(self, database: Database) -> None:
        self._database = database

    def enter(self, uid: str, signal: Signal, seen_position: int) -> Command | None:
        """Queue the command, unless another got in first that its sender has not seen. Gives that other one.

        For an answer, that is another answer to the same call, or an ending.
        """
        # One that is still not sent after so long has lost its sender.
        is_live = commands.c.sent | (commands.c.at > time.time() - _SENDING_SECONDS)
        unseen = (commands.c.verdict == "queued") & is_live
        unseen |= (commands.c.verdict == "applied") & (commands.c.position > seen_position)
        crosses = commands.c.kind.in_(ENDINGS) & (commands.c.id != signal.after)
        if signal.call:
            crosses |= commands.c.call == signal.call
        rivals = _FIELDS.where(commands.c.uid == uid, commands.c.id != signal.id, unseen, crosses)

        def write(db: sql.Connection) -> Command | None:
            step = db.scalar(sql.select(places.c.step).where(places.c.uid == uid).with_for_update())
            if signal.kind in ANSWERS and (rival := db.execute(rivals.order_by(commands.c.at)).first()):
                return Command(*rival)
            queued = Command(signal.id, signal.kind, signal.who, signal.call, step=step or 0, at=time.time())
            db.execute(self._database.insert_new(commands), vars(queued) | {"uid": uid, "position": 0, "sent": False})
            return None

        return self._database.write(write)

    def refuse(self, uid: str, signal: Signal, step: int, reason: str) -> None:
        command = Command(signal.id, signal.kind, signal.who, signal.call, "refused", reason, step, time.time())
        self._database.write(lambda db: self._decide(db, uid, command, 0))

    def refuse_lost(self, uid: str, before: float) -> None:
        """For a run whose workflow has ended."""
        self._database.write(lambda db: self._refuse_lost(db, uid, before))

    def keep_verdicts(self, db: sql.Connection, at: Cursor, verdicts: list[Verdict], lost_before: float) -> None:
        if lost_before:
            self._refuse_lost(db, at.uid, lost_before)
        for number, each in enumerate(verdicts):
            command = Command(each.id or f"{at.order}-{number}", each.kind, each.who, each.call, "applied")
            command.step, command.at = at.step, time.time()
            if each.refusal:
                command.verdict, command.reason = "refused", each.refusal
            self._decide(db, at.uid, command, at.order)

    def get(self, uid: str, command_id: str) -> Command | None:
        return next(iter(self._select(commands.c.uid == uid, commands.c.id == command_id)), None)

    def of_run(self, uid: str) -> list[Command]:
        return self._select(commands.c.uid == uid)

    def last_answer(self, uid: str, kinds: tuple[str, ...], call: str) -> Command | None:
        """To this call or, if none is named, to any."""
        to_call = commands.c.call == call if call else commands.c.call != ""
        found = self._select(
            commands.c.uid == uid, commands.c.kind.in_(kinds), commands.c.verdict != "refused", to_call
        )
        return found[-1] if found else None

    def note_sent(self, uid: str, command_id: str, *, moves_run: bool) -> None:
        """Temporal has it. If it `moves_run`, the run's status says that a command is on its way."""

        def write(db: sql.Connection) -> None:
            db.execute(commands.update().where(commands.c.uid == uid, commands.c.id == command_id).values(sent=True))
            if moves_run:
                db.execute(places.update().where(places.c.uid == uid).values(sent=command_id))

        self._database.write(write)

    def withdraw(self, uid: str, command_id: str) -> None:
        """Forget a command that Temporal did not take, so that it can be sent again."""
        same = commands.delete().where(commands.c.uid == uid, commands.c.id == command_id)
        self._database.write(lambda db: db.execute(same.where(commands.c.verdict == "queued", ~commands.c.sent)))

    def _refuse_lost(self, db: sql.Connection, uid: str, before: float) -> None:
        queued = commands.update().where(commands.c.uid == uid, commands.c.verdict == "queued", commands.c.sent)
        db.execute(queued.where(commands.c.at < before).values(verdict="refused", reason=_LOST))

    def _decide(self, db: sql.Connection, uid: str, command: Command, position: int) -> None:
        """Once applied, a command stays so."""
        verdict = {"verdict": command.verdict, "reason": command.reason, "position": position, "sent": True}
        db.execute(self._database.insert_new(commands), vars(command) | verdict | {"uid": uid})
        same = commands.update().where(commands.c.uid == uid, commands.c.id == command.id)
        db.execute(same.where(commands.c.verdict != "applied").values(verdict))

    def _select(self, *where: sql.ColumnElement[bool]) -> list[Command]:
        query = _FIELDS.where(*where).order_by(commands.c.at)
        return [Command(*row) for row in self._database.read(lambda db: db.execute(query).all())]
