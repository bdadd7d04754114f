"""Finding runs. Each filter has an index that also gives the order, so a page costs the same in a store of any size."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol

import sqlalchemy as sql

from .tables import labels, places, runs

HOSTED_PREFIX = "run-"
"""Starts the queue of a `perdure run`."""


def json_field(column: sql.ColumnElement[str], name: str) -> Any:
    """A field of the JSON in a text column. PostgreSQL needs a cast for that, and SQLite must not have one."""
    return sql.type_coerce(sql.cast(column, sql.Text().with_variant(sql.JSON(), "postgresql")), sql.JSON)[name]


class Position(Protocol):
    uid: str
    created_at: float


@dataclass
class RunFilter:
    status: str | None = None
    agent: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    since: float | None = None
    """The earliest start."""
    search: str = ""
    """A part of the id or the task. This one has no index."""
    ended_outside: list[str] = field(default_factory=list)
    """The ids of workflows that ended without a last save, by Temporal's word."""

    def queries(self, rows: sql.Select[Any], before: Position | None) -> Iterator[sql.Select[Any]]:
        created_at = runs.c.created_at
        for number, (name, value) in enumerate(self.labels.items()):
            label = labels.alias()
            rows = rows.join(label, label.c.uid == runs.c.uid).where(label.c.name == name, label.c.value == value)
            created_at = created_at if number else label.c.created_at
        if self.agent is not None:
            rows = rows.where(runs.c.agent == self.agent)
        if self.since is not None:
            rows = rows.where(created_at >= self.since)
        if self.search:
            texts = runs.c.id, json_field(runs.c.input, "task").as_string()
            rows = rows.where(sql.or_(*(text.icontains(self.search, autoescape=True) for text in texts)))
        if before:
            rows = rows.where(
                created_at <= before.created_at, (created_at < before.created_at) | (runs.c.uid < before.uid)
            )
        for state in self._states():
            yield rows.where(state).order_by(created_at.desc(), runs.c.uid.desc())

    def _states(self) -> list[sql.ColumnElement[bool]]:
        is_open, child = runs.c.finished == sql.false(), runs.alias()
        has_child = sql.exists().where(child.c.parent == runs.c.uid, ~child.c.finished)
        match self.status:
            case None:
                return [sql.true()]
            case "open":
                return [is_open]
            case "running":
                return [runs.c.standing == "running"]
            case "waiting":
                may_wait = places.c.halt.is_not(None) | runs.c.queue.startswith(HOSTED_PREFIX) | has_child
                return [runs.c.standing == "waiting", (runs.c.standing == "running") & may_wait]
        unsaved = [is_open & runs.c.id.in_(self.ended_outside)] if self.ended_outside else []
        return [runs.c.standing == self.status, *unsaved]
