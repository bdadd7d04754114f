"""A schedule and its firings, as the client gives them."""

from datetime import datetime

from pydantic import BaseModel

from perdure.protocol.status import Status


class Firing(BaseModel):
    """One time at which a schedule was due, or was triggered."""

    at: datetime
    run: str | None = None
    """The id of the run that it started."""
    status: Status | None = None
    """That run's, unless it has been deleted."""
    cause: str | None = None
    """Why that run went wrong, if it did."""
    skipped: str | None = None
    """Why it started none."""
    rehearsal: bool = False
    """Whether its run is one."""


class Schedule(BaseModel):
    """A task that starts a run at set times."""

    name: str
    agent: str
    task: str
    cron: str | None = None
    tz: str | None = None
    every: float | None = None
    """In seconds."""
    rehearsal: bool = False
    """Whether the runs that it starts only note their effects."""
    paused: bool = False
    has_worker: bool = False
    next: list[datetime] = []
    """The next few firings. There are none while it is paused."""
    warnings: list[str] = []
    firings: list[Firing] = []
    """The latest, newest first."""
