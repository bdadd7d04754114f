"""The counts behind an operator's metrics, each for one queue."""

import time
from collections import Counter

import sqlalchemy as sql

from .database import Database
from .deliveries import deliveries
from .filters import json_field
from .tables import claims, effects, heads, runs

_DAY_SECONDS = 86_400


def count_waits(database: Database, queue: str) -> Counter[str]:
    """By their reason."""
    query = sql.select(runs.c.waiting_for, sql.func.count()).where(runs.c.standing == "waiting", runs.c.queue == queue)
    return Counter({row[0]: row[1] for row in database.rows(query.group_by(runs.c.waiting_for))})


def longest_waiting(database: Database, queue: str, limit: int) -> list[str]:
    """The ids of the runs that have needed a person longest. Those that an earlier release saved name no time."""
    since = json_field(runs.c.status, "waiting_since").as_string()
    query = sql.select(runs.c.id).join(heads, runs.c.uid == heads.c.uid)
    query = query.where(runs.c.standing == "waiting", runs.c.needs_person, runs.c.queue == queue)
    return database.values(query.order_by(since.nulls_first(), heads.c.updated_at).limit(limit))


def count_unknown_outcomes(database: Database, queue: str) -> int:
    """Of the last day. A call that is under way is unknown too, but nobody has doubted it."""
    is_doubted = sql.exists().where(claims.c.key == effects.c.key, claims.c.doubted)
    is_there = sql.exists().where(runs.c.uid == effects.c.uid, runs.c.queue == queue)
    unknown = effects.c.at > time.time() - _DAY_SECONDS, effects.c.outcome == "unknown", is_doubted, is_there
    return database.value(sql.select(sql.func.count()).select_from(effects).where(*unknown)) or 0


def queued_deliveries(database: Database, lane: str) -> tuple[int, float | None]:
    """How many, and when the first came."""
    query = sql.select(sql.func.count(), sql.func.min(deliveries.c.at))
    [(number, first)] = database.rows(query.where(deliveries.c.state == "waiting", deliveries.c.lane == lane))
    return number, first
