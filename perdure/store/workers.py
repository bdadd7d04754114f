"""The workers' pulses: which are alive, what they serve, and which of the workflow's moves they all know."""

import time
from collections.abc import Collection, Sequence
from typing import NamedTuple

import sqlalchemy as sql

from perdure.protocol.activities import top_queue
from perdure.protocol.patches import Patch

from . import tables
from .database import Database
from .filters import HOSTED_PREFIX
from .schema import TooOld, check_readable
from .tables import patches, workers

_SERVED_SECONDS = 15
"""A worker counts for this long after its end, which bridges a restart."""
_GONE_SECONDS = 30
"""New moves shut an older worker out for good, so they wait for longer than its restart would take."""
_LOOKING_SECONDS = 130
"""A frozen worker's last polls stay open for a minute, and may be given tasks. Later, Temporal's timeout has them."""
_TOO_OLD = "has runs that make moves of a newer one"


class Station(NamedTuple):
    """A worker at one of its queues."""

    identity: str
    queue: str
    cluster: str
    patience: float
    """The silence after which it counts as dead."""
    label: str = ""
    """The one that each of the queue's runs must have."""


class Other(NamedTuple):
    station: Station
    lapse: float
    """When it counts as dead, unless it pulses before."""
    looked_at: float

    @property
    def look_at(self) -> float:
        """When its attempts are next to be looked for: at once, and then after pauses that double."""
        return self.lapse if self.looked_at < self.lapse else 2 * self.looked_at - self.lapse + 1


class Heard(NamedTuple):
    """What a worker learns with a pulse."""

    patches: frozenset[str]
    """Those that runs may use."""
    others: list[Other]
    """Those that are alive, or were lately."""
    at: float
    steady_since: float
    """The end of its own last silence, which may have been everyone's."""


_STATION = workers.c[*Station._fields]
_LAPSE = workers.c.seen_at + workers.c.patience
_PULSE = workers.update().where(workers.c.identity == sql.bindparam("i"), workers.c.queue == sql.bindparam("q"))
_LATELY = sql.select(*_STATION, workers.c.patches, workers.c.looked_at, _LAPSE.label("lapse")).where(
    sql.bindparam("now") - _LOOKING_SECONDS < _LAPSE
)
_IN_USE = sql.select(patches.c.name)


class Workers:
    def __init__(self, database: Database) -> None:
        self._database, self._add_patch = database, database.insert_new(patches)

    def join(self, stations: Sequence[Station]) -> Heard:
        """Each queue keeps its last worker's row, which shows that it was ever served."""
        is_replaced = workers.c.queue.in_([each.queue for each in stations]) | workers.c.queue.startswith(HOSTED_PREFIX)
        self._database.change(workers.delete().where(is_replaced, time.time() - _LOOKING_SECONDS > _LAPSE))
        return self.pulse(stations)

    def pulse(self, stations: Sequence[Station], full: Collection[str] = (), last: Heard | None = None) -> Heard:
        """`full` are the queues at which it takes no more work. Raises `TooOld`."""

        def write(db: sql.Connection) -> Heard:
            check_readable(db)
            now, in_use = time.time(), set(db.scalars(_IN_USE))
            steady_since = last.steady_since if last else 0
            if last and now - last.at > min(each.patience for each in stations) / 2:
                steady_since = now
            for each in stations:
                news = {"seen_at": now, "is_full": each.queue in full}
                if not db.execute(_PULSE, {"i": each.identity, "q": each.queue, **news}).rowcount:
                    self._database.lock(db, "patches")
                    knows = {"revision": tables.REVISION, "patches": " ".join(Patch)}
                    db.execute(workers.insert(), {**each._asdict(), **knows, **news, "looked_at": 0})
                    in_use = set(db.scalars(_IN_USE))
            if not in_use <= set(Patch):
                raise TooOld(_TOO_OLD)
            if in_use < set(Patch):
                self._database.lock(db, "patches")
            rows = db.execute(_LATELY, {"now": now}).all()
            present = (row.patches.split() for row in rows if row.lapse > now - _GONE_SECONDS)
            known_to_all = set(Patch).intersection(*present) if steady_since < now - _GONE_SECONDS else set()
            for name in known_to_all - in_use:
                db.execute(self._add_patch, {"name": str(name)})
            others = [row for row in rows if row.identity != stations[0].identity]
            return Heard(
                frozenset(in_use | known_to_all),
                [Other(Station(*row[: len(_STATION)]), row.lapse, row.looked_at) for row in others],
                now,
                steady_since,
            )

        return self._database.write(write)

    def take_look(self, dead: Other) -> bool:
        """Whether this look at a dead worker's attempts is the caller's to make."""
        update = _PULSE.where(workers.c.looked_at < dead.look_at, dead.look_at >= _LAPSE)
        given = {"i": dead.station.identity, "q": dead.station.queue, "looked_at": time.time()}
        return bool(self._database.write(lambda db: db.execute(update, given).rowcount))

    def served(self) -> dict[str, str]:
        """The queues that runs can be submitted to, each with the label that they need."""
        rows = self._database.rows(sql.select(*_STATION).where(_is_lately_seen()).order_by(workers.c.queue))
        is_top = (row for row in rows if row.queue == top_queue(row.queue))
        return {row.queue: row.label for row in is_top if not row.queue.startswith(HOSTED_PREFIX)}

    def was_served(self, queue: str) -> bool:
        return bool(self._database.value(sql.select(workers.c.queue).where(workers.c.queue == queue)))

    def is_busy(self, queue: str) -> bool:
        """Temporal cannot tell a full worker from none."""
        is_full = sql.select(workers.c.queue).where(workers.c.queue == queue, workers.c.is_full, _is_lately_seen())
        return bool(self._database.value(is_full))


def _is_lately_seen() -> sql.ColumnElement[bool]:
    return workers.c.seen_at > time.time() - _SERVED_SECONDS
