"""What each test of the whole stack would otherwise pay for again."""

import os
import shutil
import sqlite3
import tempfile
import uuid
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sql

from perdure.hosting.server import EmbeddedServer, Server
from perdure.store import Store

_MEMORY = Path("/dev/shm")
_ROOM_BYTES = 4_000_000_000


class CompiledStatements(dict):
    """SQLAlchemy compiles a statement once for each engine, and each test has new engines. These share."""

    def get(self, key):
        return super().get(self._shared(*key))

    def __setitem__(self, key, compiled):
        super().__setitem__(self._shared(*key), compiled)

    @staticmethod
    def _shared(dialect, *rest):
        return dialect.name, *rest


@pytest.fixture(scope="session", autouse=True)
def shared_statements():
    compiled = CompiledStatements()
    sql.event.listen(sql.Engine, "engine_connect", lambda db: db.execution_options(compiled_cache=compiled))


@pytest.fixture(scope="session")
def quick_folder():
    """In memory where there is room, since both databases wait for the disk at each commit."""
    has_room = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > _ROOM_BYTES
    with tempfile.TemporaryDirectory(prefix="perdure-", dir=_MEMORY if has_room else None) as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def temporal_server(quick_folder):
    (folder := quick_folder / "temporal").mkdir()
    embedded = EmbeddedServer(folder, Server(port=0, ui_port=0))
    yield embedded.start()
    embedded.stop()


@pytest.fixture(scope="session")
def copy_empty_store(quick_folder):
    """Makes a store at a path, without going through each migration."""

    def copy(path):
        shutil.copy(empty, path)
        with closing(sqlite3.connect(path)) as database, database:
            database.execute("UPDATE identity SET id = ?", [uuid.uuid4().hex[:12]])

    Store(f"sqlite:///{(empty := quick_folder / 'empty.db')}").close()
    return copy


@pytest.fixture
def quick_home(model, quick_folder, copy_empty_store):
    with tempfile.TemporaryDirectory(dir=quick_folder, ignore_cleanup_errors=True) as os.environ["PERDURE_HOME"]:
        copy_empty_store(Path(os.environ["PERDURE_HOME"], "store.db"))
        yield


@pytest.fixture
def stack(quick_home, stack):
    return stack
