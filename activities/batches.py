"""The activities of batches."""

from collections.abc import Callable
from typing import Any

from perdure.engine.runtime import AgentRuntime


class BatchActivities:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime

    def all(self) -> list[Callable[..., Any]]:
        return []
