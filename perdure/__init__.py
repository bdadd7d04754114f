"""Perdure: a durable agent runner on Temporal. The names here are the whole public API, with `perdure.testing`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .agent import Agent as Agent
    from .client import Client as Client
    from .client import Run as Run
    from .errors import NotDelivered as NotDelivered
    from .errors import NotHappened as NotHappened
    from .errors import OutcomeUnknown as OutcomeUnknown
    from .errors import PerdureError as PerdureError
    from .errors import ToolError as ToolError
    from .errors import TryAgain as TryAgain
    from .protocol.status import RunStatus as RunStatus
    from .serving import serve as serve
    from .tools.tool import ToolContext as ToolContext
    from .tools.tool import tool as tool

# Loaded on first use: Temporal's workflow sandbox imports this file, and so does every command.
_HOMES = {
    "Agent": "agent",
    "Client": "client",
    "NotDelivered": "errors",
    "NotHappened": "errors",
    "OutcomeUnknown": "errors",
    "PerdureError": "errors",
    "Run": "client",
    "RunStatus": "protocol.status",
    "ToolContext": "tools.tool",
    "ToolError": "errors",
    "TryAgain": "errors",
    "serve": "serving",
    "tool": "tools.tool",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'perdure' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
