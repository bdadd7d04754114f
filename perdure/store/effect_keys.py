"""Keys that let an effect happen once across all runs.

A key points to the claim of the call that holds it. Whether that call happened is the claim's to say, so a key needs
no upkeep: it is free exactly when its claim certainly had no effect.
"""

import time
from dataclasses import dataclass
from typing import Any, Literal

import sqlalchemy as sql

from perdure.protocol.activities import CallOutcome
from perdure.protocol.transcript import Result
from perdure.protocol.values import digest

from .database import Database
from .tables import claims, effect_keys

_ABANDONED_SECONDS = 60
"""How long a call that lost its worker still counts as under way, since the next worker may find out its outcome."""
_WITH_CLAIM = sql.select(effect_keys, *claims.c["process", "outcome", "doubted", "watched_at"]).outerjoin(
    claims, claims.c.key == effect_keys.c.claim
)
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


@dataclass
class Holder:
    """The call that has a key. Once its run is deleted, it is done, and nothing else is known of it."""

    state: Literal["under_way", "done", "unknown"]
    uid: str | None = None
    call: str | None = None
    audience: str | None = None
    at: float | None = None
    result: Result | None = None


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
        db.execute(effect_keys.update().where(effect_keys.c.hash == key.hash).values(**own))
        return None

    def free(self, hash: str, note: str) -> Holder | None:
        """Gives the call that had the key. One that is under way keeps it."""

        def write(db: sql.Connection) -> Holder | None:
            self._database.lock(db, f"key {hash}")
            row = db.execute(_WITH_CLAIM.where(effect_keys.c.hash == hash)).first()
            if (holder := _holder(row) if row else None) and holder.state != "under_way":
                db.execute(effect_keys.update().where(effect_keys.c.hash == hash).values(**_FORGOTTEN, freed=note))
            return holder

        return self._database.write(write)

    def freed(self, hash: str) -> str | None:
        """Who last freed the key, and why."""
        query = sql.select(effect_keys.c.freed).where(effect_keys.c.hash == hash)
        note: str | None = self._database.read(lambda db: db.scalar(query))
        return note


def leave_hashes(db: sql.Connection, uids: sql.Select[Any]) -> None:
    """Before these runs' claims are deleted. A key that may have had its effect goes on blocking."""
    for row in db.execute(_WITH_CLAIM.where(effect_keys.c.uid.in_(uids))).all():
        same = (effect_keys.c.hash == row.hash) & (effect_keys.c.claim == row.claim)
        blank = effect_keys.update().where(same).values(**_FORGOTTEN, freed=None)
        db.execute(blank if _holder(row) else effect_keys.delete().where(same))


def _holder(row: sql.Row[Any]) -> Holder | None:
    if not row.claim:
        return None if row.freed else Holder("done")
    holder = Holder("unknown", row.uid, row.call, row.audience, row.at)
    if row.outcome:
        outcome = CallOutcome.model_validate_json(row.outcome)
        holder.state = "unknown" if outcome.result and not outcome.result.ok else "done"
        holder.result = outcome.result
        return None if outcome.had_no_effect else holder
    if not row.doubted and (row.watched_at or 0) > time.time() - _ABANDONED_SECONDS:
        holder.state = "under_way"
    return holder if row.process else None
