"""Temporal's edge: thin functions that call `perdure.engine`."""

from .agent import AgentActivities

__all__ = ["AgentActivities"]
