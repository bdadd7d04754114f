"""Bringing a store up to date, and which releases may use it."""

import time
from collections.abc import Iterable

import sqlalchemy as sql

from perdure.errors import PerdureError

from . import tables

_MIGRATION_LOCK = 0x70657264


class TooOld(PerdureError):
    """A newer release has moved the store past this one."""

    def __init__(self, why: str) -> None:
        super().__init__(f"This Perdure is too old for the store, which {why}. Upgrade Perdure here.")


class OlderWorkers(PerdureError):
    def __init__(self, queues: Iterable[str]) -> None:
        super().__init__(
            f"The store was left as it is, since workers of an older Perdure still serve {', '.join(sorted(queues))}. "
            "They cannot work beside this release: end them first."
        )


def revision_of(db: sql.Connection) -> str:
    if not sql.inspect(db).has_table("alembic_version"):
        return ""
    return db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() or ""


def check_readable(db: sql.Connection) -> None:
    if (oldest := db.scalars(sql.select(tables.identity.c.oldest_reader)).one()) > tables.REVISION:
        raise TooOld(f"needs schema {oldest}, and not {tables.REVISION}")


def migrate(db: sql.Connection) -> None:
    """Raises `OlderWorkers`, and the transaction must then be rolled back."""
    from alembic import command, config

    if db.dialect.name == "postgresql":
        db.execute(sql.select(sql.func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
    if revision_of(db) >= tables.REVISION:
        return
    settings = config.Config(attributes={"connection": db})
    settings.set_main_option("script_location", "perdure.store:migrations")
    command.upgrade(settings, "head")
    db.execute(tables.identity.update().values(oldest_reader=tables.OLDEST_READER))
    workers = tables.workers.c
    is_left_behind = (workers.revision < tables.OLDEST_READER) & (workers.seen_at + workers.patience > time.time())
    if queues := set(db.scalars(sql.select(workers.queue).where(is_left_behind))):
        raise OlderWorkers(queues)
