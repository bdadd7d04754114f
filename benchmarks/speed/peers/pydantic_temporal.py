"""Pydantic AI on Temporal, with the `TemporalDurability` capability at its defaults."""

from collections.abc import AsyncIterable, AsyncIterator
from contextlib import asynccontextmanager

from temporalio import workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    # Imported up front: left to the first workflow task, it can trip the 2 s deadlock detector.
    import pydantic_ai.models.openai  # noqa: F401
    from pydantic_ai import Agent, UsageLimits
    from pydantic_ai.durable_exec.temporal import PydanticAIPlugin, PydanticAIWorkflow, TemporalDurability

    from benchmarks.speed.peers import MAX_TURNS, QUEUE, STREAMS, Run, temporal_address
    from benchmarks.speed.peers._temporal import workflow_runner
    from benchmarks.speed.workload import fetch_page


async def drain(_: object, events: AsyncIterable[object]) -> None:
    """With a handler it streams."""
    async for _event in events:
        pass


durability = TemporalDurability(event_stream_handler=drain if STREAMS else None)
agent = Agent("openai-chat:bench", name="bench", tools=[fetch_page], capabilities=[durability])


@workflow.defn
class PydanticAgent(PydanticAIWorkflow):
    __pydantic_ai_agents__ = [agent]

    @workflow.run
    async def run(self, prompt: str) -> str:
        return (await agent.run(prompt, usage_limits=UsageLimits(request_limit=MAX_TURNS))).output


@asynccontextmanager
async def serve() -> AsyncIterator[Run]:
    client = await Client.connect(temporal_address(), plugins=[PydanticAIPlugin()])
    async with Worker(client, task_queue=QUEUE, workflows=[PydanticAgent]):
        yield workflow_runner(client, "PydanticAgent")
