"""The activities as Temporal sees them: thin functions that call `perdure.engine`."""

from collections.abc import Callable
from typing import Any

from perdure.engine.runtime import AgentRuntime

from .agent import AgentActivities
from .batches import BatchActivities
from .notifications import NotificationActivities
from .schedules import ScheduleActivities


def activities_of(runtime: AgentRuntime, searchable: bool) -> list[Callable[..., Any]]:
    """Each public method of these classes is one."""
    around_runs = BatchActivities(runtime), NotificationActivities(runtime), ScheduleActivities(runtime)
    groups = AgentActivities(runtime, searchable), *around_runs
    return [getattr(each, name) for each in groups for name in vars(type(each)) if not name.startswith("_")]
