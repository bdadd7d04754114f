"""Long-term memory across an agent's runs."""

import asyncio
from collections import defaultdict
from copy import copy
from typing import TYPE_CHECKING, Annotated, Self

from pydantic import Field

from perdure.log import logger
from perdure.models.faults import Fault
from perdure.protocol.text import preview
from perdure.store.memories import Memories, Memory, MemoryKind
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.tool import Tool, ToolContext, from_function

if TYPE_CHECKING:
    from perdure.models.endpoint import Endpoint

MAX_MEMORY_CHARS = 1000
QUESTION_CHARS = 400
"""How much of a run's question is remembered with its answer."""
_RECALLED = 5
_PROFILE = 20
_EMBEDDED_AT_ONCE = 64
_EMBEDDING_SECONDS = 30
_RANK_DAMPING = 10


class LongTermMemory:
    def __init__(self, memories: Memories, agent: str, embedder: "Endpoint | None", label: str | None = None) -> None:
        """`label` is the one that the agent's memories are scoped by."""
        self._memories, self._agent, self._embedder, self._label = memories, agent, embedder, label
        self._scope = ""

    def of(self, run: RunContext) -> Self:
        """The memories that this run may see. One that began before its agent had a scope sees only its own."""
        scoped, names = copy(self), sorted({*run.scopes, *filter(None, [self._label])})
        scoped._scope = "\n".join(f"{name}={run.labels.get(name) or f'(none) {run.uid}'}" for name in names)
        return scoped

    async def keep(self, kind: MemoryKind, text: str, run_id: str) -> None:
        await in_thread(self._memories.add, self._agent, kind, text, run_id, self._scope)

    async def keep_run(self, run_id: str, task: str, answer: str) -> None:
        await self.keep("run", f"Task: {preview(task, QUESTION_CHARS)} Answer: {preview(answer, 580)}", run_id)

    async def profile(self) -> list[Memory]:
        return (await in_thread(self._memories.latest, self._agent, "preference", _PROFILE, self._scope))[::-1]

    async def search(self, query: str) -> list[Memory]:
        """The best by words and by meaning, merged by their ranks."""
        by_words = await in_thread(self._memories.by_words, self._agent, query, 2 * _RECALLED, self._scope)
        scores: dict[str, float] = defaultdict(float)
        found = {}
        for ranking in (by_words, await self._by_meaning(query)):
            for rank, memory in enumerate(ranking):
                scores[memory.id] += 1 / (_RANK_DAMPING + rank)
                found[memory.id] = memory
        return sorted(found.values(), key=lambda memory: -scores[memory.id])[:_RECALLED]

    async def _by_meaning(self, query: str) -> list[Memory]:
        """Memories are embedded here, on demand, so that neither an outage nor a change of model loses one."""
        if not (embedder := self._embedder):
            return []
        memories, agent, name = self._memories, self._agent, embedder.name
        try:
            async with asyncio.timeout(_EMBEDDING_SECONDS):
                while batch := await in_thread(memories.without_embedding, agent, name, _EMBEDDED_AT_ONCE, self._scope):
                    for memory, vector in zip(batch, await embedder.embed([each.text for each in batch]), strict=True):
                        await in_thread(memories.set_embedding, memory.id, name, vector)
                [vector] = await embedder.embed([query[:MAX_MEMORY_CHARS]])
        except (Fault, TimeoutError) as error:
            logger.warning("recalling by words alone", why=str(error) or "embedding took too long")
            return []
        return await in_thread(memories.by_meaning, agent, name, vector, 2 * _RECALLED, self._scope)

    def tools(self) -> list[Tool]:
        async def remember(
            context: ToolContext,
            text: Annotated[str, Field(min_length=1, max_length=MAX_MEMORY_CHARS)],
            preference: bool = False,
        ) -> str:
            """Keep a fact for later runs. Set `preference` for how the user likes things done."""
            await self.of(context.internals.run).keep("preference" if preference else "fact", text, context.run_id)
            return "Remembered."

        async def recall(context: ToolContext, query: str) -> str:
            """Search what earlier runs remembered."""
            return "\n".join(f"- {memory.text}" for memory in await self.of(context.internals.run).search(query))

        return [from_function(remember, "idempotent"), from_function(recall, "read")]
