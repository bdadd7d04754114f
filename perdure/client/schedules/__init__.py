"""Schedules: a run at set times."""

from .schedules import Schedules
from .shown import Firing, Schedule

__all__ = ["Firing", "Schedule", "Schedules"]
