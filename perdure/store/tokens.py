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
_ALL = sql.select(tokens).order_by(tokens.c.created_at, tokens.c.name)


@dataclass(frozen=True)
class Person:
    """The owner of a token. Their commands go on the record under `name`."""

    name: str
    read_only: bool
    created_at: datetime


class Tokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, name: str, token: str, *, read_only: bool) -> bool:
        """False if the name has another token."""
        row = {"name": name, "hash": _hash(token), "read_only": read_only, "created_at": time.time()}

        def insert(db: sql.Connection) -> bool:
            db.execute(self._database.insert_new(tokens), row)
            return bool(db.scalar(sql.select(tokens.c.hash).where(tokens.c.name == name)) == row["hash"])

        return self._database.write(insert)

    def revoke(self, name: str) -> bool:
        return self._database.write(lambda db: bool(db.execute(tokens.delete().where(tokens.c.name == name)).rowcount))

    def people(self) -> list[Person]:
        return list(self._by_hash().values())

    def owner(self, token: str) -> Person | None:
        given = _hash(token)
        return next((person for kept, person in self._by_hash().items() if hmac.compare_digest(kept, given)), None)

    def _by_hash(self) -> dict[str, Person]:
        rows = self._database.read(lambda db: db.execute(_ALL).all())
        return {row.hash: Person(row.name, row.read_only, moment(row.created_at)) for row in rows}


def _hash(token: str) -> str:
    """A token is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
