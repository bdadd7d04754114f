"""Spending pools: what runs have spent together, against a cap that all workers share."""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

import sqlalchemy as sql

from .database import Database
from .tables import pools


def day_pool(agent: str, day: date) -> str:
    return f"day {day} {agent}"


def batch_pool(batch: str) -> str:
    return f"batch {batch}"


class Pool(NamedTuple):
    spent: float = 0
    cap: float | None = None
    """A batch's total. A day's cap is in the agent file."""


class Pools:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: str) -> Pool:
        query = sql.select(pools.c.spent, pools.c.cap).where(pools.c.name == name)
        return Pool(*self._database.read(lambda db: db.execute(query).first()) or ())

    def set_cap(self, name: str, usd: float | None) -> None:
        self._update([name], cap=usd)

    def charge(self, names: Sequence[str], usd: float) -> None:
        """A write whose answer an outage swallows counts twice, which errs on the side of the cap."""
        self._update(names, spent=pools.c.spent + usd)

    def _update(self, names: Sequence[str], **values: object) -> None:
        def write(db: sql.Connection) -> None:
            for name in sorted(names):
                db.execute(self._database.insert_new(pools), {"name": name, "spent": 0})
                db.execute(pools.update().where(pools.c.name == name).values(**values))

        self._database.write(write)
