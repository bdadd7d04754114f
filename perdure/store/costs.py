"""What runs have cost, by the day on which they started."""

import time
from dataclasses import dataclass, replace
from datetime import date, timedelta

import sqlalchemy as sql

from .database import Database
from .filters import RunFilter, json_field
from .tables import places, runs

_DAY_SECONDS = 86_400
_EPOCH = date(1970, 1, 1)


@dataclass
class DayCost:
    day: date
    """In UTC."""
    runs: int = 0
    usd: float | None = None
    """`None` if no run of that day has a known price."""


def cost_by_day(database: Database, wanted: RunFilter, days: int) -> list[DayCost]:
    """The oldest day first, and today last. A child's cost is part of its parent's."""
    today = int(time.time() // _DAY_SECONDS)
    found = {number: DayCost(_EPOCH + timedelta(number)) for number in range(today - days + 1, today + 1)}
    columns = (
        (runs.c.created_at // _DAY_SECONDS).label("day"),
        json_field(places.c.spent, "usd").as_float().label("usd"),
    )
    tops = sql.select(*columns).select_from(runs.join(places, runs.c.uid == places.c.uid)).where(runs.c.parent == "")
    (query,) = replace(wanted, status=None, since=min(found) * _DAY_SECONDS).queries(tops, None)
    each = query.order_by(None).subquery()
    totals = sql.select(each.c.day, sql.func.count(), sql.func.sum(each.c.usd)).group_by(each.c.day)
    for number, count, usd in database.read(lambda db: db.execute(totals).all()):
        if cost := found.get(int(number)):
            cost.runs, cost.usd = count, usd
    return list(found.values())
