"""The activities as Temporal sees them: thin functions that call `perdure.engine`."""

from .agent import AgentActivities

__all__ = ["AgentActivities"]
