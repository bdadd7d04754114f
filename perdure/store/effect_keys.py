"""Keys that let an effect happen once across all runs.

A key points to the claim of the call that holds it. Whether that call happened is the claim's to say, so a key needs
no upkeep: it is free exactly when its claim certainly had no effect.
"""

import time
from dataclasses import dataclass, field
from typing import Any, Literal

import sqlalchemy as sql

from perdure.protocol.activities import CallOutcome
from perdure.protocol.transcript import Result
from perdure.protocol.values import digest

from .audit import Act
from .database import Database
from .tables import claims, effect_keys

_ABANDONED_SECONDS = 60
"""How long a call that lost its worker still counts as under way, since the next worker may find out its outcome."""
_OF_CLAIM = claims.c["process", "outcome", "doubted", "watched_at", "lease_until"]
_WITH_CLAIM = sql.select(effect_keys, *_OF_CLAIM).outerjoin(claims, claims.c.key == effect_keys.c.claim)
_FORGOTTEN = dict.fromkeys(("claim", "uid", "call", "audience", "at"))


def key_hash(tool: str, key: str) -> str:
    return digest(tool, key)


@dataclass(frozen=True)
class EffectKey:
    """What a call asks for beside its claim."""

    hash: str
    call: str
    audience: str
    """Names the agent and the memory scope. Only a call with the same one is shown this one's result."""
    approvers: tuple[str, ...] = ()


@dataclass
class Holder:
    """The call that has a key. Once its run is deleted, nothing but its state is known."""

    state: Literal["under_way", "done", "unknown"]
    uid: str | None = None
    call: str | None = None
    audience: str | None = None
    at: float | None = None
    result: Result | None = None
    approvers: list[str] = field(default_factory=list)
    """The roles that may free the key. With none, anyone may."""


class EffectKeys:
    def __init__(self, database: Database) -> None:
        self._database = database

    def take(self, db: sql.Connection, key: EffectKey, claim: str, uid: str) -> Holder | None:
        """In the transaction that grants the claim. Gives the other call that has the key, if there is one."""
        self._database.lock(db, f"key {key.hash}")
        row = db.execute(_WITH_CLAIM.where(effect_keys.c.hash == key.hash)).first()
        if row and row.claim != claim and (holder := _holder(row)):
            return holder
        db.execute(self._database.insert_new(effect_keys), {"hash": key.hash})
        own = {"claim": claim, "uid": uid, "call": key.call, "audience": key.audience, "at": time.time()}
        own["approvers"] = " ".join(key.approvers)
        db.execute(effect_keys.update().where(effect_keys.c.hash == key.hash).values(**own))
        return None

    def holder(self, hash: str) -> Holder | None:
        return next(map(_holder, self._database.rows(_WITH_CLAIM.where(effect_keys.c.hash == hash))), None)

    def free(self, hash: str, note: str, act: Act) -> Holder | None:
        """Gives the call that had the key. One that is under way keeps it."""

        def write(db: sql.Connection) -> Holder | None:
            self._database.lock(db, f"key {hash}")
            row = db.execute(_WITH_CLAIM.where(effect_keys.c.hash == hash)).first()
            if not (row and (holder := _holder(row))):
                return None
            if not row.outcome and (row.lease_until or 0) > time.time():  # It may be past its timeout.
                holder.state = "under_way"
            if holder.state != "under_way":
                # The reason goes when that run is deleted, so it is not kept without one.
                why = f": {act.reason}" if holder.uid and act.reason else ""
                freed = _FORGOTTEN | {"uid": holder.uid, "freed": note + why}
                act.enter(db, holder.uid or "")
                db.execute(effect_keys.update().where(effect_keys.c.hash == hash).values(freed))
            return holder

        return self._database.write(write)

    def freed(self, hash: str) -> str | None:
        """Who last freed the key, and why."""
        query = sql.select(effect_keys.c.freed).where(effect_keys.c.hash == hash)
        return self._database.value(query)


def leave_hashes(db: sql.Connection, uids: sql.Select[Any]) -> None:
    """Before these runs' claims are deleted. A key that may have had its effect goes on blocking."""
    for row in db.execute(_WITH_CLAIM.where(effect_keys.c.uid.in_(uids))).all():
        same = (effect_keys.c.hash == row.hash) & (effect_keys.c.uid == row.uid)
        if holder := _holder(row):
            left = _FORGOTTEN | {"freed": None, "at": None if holder.state == "done" else row.at}
            db.execute(effect_keys.update().where(same).values(left))
        else:
            db.execute(effect_keys.delete().where(same))


def _holder(row: sql.Row[Any]) -> Holder | None:
    approvers = row.approvers.split()
    if not row.claim:
        return None if row.freed else Holder("unknown" if row.at else "done", at=row.at, approvers=approvers)
    holder = Holder("unknown", row.uid, row.call, row.audience, row.at, approvers=approvers)
    if row.outcome:
        outcome = CallOutcome.model_validate_json(row.outcome)
        holder.state = "done" if outcome.result and outcome.result.ok else "unknown"
        holder.result = outcome.result
        return None if outcome.had_no_effect else holder
    if not row.doubted and (row.watched_at or 0) > time.time() - _ABANDONED_SECONDS:
        holder.state = "under_way"
    return holder if row.process else None
