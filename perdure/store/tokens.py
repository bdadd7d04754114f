"""The people who may use the web server. Only a hash of each one's token is kept."""

import hashlib
import hmac
import time
from dataclasses import dataclass
from datetime import datetime

import sqlalchemy as sql

from perdure.protocol.status import moment

from .database import Database
from .tables import metadata

tokens = sql.Table(
    "tokens",
    metadata,
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("hash", sql.Text, nullable=False),
    sql.Column("read_only", sql.Boolean, nullable=False),
    sql.Column("created_at", sql.Double, nullable=False),
)
_INVITED = "invited "
"""Starts the hash of a code that can be traded for the person's token."""
_IS_INVITATION = tokens.c.hash.startswith(_INVITED)
_ALL = sql.select(tokens).where(~_IS_INVITATION).order_by(tokens.c.created_at, tokens.c.name)


@dataclass(frozen=True)
class Person:
    """The owner of a token. Their commands go on the record under `name`."""

    name: str
    read_only: bool
    created_at: datetime


class StoredTokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, token: str, *, read_only: bool) -> bool:
        """False if the name has another token."""
        row = {"name": name, "hash": _hash(token), "read_only": read_only, "created_at": time.time()}

        def insert(db: sql.Connection) -> bool:
            db.execute(tokens.delete().where(tokens.c.name == name, _IS_INVITATION))
            db.execute(self._database.insert_new(tokens), row)
            return bool(db.scalar(sql.select(tokens.c.hash).where(tokens.c.name == name)) == row["hash"])

        return self._database.write(insert)

    def invite(self, name: str, code: str) -> bool:
        """It takes the place of any earlier invitation. False if somebody has a token."""
        row = {"name": name, "hash": _INVITED + _hash(code), "read_only": False, "created_at": time.time()}

        def insert(db: sql.Connection) -> bool:
            self._database.lock(db, "invitation")
            db.execute(tokens.delete().where(_IS_INVITATION))
            if db.execute(_ALL).first():
                return False
            return bool(db.execute(self._database.insert_new(tokens).returning(tokens.c.name), row).first())

        return self._database.write(insert)

    def accept(self, code: str, token: str, max_age_seconds: float) -> bool:
        """Make this the invited person's token. False if the code is wrong, used or too old."""
        is_open = (tokens.c.hash == _INVITED + _hash(code)) & (tokens.c.created_at > time.time() - max_age_seconds)
        update = tokens.update().where(is_open | (tokens.c.hash == _hash(token))).values(hash=_hash(token))
        return self._database.write(lambda db: bool(db.execute(update).rowcount))

    def revoke(self, name: str) -> bool:
        return self._database.write(lambda db: bool(db.execute(tokens.delete().where(tokens.c.name == name)).rowcount))

    def people(self) -> list[Person]:
        return list(self._by_hash().values())

    def owner(self, token: str) -> Person | None:
        given = _hash(token)
        return next((person for kept, person in self._by_hash().items() if hmac.compare_digest(kept, given)), None)

    def _by_hash(self) -> dict[str, Person]:
        rows = self._database.rows(_ALL)
        return {row.hash: Person(row.name, row.read_only, moment(row.created_at)) for row in rows}


def _hash(token: str) -> str:
    """A token is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
