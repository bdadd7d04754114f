"""Perdure. Compaction is off, by a window that nothing fills, unless BENCH_WINDOW names a smaller one."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import perdure
from benchmarks.speed.peers import MAX_TURNS, QUEUE, Run, Task, temporal_address
from benchmarks.speed.workload import fetch_page
from perdure.cli.logs import configure_logs


@asynccontextmanager
async def serve() -> AsyncIterator[Run]:
    async def run(task: Task) -> str:
        handle = await client.submit(task.prompt, agent=agent, id=task.run)
        if task.resume and not task.steps:
            await handle.resume("Say it again.")
        status = await handle.wait()
        return status.answer or status.waiting_for or status.detail

    configure_logs()
    os.environ |= {"TEMPORAL_ADDRESS": temporal_address(), "PERDURE_STORE": "sqlite:///state.sqlite"}
    agent = perdure.Agent(
        name=QUEUE,
        tools=[perdure.tool(effect="once" if os.environ.get("BENCH_EFFECT") == "once" else "read")(fetch_page), "ask"],
        model={"name": "bench", "context_window": int(os.environ.get("BENCH_WINDOW", 10**8))},
        budget={"steps": MAX_TURNS},
    )
    async with (
        perdure.serve(agent, metrics_address=os.environ.get("BENCH_METRICS")),
        await perdure.Client.connect() as client,
    ):
        yield run
