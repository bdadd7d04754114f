"""A schedule's firings: what their workflow takes, and what becomes of them."""

from datetime import datetime

from .notices import Notice, Skips, notice_id
from .state import RunInput
from .values import Value

FIRING = "PerdureFiring"
NOT_STORED = "Temporal has the schedule, but the store lacks its task, as after a restore"
NOT_IN_TEMPORAL = "the store has the schedule, but this Temporal does not, so it never fires"


class ScheduleRef(Value):
    """The input of a firing. The task is in the store."""

    name: str
    uid: str
    store: str
    revision: int = 0
    """How often it has been edited."""

    @property
    def temporal_id(self) -> str:
        """Stores may share a namespace, and a name may be used again."""
        return f"{self.name}-{self.uid[:8]}"


class FireInput(Value):
    schedule: ScheduleRef
    at: datetime
    by_hand: bool = False


class Fired(Value):
    """What the workflow is to start."""

    run_id: str | None = None
    input: RunInput | None = None
    notice: Notice | None = None


class Handover(Value):
    """What one firing leaves for the next."""

    through: datetime | None = None
    """Each time up to this one has its run or its skip."""
    run: str | None = None
    """The latest run."""
    starter: str | None = None
    """The workflow that starts it."""
    untold: Skips | None = None
    quiet_until: datetime | None = None
    """Until then, further skips in a row are only counted."""


def alarm(schedule: ScheduleRef, cause: str, at: datetime) -> Notice:
    """That a schedule cannot fire. Its id is the same all day, so it is sent once a day."""
    skips = Skips(schedule=schedule.name, count=0, first=at, last=at, cause=cause)
    return Notice(id=notice_id(schedule.uid, cause, str(at.date())), event="skipped", skips=skips)
