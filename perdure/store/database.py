"""Connections, transactions and migrations."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy import exc

from perdure.errors import PerdureError
from perdure.home import home, locked

from . import tables

T = TypeVar("T")
_MIGRATION_LOCK = 0x70657264
_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)


class StoreUnavailable(PerdureError):
    pass


class SchemaTooNew(PerdureError):
    pass


class Database:
    def __init__(self, url: str | None = None) -> None:
        self.url = _parse(url or os.environ.get("PERDURE_STORE") or f"sqlite:///{home() / 'store.db'}")
        self.name = self.url.set(query={}).render_as_string(hide_password=True)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        endings = ("", "-wal", "-shm", ".lock") if self.is_sqlite else ()
        self.files = [Path(f"{self.url.database}{ending}") for ending in endings]
        self.on_outage: Callable[[str], None] | None = None
        """Set this to wait out an outage instead of raising. It is called once with each outage's cause."""
        self.outage_seconds = 0.0
        """How long this process has waited out outages, in all."""
        self._outage_counted_until = 0.0
        self._closed = threading.Event()
        # SQLite makes a second writer poll. Queueing this process's writers is faster.
        self._write_lock = threading.Lock() if self.is_sqlite else nullcontext()
        self._engine = self._create_engine()
        if self.read(_revision) != tables.REVISION:
            self._migrate()
        self.id: str = self.read(lambda db: db.execute(sql.select(tables.identity)).scalar_one())

    def read(self, work: Callable[[sql.Connection], T]) -> T:
        def attempt() -> T:
            with self._engine.connect() as db:
                return work(db)

        return self._patiently(attempt)

    def write(self, work: Callable[[sql.Connection], T]) -> T:
        """Run `work` in a transaction. After an outage it runs again, even if it had committed."""

        def attempt() -> T:
            with self._write_lock, self._engine.begin() as db:
                if self.is_sqlite:
                    db.exec_driver_sql("BEGIN IMMEDIATE")
                return work(db)

        return self._patiently(attempt)

    def insert_new(self, table: sql.Table) -> sql.Insert:
        """An INSERT that leaves an existing row alone."""
        if self.is_sqlite:
            return table.insert().prefix_with("OR IGNORE")
        from sqlalchemy.dialects.postgresql import Insert

        return Insert(table).on_conflict_do_nothing()

    def check_schema(self) -> None:
        """Refuse a store that a newer Perdure has migrated since it was opened."""
        if (revision := self.read(_revision)) != tables.REVISION:
            raise self._too_new(revision)

    def close(self) -> None:
        self._closed.set()
        self._engine.dispose()

    def _patiently(self, attempt: Callable[[], T]) -> T:
        warned = False
        while True:
            began = time.monotonic()
            try:
                return attempt()
            except exc.SQLAlchemyError as error:
                cause = str(getattr(error, "orig", None) or error).strip().splitlines()[0]
                message = f"Cannot use the store at {self.name}: {cause}. Check PERDURE_STORE and the database."
                is_outage = isinstance(error, _OUTAGES) or getattr(error, "connection_invalidated", False)
                if not is_outage or not self.on_outage or self._closed.wait(0.5):
                    raise StoreUnavailable(message) from error
                if not warned:
                    self.on_outage(message)
                warned = True
                # Several threads wait side by side, and each moment counts once.
                since, self._outage_counted_until = max(began, self._outage_counted_until), (now := time.monotonic())
                self.outage_seconds += now - since

    def _create_engine(self) -> sql.Engine:
        options: dict[str, Any] = {"timeout": 30, "isolation_level": None}
        if not self.is_sqlite:
            options = {"connect_timeout": 5, "keepalives_idle": 10, "keepalives_interval": 5, "keepalives_count": 3}
        try:
            engine = sql.create_engine(self.url, connect_args=options, pool_pre_ping=not self.is_sqlite)
        except ImportError:
            raise PerdureError('PostgreSQL needs the "postgres" extra: pip install ".[postgres]"') from None
        if self.is_sqlite:
            sql.event.listen(engine, "connect", _tune_sqlite)
        return engine

    def _migrate(self) -> None:
        from alembic import command, config, util

        def upgrade(db: sql.Connection) -> None:
            if not self.is_sqlite:
                db.execute(sql.select(sql.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            settings = config.Config(attributes={"connection": db})
            settings.set_main_option("script_location", "perdure.store:migrations")
            try:
                command.upgrade(settings, "head")
            except util.CommandError:
                raise self._too_new(_revision(db)) from None

        if self.is_sqlite:
            # Switching to WAL does not wait for other connections, so first openings take turns.
            with locked(Path(f"{self.url.database}.lock")):
                self.read(lambda db: db.exec_driver_sql("PRAGMA journal_mode=WAL").all())
        self.write(upgrade)

    def _too_new(self, revision: str | None) -> SchemaTooNew:
        return SchemaTooNew(
            f"The store at {self.name} has schema {revision}, and this Perdure knows only up to {tables.REVISION}. "
            "Upgrade Perdure here."
        )


def _parse(text: str) -> sql.URL:
    try:
        url = sql.make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(Path(url.database or "").expanduser().absolute()))
    raise PerdureError("PERDURE_STORE must be a URL like sqlite:////data/store.db or postgresql://user@host/database.")


def _tune_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA synchronous=FULL")  # A claim must survive a power cut.


def _revision(db: sql.Connection) -> str | None:
    if not sql.inspect(db).has_table("alembic_version"):
        return None
    return db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()
