"""OpenAI Agents SDK on Temporal, set up as in the README of temporalio-openai-agents."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.contrib.workflow_streams import WorkflowStream
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from agents import Agent, OpenAIProvider, Runner
    from openai import AsyncOpenAI
    from temporalio.openai_agents import ModelActivityParameters, OpenAIAgentsPlugin
    from temporalio.openai_agents.workflow import activity_as_tool

    from benchmarks.speed import workload
    from benchmarks.speed.peers import MAX_TURNS, QUEUE, STREAMS, Run, as_parts, temporal_address
    from benchmarks.speed.peers._temporal import workflow_runner


@activity.defn
async def fetch_page(page: int, size: int) -> str:
    """Fetch one page of the document."""
    return await workload.fetch_page(page, size)


@workflow.defn
class OpenAIAgent:
    def __init__(self) -> None:
        self.stream = WorkflowStream() if STREAMS else None

    @workflow.run
    async def run(self, prompt: str) -> str:
        # Tools have no default timeout; 10 s is the README's example.
        tool = activity_as_tool(fetch_page, start_to_close_timeout=timedelta(seconds=10))
        agent = Agent(name="bench", model="bench", tools=[tool])
        if not STREAMS:
            return str((await Runner.run(agent, as_parts(prompt), max_turns=MAX_TURNS)).final_output)
        result = Runner.run_streamed(agent, as_parts(prompt), max_turns=MAX_TURNS)
        async for _ in result.stream_events():
            pass
        return str(result.final_output)


@asynccontextmanager
async def serve() -> AsyncIterator[Run]:
    provider = OpenAIProvider(openai_client=AsyncOpenAI(max_retries=0), use_responses=False)
    streaming = ModelActivityParameters(streaming_topic="events") if STREAMS else None
    plugin = OpenAIAgentsPlugin(model_params=streaming, model_provider=provider)
    client = await Client.connect(temporal_address(), plugins=[plugin])
    async with Worker(client, task_queue=QUEUE, workflows=[OpenAIAgent], activities=[fetch_page]):
        yield workflow_runner(client, "OpenAIAgent")
