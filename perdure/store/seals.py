"""Proof that a signal came from someone who can write the store.

Any user of the machine can reach the embedded server. So there, what lets more happen counts only with its seal.
"""

from collections.abc import Iterable

import sqlalchemy as sql

from perdure.protocol.commands import Resume, Signal
from perdure.protocol.signals import release_by

from .database import Database
from .tables import seals


class Seals:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, uids: Iterable[str], seal: str) -> None:
        if rows := [{"uid": uid, "seal": seal} for uid in uids]:
            self._database.change(self._database.insert_new(seals), rows)

    def add_signal(self, uid: str, signal: Signal, descendants: Iterable[str] = ()) -> None:
        """Before it is sent. A run passes a `resume` on to its children as a `release`."""
        if signal.needs_seal:
            self.add([uid], signal.seal)
        if isinstance(signal, Resume):
            self.add(descendants, release_by(signal).seal)

    def has(self, uid: str, *any_of: str) -> bool:
        query = sql.select(seals.c.seal).where(seals.c.uid == uid, seals.c.seal.in_(any_of))
        return self._database.value(query) is not None
