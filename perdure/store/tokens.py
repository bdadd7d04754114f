"""The people who have a token. Only a hash of each one's token is kept."""

import hashlib
import hmac
import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

import sqlalchemy as sql

from perdure.protocol.people import Sender
from perdure.protocol.status import moment
from perdure.protocol.text import utc

from .audit import Act
from .database import Database
from .filters import Scope
from .tables import metadata

tokens = sql.Table(
    "tokens",
    metadata,
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("hash", sql.Text, nullable=False),
    sql.Column("read_only", sql.Boolean, nullable=False),
    sql.Column("created_at", sql.Double, nullable=False),
    sql.Column("rights", sql.Text, nullable=False, server_default="{}"),
    sql.Column("expires_at", sql.Double),
)
_RIGHTS = ("roles", "agents", "labels")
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
    roles: list[str] = field(default_factory=list)
    agents: list[str] = field(default_factory=list)
    """If there are any, they see only these agents' runs."""
    labels: dict[str, list[str]] = field(default_factory=dict)
    """They see only runs that have each of these labels, with one of its values."""
    expires_at: datetime | None = None

    @property
    def has_expired(self) -> bool:
        """Whether the token's time is up."""
        return self.expires_at is not None and self.expires_at.timestamp() <= time.time()

    @property
    def scope(self) -> Scope:
        """What the token is held to."""
        return Scope(self.agents, self.labels)

    @property
    def sender(self) -> Sender:
        """Their verified name, with their roles."""
        return Sender(who=self.name, roles=self.roles)

    @property
    def rights(self) -> str:
        """In words."""
        parts = ["read-only"] * self.read_only + [f"role {role}" for role in self.roles]
        parts += [f"only the agent {' or '.join(self.agents)}"] * bool(self.agents)
        parts += [f"only {name}={' or '.join(values)}" for name, values in self.labels.items()]
        return ", ".join(parts + [f"until {utc(self.expires_at)}"] * bool(self.expires_at)) or "no role"


class StoredTokens:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, person: Person, token: str, by: Sender) -> bool:
        """False if the name has another token, unless that has expired."""
        rights, named = {name: getattr(person, name) for name in _RIGHTS}, tokens.c.name == person.name
        row = {"name": person.name, "hash": _hash(token), "read_only": person.read_only, "rights": json.dumps(rights)}
        row |= {"created_at": time.time(), "expires_at": person.expires_at and person.expires_at.timestamp()}

        def insert(db: sql.Connection) -> bool:
            db.execute(tokens.delete().where(named, _IS_INVITATION | (tokens.c.expires_at <= time.time())))
            if db.execute(self._database.insert_new(tokens).returning(tokens.c.name), row).first():
                Act(by, "token add", f"{person.name}: {person.rights}").enter(db)
            return bool(db.scalar(sql.select(tokens.c.hash).where(named)) == row["hash"])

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

        def write(db: sql.Connection) -> bool:
            if name := db.scalar(tokens.update().where(is_open).values(hash=_hash(token)).returning(tokens.c.name)):
                Act(Sender(who=name), "token add", f"{name}: no role, by the web server's first link").enter(db)
            return bool(db.scalar(sql.select(tokens.c.name).where(tokens.c.hash == _hash(token))))

        return self._database.write(write)

    def revoke(self, name: str, by: Sender) -> bool:
        def write(db: sql.Connection) -> bool:
            if is_revoked := bool(db.execute(tokens.delete().where(tokens.c.name == name)).rowcount):
                Act(by, "token revoke", name).enter(db)
            return is_revoked

        return self._database.write(write)

    def people(self) -> list[Person]:
        return list(self._by_hash().values())

    def owner(self, token: str) -> Person | None:
        given = _hash(token)
        return next((person for kept, person in self._by_hash().items() if hmac.compare_digest(kept, given)), None)

    def _by_hash(self) -> dict[str, Person]:
        rows = self._database.rows(_ALL)
        return {row.hash: _person(row) for row in rows}


def _person(row: sql.Row[Any]) -> Person:
    expires_at = moment(row.expires_at) if row.expires_at else None
    return Person(row.name, row.read_only, moment(row.created_at), **json.loads(row.rights), expires_at=expires_at)


def _hash(token: str) -> str:
    """A token is 256 random bits, so it needs no salt and no slow hash."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
