"""What each test of the whole stack would otherwise pay for again."""

import inspect
import os
import shutil
import sqlite3
import tempfile
import uuid
from contextlib import closing
from copy import deepcopy
from functools import cache
from pathlib import Path
from unittest.mock import patch

import httpcore2
import psycopg
import pytest
import sqlalchemy as sql

from perdure.hosting import server
from perdure.store import Store
from perdure.tools import signatures

_MEMORY = Path("/dev/shm")
_ROOM_BYTES = 4_000_000_000
_SERVER_SETTINGS = (
    # Each test has queues of its own, and the server would keep four parts of each for minutes.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
    'matching.maxTaskQueueIdleTime="30s"',
    # A history is deleted only after these have passed, which by default take half a minute.
    'history.transferProcessorUpdateAckInterval="1s"',
    'history.visibilityProcessorUpdateAckInterval="1s"',
)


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


@pytest.fixture(scope="session", autouse=True)
def shared_certificates():
    """Each HTTP client would read all of the system's again."""
    with patch.object(httpcore2, "default_ssl_context", cache(httpcore2.default_ssl_context)):
        yield


@pytest.fixture(scope="session", autouse=True)
def shared_schemas():
    """Each worker would work out the built-in tools' schemas again, from the same signatures."""
    original, made = signatures.arguments_model, {}

    def arguments_model(function, name, descriptions):
        if not getattr(function, "__module__", "").startswith("perdure."):
            return original(function, name, descriptions)
        key = function.__module__, name, str(inspect.signature(function)), str(descriptions)
        model, schema = made[key] = made.get(key) or original(function, name, descriptions)
        return model, deepcopy(schema)

    with patch.object(signatures, "arguments_model", arguments_model):
        yield


@pytest.fixture(scope="session")
def quick_folder():
    """In memory where there is room, since both databases wait for the disk at each commit."""
    has_room = _MEMORY.is_dir() and shutil.disk_usage(_MEMORY).free > _ROOM_BYTES
    with tempfile.TemporaryDirectory(prefix="perdure-", dir=_MEMORY if has_room else None) as folder:
        yield Path(folder)


@pytest.fixture(scope="session")
def temporal_server(quick_folder):
    (folder := quick_folder / "temporal").mkdir()
    embedded = server.EmbeddedServer(folder, server.Server(port=0, ui_port=0))
    flags = [f"--dynamic-config-value={each}" for each in _SERVER_SETTINGS]
    with patch.object(server, "SERVER_FLAGS", (*server.SERVER_FLAGS, *flags)):
        started = embedded.start()
    yield started
    embedded.stop()


@pytest.fixture(scope="session")
def new_sqlite_store(quick_folder):
    """Gives the URL of an empty store in a new folder. It is a copy, since the migrations take long."""

    def copy():
        path = shutil.copy(empty, Path(tempfile.mkdtemp(dir=quick_folder), "store.db"))
        with closing(sqlite3.connect(path)) as database, database:
            database.execute(_new_identity())
        return f"sqlite:///{path}"

    Store(f"sqlite:///{(empty := quick_folder / 'empty.db')}").close()
    return copy


@pytest.fixture(scope="session")
def new_postgresql_store(postgres):
    def copy():
        with psycopg.connect(url := postgres.new_database(like=empty)) as connection:
            connection.execute(_new_identity())
        return url

    Store(empty := postgres.new_database()).close()
    return copy


def _new_identity():
    return f"UPDATE identity SET id = '{uuid.uuid4().hex[:12]}'"


@pytest.fixture
def quick_home(model, new_sqlite_store):
    """A home that has its store already."""
    os.environ["PERDURE_HOME"] = folder = str(Path(sql.make_url(new_sqlite_store()).database).parent)
    yield
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def stack(quick_home, stack):
    return stack
