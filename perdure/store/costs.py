"""What runs have cost, by the day on which they started."""

from dataclasses import dataclass
from datetime import date, timedelta

import sqlalchemy as sql

from .database import Database
from .filters import RunFilter, json_field
from .tables import heads, runs

_DAY_SECONDS = 86_400
_EPOCH = date(1970, 1, 1)
_NAMED_RUNS = 5


@dataclass
class DayCost:
    day: date
    """In UTC."""
    runs: int = 0
    usd: float | None = None
    """`None` if no run of that day has a known price."""
    unpriced: int = 0
    """How many of the runs used a model whose price is not known."""


@dataclass
class Costs:
    days: list[DayCost]
    """Those on which a run started, the oldest first."""
    some_unpriced: list[str]
    """The ids of the latest few."""

    @property
    def usd(self) -> float | None:
        known = [day.usd for day in self.days if day.usd is not None]
        return sum(known) if known else None


def read_costs(database: Database, wanted: RunFilter) -> Costs:
    """A child's cost is part of its parent's, so it counts only if no run above it does."""
    spent = {name: json_field(heads.c.spent, name).as_float() for name in ("usd", "input_tokens")}
    rows = sql.select(*runs.c["uid", "id", "parent", "created_at"], *(each.label(name) for name, each in spent.items()))
    found = wanted.matching(rows.select_from(runs.join(heads, runs.c.uid == heads.c.uid))).cte("found")
    below = sql.select(runs.c.uid).join(found, runs.c.parent == found.c.uid).cte("below", recursive=True)
    below = below.union(sql.select(runs.c.uid).join(below, runs.c.parent == below.c.uid))
    counts = (found.c.parent == "") | found.c.uid.not_in(sql.select(below))
    is_unpriced = found.c.usd.is_(None) & (found.c.input_tokens > 0)
    each = sql.select(found, (found.c.created_at // _DAY_SECONDS).label("day"), is_unpriced.label("is_unpriced"))
    tops = each.where(counts).subquery()
    sums = sql.func.count(), sql.func.sum(tops.c.usd), sql.func.count().filter(tops.c.is_unpriced)
    by_day = sql.select(tops.c.day, *sums).group_by(tops.c.day).order_by(tops.c.day)
    unpriced = sql.select(tops.c.id).where(tops.c.is_unpriced).order_by(tops.c.created_at.desc()).limit(_NAMED_RUNS)

    def read(db: sql.Connection) -> Costs:
        days = [DayCost(_EPOCH + timedelta(int(number)), *rest) for number, *rest in db.execute(by_day)]
        return Costs(days, list(db.scalars(unpriced)) if any(day.unpriced for day in days) else [])

    return database.read(read)
