"""Rate limits that all runs and workers share."""

import time

import sqlalchemy as sql

from .database import Database
from .tables import rates


class Rates:
    def __init__(self, database: Database) -> None:
        self._database = database

    def reserve(self, name: str, interval_seconds: float) -> float:
        """Take the next token of a bucket that holds one. Returns the seconds until it may be used."""

        def take(db: sql.Connection) -> float:
            db.execute(self._database.insert_new(rates), {"name": name, "free_at": 0})
            free_at = db.execute(sql.select(rates.c.free_at).where(rates.c.name == name).with_for_update()).scalar_one()
            turn: float = max(free_at, time.time())
            db.execute(rates.update().where(rates.c.name == name).values(free_at=turn + interval_seconds))
            return turn

        return max(0, self._database.write(take) - time.time())
