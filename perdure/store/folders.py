"""The folders that Perdure has made for runs. A row outlives its family until some process has removed the folder."""

import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

import sqlalchemy as sql
from sqlalchemy import Column, Double, Table, Text

from .database import Database
from .tables import metadata

_SOUGHT_SECONDS = 30 * 86400

folders = Table(
    "folders",
    metadata,
    Column("family", Text, primary_key=True),
    Column("path", Text, primary_key=True),
    Column("left_at", Double, index=True),  # When its family was deleted.
)


@dataclass
class LeftFolder:
    family: str
    path: Path


def leave_folders(db: sql.Connection, family: str) -> None:
    db.execute(folders.update().where(folders.c.family == family).values(left_at=time.time()))


class Folders:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, family: str, path: Path) -> None:
        self._database.change(self._database.insert_new(folders), {"family": family, "path": path.as_uri()})

    def has(self, family: str) -> bool:
        return self._database.value(sql.select(folders.c.family).filter_by(family=family)) is not None

    def left(self, since: float) -> list[LeftFolder]:
        """Those whose family was deleted since then. One that no host has found for a month is given up."""
        query = folders.select().where(folders.c.left_at >= max(since, time.time() - _SOUGHT_SECONDS))
        return [LeftFolder(row.family, _path_of(row.path)) for row in self._database.rows(query)]

    def forget(self, folder: LeftFolder) -> None:
        """Those that have been given up go with it."""
        same = (folders.c.family == folder.family) & (folders.c.path == folder.path.as_uri())
        self._database.change(folders.delete().where(same | (folders.c.left_at < time.time() - _SOUGHT_SECONDS)))


def _path_of(uri: str) -> Path:
    """A path may hold bytes that are no text."""
    return Path(unquote(uri.removeprefix("file://"), errors="surrogateescape"))
