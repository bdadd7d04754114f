"""Perdure: a durable agent runner on Temporal. The names here are the whole public API, with `perdure.testing`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .agent import Agent as Agent
    from .agent import load_agent as load_agent
    from .client import CallResult as CallResult
    from .client import Client as Client
    from .client import Forked as Forked
    from .client import Run as Run
    from .client.batches import Batch as Batch
    from .client.batches import BatchResult as BatchResult
    from .client.outside import Delivered as Delivered
    from .client.schedules import Firing as Firing
    from .client.schedules import Schedule as Schedule
    from .errors import NotDelivered as NotDelivered
    from .errors import NotFound as NotFound
    from .errors import NotHappened as NotHappened
    from .errors import OutcomeUnknown as OutcomeUnknown
    from .errors import PerdureError as PerdureError
    from .errors import ToolError as ToolError
    from .errors import TryAgain as TryAgain
    from .errors import Unavailable as Unavailable
    from .protocol.budget import Usage as Usage
    from .protocol.status import RunStatus as RunStatus
    from .protocol.transcript import Stage as Stage
    from .protocol.transcript import ToolCall as ToolCall
    from .protocol.waits import Pending as Pending
    from .record.changes import ChangedFile as ChangedFile
    from .record.changes import Diff as Diff
    from .record.events import CallEvent as CallEvent
    from .record.events import CommandEvent as CommandEvent
    from .record.events import EndEvent as EndEvent
    from .record.events import NoteEvent as NoteEvent
    from .record.events import ReplyEvent as ReplyEvent
    from .record.events import ResultEvent as ResultEvent
    from .record.events import RunEvent as RunEvent
    from .record.events import TextEvent as TextEvent
    from .record.events import WaitEvent as WaitEvent
    from .record.story import CallRecord as CallRecord
    from .record.story import Note as Note
    from .record.story import Step as Step
    from .record.story import Story as Story
    from .serving import serve as serve
    from .snapshots.restore import Undone as Undone
    from .store.commands import Command as Command
    from .store.memories import Memory as Memory
    from .store.tokens import Person as Person
    from .tools.images import Image as Image
    from .tools.tool import Tool as Tool
    from .tools.tool import ToolContext as ToolContext
    from .tools.tool import tool as tool
    from .tools.waiting import WaitFor as WaitFor

# Loaded on first use: Temporal's workflow sandbox imports this file, and so does every command.
_HOMES = {
    "Agent": "agent",
    "Batch": "client.batches",
    "BatchResult": "client.batches",
    "CallRecord": "record.story",
    "CallResult": "client",
    "ChangedFile": "record.changes",
    "Client": "client",
    "Command": "store.commands",
    "Delivered": "client.outside",
    "Diff": "record.changes",
    "Firing": "client.schedules",
    "Forked": "client",
    "Image": "tools.images",
    "Memory": "store.memories",
    "NotDelivered": "errors",
    "NotFound": "errors",
    "NotHappened": "errors",
    "Note": "record.story",
    "OutcomeUnknown": "errors",
    "Pending": "protocol.waits",
    "PerdureError": "errors",
    "Person": "store.tokens",
    "Run": "client",
    "RunStatus": "protocol.status",
    "Schedule": "client.schedules",
    "Stage": "protocol.transcript",
    "Step": "record.story",
    "Story": "record.story",
    "Tool": "tools.tool",
    "ToolCall": "protocol.transcript",
    "ToolContext": "tools.tool",
    "ToolError": "errors",
    "TryAgain": "errors",
    "Unavailable": "errors",
    "Undone": "snapshots.restore",
    "Usage": "protocol.budget",
    "WaitFor": "tools.waiting",
    "load_agent": "agent",
    "serve": "serving",
    "tool": "tools.tool",
}
_HOMES |= dict.fromkeys(
    "CallEvent CommandEvent EndEvent NoteEvent ReplyEvent ResultEvent RunEvent TextEvent WaitEvent".split(),
    "record.events",
)
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'perdure' has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
