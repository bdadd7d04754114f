"""Entering and settling the ledger's rows. Each function works in its caller's transaction, and may be repeated."""

import json
import time
from dataclasses import replace

import sqlalchemy as sql

from perdure.protocol.effects import HELD_BACK, Deed, EffectOutcome, deed_of, outcome_of_result
from perdure.protocol.people import Sender
from perdure.protocol.transcript import Entry, Happening, Result
from perdure.protocol.values import Json, Ref, digest

from ..database import Database
from ..objects import Transcripts
from ..reservations import give_back
from ..tables import effect_labels, effects, runs

_SETTLING = ("resolve", "event")
"""The happenings that give a call a result which its claim does not have."""

# The statements of each effect are built once.
_RUN = sql.select(*runs.c["agent", "mode", "labels", "submitter", "is_verified"]).where(
    runs.c.uid == sql.bindparam("u")
)
_OUTCOME = sql.bindparam("o", type_=sql.Text)
_IS_ON_A_COPY = (effects.c.mode == "rehearsal") & (_OUTCOME == "happened")
_UPDATE = effects.update().values(outcome=sql.case((_IS_ON_A_COPY, "rehearsed"), else_=_OUTCOME))
_SETTLE = _UPDATE.where(effects.c.key == sql.bindparam("k"))


def call_key(uid: str, call_id: str, tool: str, arguments: Json) -> str:
    return digest(uid, call_id, tool, arguments)


def enter(
    database: Database, db: sql.Connection, key: str, uid: str, deed: Deed, outcome: EffectOutcome, at: float
) -> bool:
    """Returns whether the row is new. One that is there is left as it is."""
    run = db.execute(_RUN, {"u": uid}).one()
    row = {"key": key, "uid": uid, "call": deed.call.id, "tool": deed.call.tool, "agent": run.agent, "mode": run.mode}
    row |= {"arguments": json.dumps(deed.call.arguments), "agent_version": deed.agent_version, "at": at}
    submitter = (deed.caller.who, deed.caller.is_verified) if deed.caller.who else (run.submitter, run.is_verified)
    row |= {"submitter": submitter[0], "submitter_verified": submitter[1], "reason": deed.words or deed.reason}
    row |= {"approver": deed.approver.who, "approver_verified": deed.approver.is_verified}
    row |= {"outcome": "rehearsed" if (run.mode, outcome) == ("rehearsal", "happened") else outcome}
    number = db.scalar(database.insert_new(effects).returning(effects.c.number), row)
    if number and (labels := json.loads(run.labels or "{}")):
        rows = [{"number": number, "name": name, "value": value, "at": at} for name, value in labels.items()]
        db.execute(effect_labels.insert(), rows)
    return bool(number)


def enter_anew(database: Database, db: sql.Connection, key: str, uid: str, deed: Deed, outcome: EffectOutcome) -> None:
    """As of now, in the place of any earlier try."""
    if not enter(database, db, key, uid, deed, outcome, now := time.time()):
        forget(db, effects.c.key == key)
        enter(database, db, key, uid, deed, outcome, now)


def settle(db: sql.Connection, key: str, outcome: EffectOutcome) -> None:
    if outcome != "unknown":  # It began as that, and a person may know better by now.
        db.execute(_SETTLE, {"k": key, "o": outcome})
    if outcome == "failed":
        give_back(db, key)


def follow(
    database: Database, db: sql.Connection, uid: str, transcripts: Transcripts, head: Ref, new: list[Entry]
) -> None:
    """Take in what only the transcript's new entries tell. Most tell nothing, and then this makes no query."""
    is_settling = any(isinstance(entry, Happening) and entry.what in _SETTLING for entry in new)
    for result in (entry for entry in new if isinstance(entry, Result) and not entry.repeat):
        if result.outcome in HELD_BACK and (deed := deed_of(result.call, transcripts.entries_back(head))):
            _hold_back(database, db, uid, deed, result)
        elif is_settling and result.ok:
            in_doubt = effects.c.uid == uid, effects.c.call == result.call, effects.c.outcome == "unknown"
            db.execute(_UPDATE.where(*in_doubt), {"o": "happened"})


def held_back(deed: Deed, result: Result) -> Deed | None:
    """The row of a call that never started. A read has one only in a rehearsal, since `apply` will make it."""
    if deed.call.effect not in ("once", "idempotent") and result.outcome != "rehearsed":
        return None
    is_expired = result.outcome == "denied" and not deed.is_denied
    return replace(deed, approver=Sender(), words="nobody answered in time") if is_expired else deed


def forget(db: sql.Connection, which: sql.ColumnElement[bool]) -> None:
    db.execute(effect_labels.delete().where(effect_labels.c.number.in_(sql.select(effects.c.number).where(which))))
    db.execute(effects.delete().where(which))


def _hold_back(database: Database, db: sql.Connection, uid: str, deed: Deed, result: Result) -> None:
    key, outcome = call_key(uid, deed.call.id, deed.call.tool, deed.call.arguments), outcome_of_result(result)
    at = min(result.at or time.time(), time.time())  # The workflow's clock may be ahead of the claims'.
    if held := held_back(deed, result):
        forget(db, (effects.c.key == key) & (effects.c.outcome == "failed"))  # An earlier try that did nothing.
        enter(database, db, key, uid, held, outcome, at)
