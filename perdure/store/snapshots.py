"""Snapshots in the store: blobs named by their content, shared by all runs, and a row for each call with an effect."""

import json
import time
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import sqlalchemy as sql

from perdure.errors import PerdureError
from perdure.protocol.values import Value

from .database import Database
from .tables import blobs, claims, runs, snapshots, sweeps

T = TypeVar("T")
_BATCH = 500


class LostBlob(PerdureError):
    pass


class Facts(Value):
    """What the two snapshots of a call do not tell. Paths are relative to the workspace."""

    named: list[str] = []
    """The paths that are in them only because the call names them."""
    is_partial: bool = False
    """Whether they hold nothing else."""
    goes_on: bool = False
    """Whether the call left a job running."""
    changes_history: bool = False
    """Whether a rehearsal's call moved a branch or a tag in its copy."""
    changes: list[str] = []
    """The paths that the call set out to change."""
    only_copies: bool = False
    unheld: dict[str, int] = {}
    """The sizes of the files that it may have read and that no snapshot holds, by absolute path."""
    arrived: list[str] = []
    """The files that it moved in from a place that no snapshot holds."""
    shared: dict[str, list[str]] = {}
    """The paths that other runs may have changed meanwhile, with those runs."""


@dataclass
class SnapshotRow:
    """The workspace before and after one call. Each is the hash of its top folder's listing."""

    id: str
    uid: str
    key: str
    generation: int
    call: str
    step: int
    at: float
    host: str
    workspace: str
    before: str = ""
    after: str = ""
    ended: bool = False
    """Until then, `after` is only the latest that was seen."""
    unsure: list[str] = field(default_factory=list)
    """Paths that changed while no worker watched the call, so perhaps by a person's hand."""
    problem: str = ""
    """Why a snapshot is missing, or holds only what the call names."""
    facts: Facts = field(default_factory=Facts)


class Snapshots:
    def __init__(self, database: Database) -> None:
        self._database = database

    def sweeps(self) -> int:
        """How often unused blobs have been deleted. While this stands, a blob that was there still is."""
        number: int = self._database.read(lambda db: db.execute(sql.select(sweeps)).scalar_one())
        return number

    def missing(self, hashes: Collection[str]) -> set[str]:
        def present(db: sql.Connection) -> list[str]:
            query = sql.select(blobs.c.hash)
            return [found for some in _batches(hashes) for found in db.scalars(query.where(blobs.c.hash.in_(some)))]

        return set(hashes).difference(self._database.read(present))

    def put(self, contents: Mapping[str, bytes]) -> None:
        if rows := [{"hash": name, "body": zlib.compress(contents[name], 1)} for name in sorted(contents)]:
            self._database.change(self._database.insert_new(blobs), rows)

    def get(self, name: str) -> bytes:
        body = self._database.value(sql.select(blobs.c.body).where(blobs.c.hash == name))
        if body is None:
            raise LostBlob(f"The store at {self._database.name} has lost blob {name}. Restore it from a backup.")
        return zlib.decompress(body)

    def save(self, row: SnapshotRow, sweeps_before: int | None) -> bool:
        """Add or update a row that has not ended. Refuses if a sweep may have taken its blobs since they were put."""
        values = vars(row) | {
            "unsure": json.dumps(row.unsure),
            "facts": json.dumps(row.facts.model_dump(exclude_defaults=True)),
        }
        values["ended_at"] = time.time() if row.ended else None

        def write(db: sql.Connection) -> bool:
            if sweeps_before not in (None, db.scalar(sql.select(sweeps).with_for_update(read=True))):
                return False
            if not db.execute(snapshots.update().where(snapshots.c.id == row.id, ~snapshots.c.ended), values).rowcount:
                db.execute(self._database.insert_new(snapshots), values)
            return True

        return self._database.write(write)

    def open_row(self, key: str, generation: int) -> SnapshotRow | None:
        rows = self._select(snapshots.c.key == key, snapshots.c.generation == generation, ~snapshots.c.ended)
        return rows[-1] if rows else None

    def of_run(self, uid: str) -> list[SnapshotRow]:
        return self._select(snapshots.c.uid == uid)

    def of_family(self, family: str) -> list[SnapshotRow]:
        return self._select(snapshots.c.uid.in_(sql.select(runs.c.uid).where(runs.c.family == family)))

    def beside(self, row: SnapshotRow) -> list[SnapshotRow]:
        """Other runs' calls that were at work in the same folder since this one began."""
        is_alive = sql.exists().where(claims.c.key == snapshots.c.key, claims.c.lease_until > time.time())
        others = snapshots.c.workspace == row.workspace, snapshots.c.uid != row.uid, snapshots.c.before != ""
        still_open = self._select(*others, snapshots.c.ended == sql.false(), is_alive)
        return still_open + self._select(*others, snapshots.c.ended == sql.true(), snapshots.c.ended_at > row.at)

    def sweep(self, reachable: Callable[[Iterable[str]], set[str]]) -> None:
        """Delete the blobs that no row leads to. `reachable` is asked twice, and should remember its work."""

        def roots(db: sql.Connection) -> set[str]:
            return {root for pair in db.execute(sql.select(*snapshots.c["before", "after"])) for root in pair if root}

        def delete(db: sql.Connection) -> None:
            db.execute(sweeps.update().values(number=sweeps.c.number + 1))
            for some in _batches(set(db.scalars(sql.select(blobs.c.hash))) - reachable(roots(db))):
                db.execute(blobs.delete().where(blobs.c.hash.in_(some)))

        with suppress(LostBlob):  # Another sweep has just taken what a deleted run held.
            reachable(self._database.read(roots))  # The slow part, while others can still write.
        self._database.write(delete)

    def _select(self, *where: sql.ColumnElement[bool]) -> list[SnapshotRow]:
        query = sql.select(*snapshots.c[tuple(SnapshotRow.__annotations__)]).where(*where).order_by(snapshots.c.at)
        rows = self._database.read(lambda db: db.execute(query).mappings().all())
        parsed = ({"unsure": json.loads(row["unsure"]), "facts": Facts(**json.loads(row["facts"]))} for row in rows)
        return [SnapshotRow(**{**row, **more}) for row, more in zip(rows, parsed, strict=True)]


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    listed = list(items)
    return (listed[start : start + _BATCH] for start in range(0, len(listed), _BATCH))
