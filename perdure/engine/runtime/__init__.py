"""What lives as long as the worker does: an agent with its models and tools, and the calls that are under way."""

from .agent import AgentRuntime

__all__ = ["AgentRuntime"]
