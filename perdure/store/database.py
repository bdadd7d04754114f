"""Connections and transactions."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sql
from sqlalchemy import exc

from perdure.errors import PerdureError, Unavailable
from perdure.extras import require
from perdure.home import home, locked, make_private

from . import schema, tables

T = TypeVar("T")
Parameters = Mapping[str, Any] | Sequence[Mapping[str, Any]] | None
_OLDER_WORKERS_SECONDS = 20
"""One that has just been ended seems to be there for a little longer."""
_OUTAGES = (exc.OperationalError, exc.InterfaceError, exc.TimeoutError)
_READ_ONLY, _DISK_FULL = "25006", "53100"
_POSTGRES_OPTIONS = {
    "connect_timeout": 5,
    # A server that vanishes is noticed in 25 s, whether or not something was being sent to it.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 3,
    "tcp_user_timeout": 25_000,
    # Behind a pooler such as PgBouncer, the next transaction may be in a session that has prepared other statements.
    "prepare_threshold": None,
}


class StoreUnavailable(Unavailable):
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
        self.outage = ""
        """The cause of the present outage. It stands until something succeeds and nothing is left waiting."""
        self._waiting_threads: set[int] = set()
        self.outage_seconds = 0.0
        """How long this process has waited out outages, in all."""
        self._outage_counted_until = 0.0
        self._closed = threading.Event()
        # SQLite makes a second writer poll. Queueing this process's writers is faster.
        self._write_lock = threading.Lock() if self.is_sqlite else nullcontext()
        self._engine = self._create_engine()
        if self.is_sqlite:
            self._create_file()
        if self.read(schema.revision_of) < tables.REVISION:
            self._migrate()
        self.read(schema.check_readable)
        self.id: str = self.read(lambda db: db.scalars(sql.select(tables.identity.c.id)).one())
        if self.is_sqlite:  # Only now is it known that the file is a store.
            make_private(*self.files, *(Path(f"{self.files[0].resolve()}{ending}") for ending in endings))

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

    def rows(self, query: sql.Executable, given: Parameters = None) -> Sequence[sql.Row[*tuple[Any, ...]]]:
        return self.read(lambda db: db.execute(query, given).all())

    def values(self, query: sql.Select[T], given: Parameters = None) -> list[T]:
        return self.read(lambda db: list(db.scalars(query, given)))

    def value(self, query: sql.Select[T], given: Parameters = None) -> T | None:
        return self.read(lambda db: db.scalars(query, given).first())

    def change(self, statement: sql.Executable, given: Parameters = None) -> None:
        """A transaction of one statement."""
        self.write(lambda db: db.execute(statement, given))

    def insert_new(self, table: sql.Table) -> sql.Insert:
        """An INSERT that leaves an existing row alone."""
        if self.is_sqlite:
            return table.insert().prefix_with("OR IGNORE")
        from sqlalchemy.dialects.postgresql import Insert

        return Insert(table).on_conflict_do_nothing()

    def lock(self, db: sql.Connection, name: str) -> None:
        """Take turns with other transactions that name the same. In SQLite all writers do."""
        if not self.is_sqlite:
            db.execute(sql.select(sql.func.pg_advisory_xact_lock(sql.func.hashtext(name))))

    def codec_proof(self) -> bytes | None:
        proof: bytes | None = self.value(sql.select(tables.identity.c.codec_proof))
        return proof

    def keep_codec_proof(self, proof: bytes) -> None:
        self.change(tables.identity.update().values(codec_proof=proof))

    def empty_log(self) -> None:
        """SQLite's log keeps old pages, with what was deleted from them, until it is written over."""
        if self.is_sqlite:
            self.read(lambda db: db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").all())

    def close(self) -> None:
        self._closed.set()
        self._engine.dispose()

    def _patiently(self, attempt: Callable[[], T]) -> T:
        thread = threading.get_ident()
        try:
            while True:
                began = time.monotonic()
                try:
                    done = attempt()
                    break
                except exc.SQLAlchemyError as error:
                    self._wait_out(error, thread, began)
        finally:
            self._waiting_threads.discard(thread)
        if not self._waiting_threads:  # Reads succeed in a store that is full or read-only.
            self.outage = ""
        return done

    def _wait_out(self, error: exc.SQLAlchemyError, thread: int, began: float) -> None:
        """Pause before the next try, or raise `StoreUnavailable` if there is to be none."""
        cause = str(getattr(error, "orig", None) or error).strip().splitlines()[0]
        message = f"Cannot use the store at {self.name}: {cause}. Check PERDURE_STORE and the database."
        if not (isinstance(error, _OUTAGES) or getattr(error, "connection_invalidated", False)):
            raise StoreUnavailable(message) from error
        is_first = thread not in self._waiting_threads
        self._waiting_threads.add(thread)
        self.outage = cause
        if not self.on_outage or self._closed.wait(0.5):
            raise StoreUnavailable(message) from error
        if is_first:
            self.on_outage(message)
        # Several threads wait side by side, and each moment counts once.
        since, self._outage_counted_until = max(began, self._outage_counted_until), (now := time.monotonic())
        self.outage_seconds += now - since

    def _create_file(self) -> None:
        """SQLite would let everyone read it. Its other files get the mode of this one."""
        # Closing a file drops this process's locks on it, so nobody may open it meanwhile. SQLite reports any fault.
        with suppress(OSError), locked(self.files[-1]):
            self.files[0].resolve().touch(0o600, exist_ok=False)

    def _create_engine(self) -> sql.Engine:
        options: dict[str, Any] = {"timeout": 30, "isolation_level": None} if self.is_sqlite else _POSTGRES_OPTIONS
        engine = sql.create_engine(self.url, connect_args=options, pool_pre_ping=not self.is_sqlite)
        if self.is_sqlite:
            sql.event.listen(engine, "connect", _tune_sqlite)
        else:
            sql.event.listen(engine, "handle_error", _leave_unwritable_server)
        return engine

    def _migrate(self) -> None:
        if self.is_sqlite:
            # Switching to WAL does not wait for other connections, so first openings take turns.
            with locked(Path(f"{self.url.database}.lock")):
                self.read(lambda db: db.exec_driver_sql("PRAGMA journal_mode=WAL").all())
        deadline = time.monotonic() + _OLDER_WORKERS_SECONDS
        while time.monotonic() < deadline:
            with suppress(schema.OlderWorkers):
                self.write(schema.migrate)
                return
            time.sleep(1)
        self.write(schema.migrate)


def _parse(text: str) -> sql.URL:
    try:
        url = sql.make_url(text)
    except (exc.ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        require("postgres", "PostgreSQL")
        return url.set(drivername="postgresql+psycopg")
    if url and url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=str(Path(url.database or "").expanduser().absolute()))
    raise PerdureError("PERDURE_STORE must be a URL like sqlite:////data/store.db or postgresql://user@host/database.")


def _tune_sqlite(connection: sqlite3.Connection, _record: object) -> None:
    connection.execute("PRAGMA synchronous=FULL")  # A claim must survive a power cut.
    connection.execute("PRAGMA secure_delete=ON")


def _leave_unwritable_server(context: sql.engine.ExceptionContext) -> None:
    """After a failover the address leads to a new primary, while open connections stay with the old one."""
    if getattr(context.original_exception, "sqlstate", None) in (_READ_ONLY, _DISK_FULL):
        context.is_disconnect = True
