"""A kit for testing agents and tools on a real Temporal server, with a scripted model.

Add `pytest_plugins = ["perdure.testing.fixtures"]` to your conftest.py for the `stack` fixture.
"""

from .model import ScriptedModel
from .replaying import replay_tests
from .replies import Raw, Reply, call, error, say, think
from .requests import Request
from .stack import Stack, Worker, until

__all__ = [
    "Raw",
    "Reply",
    "Request",
    "ScriptedModel",
    "Stack",
    "Worker",
    "call",
    "error",
    "replay_tests",
    "say",
    "think",
    "until",
]
