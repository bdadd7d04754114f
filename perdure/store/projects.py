"""The task queues of agents that have no name: where each agent was, and whose workers serve its queue now."""

from pathlib import Path
from typing import NamedTuple

import sqlalchemy as sql

from .database import Database
from .tables import projects, runs, snapshots


class Project(NamedTuple):
    queue: str
    place: str
    """The agent's file or, with none, its folder."""
    stamp: str
    """The file's size and time, which stay when it is moved."""
    heir: str
    """The queue whose workers serve this one too."""

    @property
    def title(self) -> str:
        """What a person knows it by."""
        place = Path(self.place)
        place = place.parent if self.stamp and place.stem == "agent" else place
        return f"default ({place.name}, in {place.parent})"


class Projects:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, Project]:
        return {row.queue: Project(*row) for row in self._database.rows(projects.select())}

    def add(self, project: Project) -> None:
        """The first one for a queue stands."""
        self._database.change(self._database.insert_new(projects), project._asdict())

    def put(self, project: Project) -> None:
        self.add(project)
        self._database.change(projects.update().filter_by(queue=project.queue), project._asdict())

    def last_run(self, queue: str) -> str | None:
        """The uid of the newest run there that a worker has opened."""
        query = sql.select(runs.c.uid).where(runs.c.queue == queue, runs.c.execution.is_not(None))
        return self._database.value(query.order_by(runs.c.created_at.desc()).limit(1))

    def last_workspace(self, queue: str) -> tuple[str, str] | None:
        """The newest one that a run there has changed, and the id that it is named after."""
        query = sql.select(snapshots.c.workspace, runs.c.origin).join(runs, runs.c.uid == snapshots.c.uid)
        query = query.where(runs.c.queue == queue).order_by(snapshots.c.at.desc()).limit(1)
        found = self._database.read(lambda db: db.execute(query).first())
        return (found.workspace, found.origin) if found else None
