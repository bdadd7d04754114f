"""Finding runs. Each filter has an index that also gives the order, so a page costs the same in a store of any size."""

import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import sqlalchemy as sql

from perdure.protocol.waits import WAITS

from .tables import heads, labels, runs

_FAULTS = [reason for reason, kind in WAITS.items() if kind.is_fault]
HOSTED_PREFIX = "run-"
"""Starts the queue of a `perdure run`."""


def json_field(column: sql.ColumnElement[str], name: str) -> Any:
    """A field of the JSON in a text column. PostgreSQL needs a cast for that, and SQLite must not have one."""
    return sql.type_coerce(sql.cast(column, sql.Text().with_variant(sql.JSON(), "postgresql")), sql.JSON)[name]


def is_open_child(child: sql.FromClause, parent: sql.ColumnElement[str] | str) -> sql.ColumnElement[bool]:
    """With a plain comparison of `finished`, SQLite would go through all open runs for each parent."""
    return (child.c.parent == parent) & child.c.finished.is_not(True)


def _any_spelling(text: str) -> str:
    """A pattern for the text in any case, with accents joined or apart. A database may fold only ASCII."""

    def spellings(char: str) -> str:
        cases = (char, char.lower(), char.upper(), char.upper().lower())
        found = {unicodedata.normalize(form, case) for case in cases for form in ("NFC", "NFD")}
        return "|".join(sorted("".join("\\" * (c.isascii() and not c.isalnum()) + c for c in each) for each in found))

    return "".join(f"(?:{spellings(char)})" for char in unicodedata.normalize("NFC", text))


class Position(Protocol):
    uid: str
    created_at: float


@dataclass(frozen=True)
class Scope:
    """The runs that a token is held to. An empty one has all. A family is in it as a whole, or not at all."""

    agents: list[str] = field(default_factory=list)
    labels: dict[str, list[str]] = field(default_factory=dict)
    """A run must have each of these, with one of its values."""

    def __bool__(self) -> bool:
        return bool(self.agents or self.labels)

    @property
    def fixed_labels(self) -> dict[str, str]:
        """Those that all its runs have."""
        return {name: values[0] for name, values in self.labels.items() if len(values) == 1}

    def has_agent(self, agent: str) -> bool:
        return not self.agents or agent in self.agents

    def has(self, agent: str, given: Mapping[str, str]) -> bool:
        return self.has_agent(agent) and all(given.get(name) in values for name, values in self.labels.items())

    def conditions(self) -> Iterator[sql.ColumnElement[bool]]:
        """The same as `has`, for a query of `runs`."""
        if self.agents:
            yield runs.c.lead.in_(self.agents)
        for name, values in self.labels.items():
            label = labels.alias()
            yield (
                sql.exists()
                .where(label.c.uid == runs.c.uid, label.c.name == name, (label.c.value + "").in_(values))
                .correlate(runs)
            )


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
    until: float | None = None
    """A run must have started before this."""
    went_wrong: bool = False
    scope: Scope = field(default_factory=Scope)

    def queries(self, rows: sql.Select[Any], before: Position | None) -> Iterator[sql.Select[Any]]:
        rows, created_at = self._narrowed(rows)
        if before:
            rows = rows.where(
                created_at <= before.created_at, (created_at < before.created_at) | (runs.c.uid < before.uid)
            )
        for state in self._states() + self._possible_states():
            yield rows.where(state).order_by(created_at.desc(), runs.c.uid.desc())

    def matching(self, rows: sql.Select[Any]) -> sql.Select[Any]:
        """In no order, and by the store's word alone."""
        return self._narrowed(rows)[0].where(sql.or_(*self._states()))

    def _narrowed(self, rows: sql.Select[Any]) -> tuple[sql.Select[Any], sql.ColumnElement[float]]:
        """Also gives the column of start times that lies in the best index."""
        rows, created_at = rows.where(*self.scope.conditions()), runs.c.created_at
        for number, (name, value) in enumerate(self.labels.items()):
            label = labels.alias()
            rows = rows.join(label, label.c.uid == runs.c.uid).where(label.c.name == name, label.c.value == value)
            created_at = created_at if number else label.c.created_at
        if self.agent is not None:
            rows = rows.where(runs.c.agent == self.agent)
        if self.since is not None:
            rows = rows.where(created_at >= self.since)
        if self.until is not None:
            rows = rows.where(created_at < self.until)
        if self.search:
            texts, pattern = (runs.c.id, json_field(runs.c.input, "task").as_string()), _any_spelling(self.search)
            rows = rows.where(sql.or_(*(text.regexp_match(pattern) for text in texts)))
        if self.went_wrong:
            rows = rows.where(self._has_gone_wrong())
        return rows, created_at

    def _has_gone_wrong(self) -> sql.ColumnElement[bool]:
        is_held_up = (runs.c.standing == "waiting") & runs.c.waiting_for.in_(_FAULTS)
        ended_badly = runs.c.finished & ((runs.c.standing != "completed") | runs.c.is_unverified | runs.c.falls_short)
        return ended_badly | (~runs.c.finished & (is_held_up | runs.c.id.in_(self.ended_outside)))

    def _states(self) -> list[sql.ColumnElement[bool]]:
        is_open = runs.c.finished == sql.false()
        if self.status in (None, "open"):
            return [is_open if self.status else sql.true()]
        unsaved = [is_open & runs.c.id.in_(self.ended_outside)] if self.ended_outside else []
        return [runs.c.standing == self.status, *unsaved]

    def _possible_states(self) -> list[sql.ColumnElement[bool]]:
        """Runs that may be waiting, though the store has them as running."""
        if self.status != "waiting":
            return []
        child = runs.alias()
        has_child = sql.exists().where(is_open_child(child, runs.c.uid))
        may_wait = heads.c.halt.is_not(None) | runs.c.queue.startswith(HOSTED_PREFIX) | has_child
        return [(runs.c.standing == "running") & may_wait]
