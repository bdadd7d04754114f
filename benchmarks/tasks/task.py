"""What a task is, to the runners and to the judge."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

Effect = tuple[Any, ...]
"""A tool's name and its arguments, or a file's path and its words."""


class World(Protocol):
    """What one run acts on. It is judged by what it holds afterwards, and never by a runner's own record."""

    folder: Path
    reads: tuple[str, ...]
    """The tools that change nothing."""

    def functions(self) -> list[Callable[..., Any]]:
        """Its tools. They raise `ToolError`."""

    def is_right(self, answer: str) -> bool: ...

    def wrong_effects(self) -> list[Effect]:
        """Those that the task's solution does not have."""


@dataclass
class Task:
    id: str
    text: str
    start: Callable[[Path], World]
    """Makes a fresh world in an empty folder."""
