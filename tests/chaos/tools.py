"""The tools of the chaos runs. Their ledger is what the judge reads."""

import asyncio
import time
from pathlib import Path

from perdure import tool


def note(entry):
    """Not by the workspace, which in a rehearsal is a copy."""
    with Path("ledger").open("a") as file:
        file.write(f"{entry}\n")


@tool
def pay(entry: str) -> str:
    time.sleep(0.3)
    note(entry)
    time.sleep(0.3)
    return entry


@tool(effect="idempotent")
def sync(entry: str) -> str:
    note(entry)
    time.sleep(0.2)
    return entry


@tool(approval=True)
def refund(entry: str) -> str:
    return pay(entry)


@tool(effect="read")
def quote(entry: str) -> dict:
    return {"cents": int(Path(f"price-{entry.split(':')[1]}").read_text()), "at": time.time()}


@tool(key=lambda entry, **_: entry)
def buy(entry: str, cents: int) -> str:
    return pay(entry)


@tool(effect="read")
async def hog(entry: str) -> str:
    """Takes more threads than the event loop's default pool has."""
    await asyncio.gather(*(asyncio.to_thread(time.sleep, 2) for _ in range(40)))
    note(entry)
    return entry
