"""The tools of the chaos runs. Their ledger is what the judge reads."""

import asyncio
import time

from perdure import ToolContext, tool


def note(context, entry):
    with (context.workspace / "ledger").open("a") as file:
        file.write(f"{entry}\n")


@tool
def pay(context: ToolContext, entry: str) -> str:
    time.sleep(0.3)
    note(context, entry)
    time.sleep(0.3)
    return entry


@tool(effect="idempotent")
def sync(context: ToolContext, entry: str) -> str:
    note(context, entry)
    time.sleep(0.2)
    return entry


@tool(approval=True)
def refund(context: ToolContext, entry: str) -> str:
    return pay(context, entry)


@tool(effect="read")
async def hog(context: ToolContext, entry: str) -> str:
    """Takes more threads than the event loop's default pool has."""
    await asyncio.gather(*(asyncio.to_thread(time.sleep, 2) for _ in range(40)))
    note(context, entry)
    return entry
