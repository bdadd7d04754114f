"""A bare Temporal workflow that streams each reply through `openai`, and keeps the messages in its history."""

import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta
from typing import Any

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import Worker

with workflow.unsafe.imports_passed_through():
    from openai import AsyncOpenAI

    from benchmarks.speed.peers import QUEUE, Run, temporal_address
    from benchmarks.speed.peers._temporal import workflow_runner
    from benchmarks.speed.peers.plain import TOOLS
    from benchmarks.speed.workload import fetch_page

TIMEOUT = timedelta(seconds=60)


class Activities:
    def __init__(self) -> None:
        self.model = AsyncOpenAI(max_retries=0)

    @activity.defn
    async def ask(self, messages: list[Any]) -> dict[str, Any]:
        text, calls = "", []
        stream = await self.model.chat.completions.create(model="bench", messages=messages, tools=TOOLS, stream=True)
        async for chunk in stream:
            text += chunk.choices[0].delta.content or ""
            calls += [call.to_dict() for call in chunk.choices[0].delta.tool_calls or []]
        return {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})

    @activity.defn
    async def fetch(self, arguments: str) -> str:
        return await fetch_page(**json.loads(arguments))


@workflow.defn
class Bare:
    @workflow.run
    async def run(self, prompt: str) -> str:
        messages: list[Any] = [{"role": "user", "content": prompt}]
        while True:
            messages.append(reply := await workflow.execute_activity("ask", messages, start_to_close_timeout=TIMEOUT))
            for call in reply.get("tool_calls", []):
                arguments = call["function"]["arguments"]
                page = await workflow.execute_activity("fetch", arguments, start_to_close_timeout=TIMEOUT)
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": page})
            if "tool_calls" not in reply:
                return str(reply["content"])


@asynccontextmanager
async def serve() -> AsyncIterator[Run]:
    client, own = await Client.connect(temporal_address()), Activities()
    async with Worker(client, task_queue=QUEUE, workflows=[Bare], activities=[own.ask, own.fetch]):
        yield workflow_runner(client, "Bare")
