"""Long-term memory across an agent's runs."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import Field

from perdure.agent import Agent
from perdure.errors import PerdureError
from perdure.log import logger
from perdure.models.faults import Fault
from perdure.protocol.budget import Usage
from perdure.protocol.text import preview
from perdure.store.memories import Memories, Memory, MemoryKind, Shelf
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.targets import no_targets
from perdure.tools.tool import Tool, ToolContext, from_function

MAX_MEMORY_CHARS = 1000
QUESTION_CHARS = 400
"""How much of a run's question is remembered with its answer."""
_RECALLED = 5
_PROFILE = 20
_EMBEDDED_AT_ONCE = 64
_EMBEDDING_SECONDS = 30
_RANK_DAMPING = 10


Embed = Callable[[RunContext, list[str]], Awaitable[tuple[list[list[float]], Usage]]]


@dataclass
class Embedder:
    name: str
    embed: Embed
    """Charges the run's caps. It raises `Fault`, or `PerdureError` if one of them is spent."""


@dataclass
class LongTermMemory:
    memories: Memories
    agent: Agent
    embedder: Embedder | None = None

    def of(self, run: RunContext) -> "RunMemory":
        """A run that began before its agent had a scope sees only its own."""
        names = self.agent.memory.parting(run.labels, run.scopes)
        scope = "\n".join(f"{name}={run.labels.get(name) or f'(none) {run.uid}'}" for name in names)
        shelf = Shelf(self.agent.name, scope, self.agent.project)
        if "batch" in run.labels and not (scope or self.agent.memory.scope):  # Each row may be another customer's.
            shelf = shelf._replace(scope=f"row={run.origin}", wider="")
        return RunMemory(self.memories, shelf, run, self.embedder)

    def tools(self) -> list[Tool]:
        async def remember(
            context: ToolContext,
            text: Annotated[str, Field(min_length=1, max_length=MAX_MEMORY_CHARS)],
            preference: bool = False,
        ) -> str:
            """Keep a fact for later runs. Set `preference` for how the user likes things done."""
            await self.of(context.internals.run).keep("preference" if preference else "fact", text)
            return "Remembered."

        async def recall(context: ToolContext, query: str) -> str:
            """Search what earlier runs remembered."""
            found = await (memory := self.of(context.internals.run)).search(query)
            context.internals.spent = memory.spent
            return "\n".join(each.line for each in found)

        return [
            from_function(remember, "idempotent", targets=no_targets),
            from_function(recall, "read", targets=no_targets, untrusted=True),
        ]


@dataclass
class RunMemory:
    """The memories that one run may see."""

    _memories: Memories
    _shelf: Shelf
    _run: RunContext
    _embedder: Embedder | None
    spent: Usage = field(default_factory=Usage)

    async def keep(self, kind: MemoryKind, text: str) -> None:
        await in_thread(self._memories.add, self._shelf, kind, text, self._run)

    async def keep_run(self, task: str, answer: str) -> None:
        await self.keep("run", f"Task: {preview(task, QUESTION_CHARS)} Answer: {preview(answer, 580)}")

    async def profile(self) -> list[Memory]:
        return (await in_thread(self._memories.preferences, self._shelf, _PROFILE))[::-1]

    async def search(self, query: str) -> list[Memory]:
        """The best by words and by meaning, merged by their ranks."""
        by_words = await in_thread(self._memories.by_words, self._shelf, query, 2 * _RECALLED)
        scores: dict[str, float] = defaultdict(float)
        found = {}
        for ranking in (by_words, await self._by_meaning(query)):
            for rank, memory in enumerate(ranking):
                scores[memory.id] += 1 / (_RANK_DAMPING + rank)
                found[memory.id] = memory
        return sorted(found.values(), key=lambda memory: (-scores[memory.id], -memory.created_at))[:_RECALLED]

    async def _by_meaning(self, query: str) -> list[Memory]:
        """Memories are embedded here, on demand, so that neither an outage nor a change of model loses one."""
        if not (embedder := self._embedder):
            return []
        memories, name = self._memories, embedder.name

        async def embed(texts: list[str]) -> list[list[float]]:
            vectors, usage = await embedder.embed(self._run, texts)
            self.spent += usage
            return vectors

        try:
            async with asyncio.timeout(_EMBEDDING_SECONDS):
                while batch := await in_thread(memories.without_embedding, self._shelf, name, _EMBEDDED_AT_ONCE):
                    for memory, vector in zip(batch, await embed([each.text for each in batch]), strict=True):
                        await in_thread(memories.set_embedding, memory.id, name, vector)
                [vector] = await embed([query[:MAX_MEMORY_CHARS]])
        except (Fault, TimeoutError, PerdureError) as error:
            logger.warning("recalling by words alone", why=str(error) or "embedding took too long")
            return []
        return await in_thread(memories.by_meaning, self._shelf, name, vector, 2 * _RECALLED)
