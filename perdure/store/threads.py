"""Each run's thread in Slack, and what has been posted there."""

import time
from dataclasses import dataclass, field

import sqlalchemy as sql
from sqlalchemy import Column, Double, Index, Integer, Table, Text

from .database import Database
from .tables import metadata, runs

_LEASE_SECONDS = 60

threads = Table(
    "threads",
    metadata,
    Column("run", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("channel", "lane", "ts", "uid")),
    Column("told", Integer, nullable=False),
    Column("held_until", Double, nullable=False),
    Index("threads_by_message", "channel", "ts"),
)

posts = Table(
    "posts",
    metadata,
    Column("thread", Text, primary_key=True),
    Column("key", Text, primary_key=True),
    *(Column(name, Text, nullable=False) for name in ("ts", "uid", "call", "blocks")),
    Column("at", Double, nullable=False),
)


@dataclass
class Thread:
    run: str
    """An id, since a thread that starts a run is there before it."""
    channel: str
    lane: str
    """That of the deliveries which come from it."""
    ts: str = ""
    """Names its first message, once there is one."""
    uid: str = ""
    told: int = 0
    """How many milestones of the run with that uid it is past."""
    held_until: float = 0


@dataclass
class Post:
    key: str
    ts: str = ""
    uid: str = ""
    call: str = ""
    """The run and the call that its buttons answer."""
    blocks: str = ""
    """The message as JSON, for as long as it has buttons."""
    at: float = field(default_factory=time.time)


def drop_threads(db: sql.Connection, family: str) -> None:
    ids = sql.select(runs.c.id).where(runs.c.family == family)
    db.execute(posts.delete().where(posts.c.thread.in_(ids)))
    db.execute(threads.delete().where(threads.c.run.in_(ids)))


class Threads:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, thread: Thread) -> None:
        """Unless its run has one."""
        self._database.change(self._database.insert_new(threads), vars(thread))

    def remove(self, run_id: str) -> None:
        self._database.change(threads.delete().filter_by(run=run_id))

    def of_run(self, run_id: str) -> Thread | None:
        return self._find(run=run_id)

    def at(self, channel: str, ts: str) -> Thread | None:
        return self._find(channel=channel, ts=ts)

    def hold(self, run_id: str) -> Thread | None:
        """The thread, unless another is posting to it."""
        free = threads.update().where(threads.c.run == run_id, threads.c.held_until < time.time())
        is_held = self._database.write(lambda db: db.execute(free.values(held_until=_lease())).rowcount)
        return self.of_run(run_id) if is_held else None

    def keep(self, thread: Thread, post: Post | None = None, *, lets_go: bool = False) -> bool:
        """Gives whether it was still held. What was posted is noted either way."""
        until = 0 if lets_go else _lease()
        own = threads.update().filter_by(run=thread.run, held_until=thread.held_until)

        def write(db: sql.Connection) -> bool:
            if post and db.scalar(sql.select(threads.c.run).filter_by(run=thread.run).with_for_update()):
                db.execute(posts.delete().filter_by(thread=thread.run, key=post.key))
                db.execute(posts.insert().values(thread=thread.run, **vars(post)))
            return bool(db.execute(own.values(vars(thread) | {"held_until": until})).rowcount)

        if is_held := self._database.write(write):
            thread.held_until = until
        return is_held

    def post(self, run_id: str, key: str) -> Post | None:
        return next(iter(self._posts(run_id, posts.c.key == key)), None)

    def with_buttons(self, run_id: str) -> list[Post]:
        return self._posts(run_id, posts.c.blocks != "")

    def _posts(self, run_id: str, where: sql.ColumnElement[bool]) -> list[Post]:
        query = sql.select(*posts.c[1:]).where(posts.c.thread == run_id, where).order_by(posts.c.at)
        return [Post(**row._mapping) for row in self._database.rows(query)]

    def _find(self, **values: str) -> Thread | None:
        rows = self._database.rows(threads.select().filter_by(**values))
        return Thread(**rows[0]._mapping) if rows else None


def _lease() -> float:
    return time.time() + _LEASE_SECONDS
