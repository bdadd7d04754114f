"""The activities of notifications."""

from collections.abc import Callable
from typing import Any

from perdure.engine.runtime import AgentRuntime


class NotificationActivities:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime

    def all(self) -> list[Callable[..., Any]]:
        return []
