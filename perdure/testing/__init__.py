"""A kit for testing agents and tools on a real Temporal server, with a scripted model.

Add `pytest_plugins = ["perdure.testing.fixtures"]` to your conftest.py for the `stack` fixture.
"""

from .model import Raw, Reply, Request, ScriptedModel, call, error, say, think
from .stack import Stack, Worker, until

__all__ = ["Raw", "Reply", "Request", "ScriptedModel", "Stack", "Worker", "call", "error", "say", "think", "until"]
