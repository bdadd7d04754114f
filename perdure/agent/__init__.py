"""An agent's settings, from a file or from Python."""

from .loading import load_agent, load_module
from .settings import Agent

__all__ = ["Agent", "load_agent", "load_module"]
