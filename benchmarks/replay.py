"""What a case costs in time, among 20 and among 200."""

import asyncio
import time

from perdure import Agent, tool
from perdure.testing import Stack, call
from perdure.testing.isolation import scratch_world

SIZES = (20, 200)
ROUNDS = 3
used: list[str] = []


@tool(effect="read")
def find_invoice(number: int) -> dict[str, object]:
    """An invoice."""
    used.append("find_invoice")
    return {"number": number, "cents": 100 * number, "text": "Lamps, fitted. " * 60}


@tool
def pay(number: int, cents: int, note: str) -> str:
    """Pay."""
    used.append("pay")
    return "Paid."


def script(request):
    number = int(request.messages[1]["content"].split()[-1])
    paying = call("pay", number=number, cents=100 * number, note="For the lamps.")
    return [call("find_invoice", number=number), paying, "Paid."][request.turn]


async def main(stack: Stack) -> None:
    agent = Agent(name=stack.name, tools=[find_invoice, pay], model={"context_window": 32_000}, folder=stack.folder)
    async with stack:
        stack.model.script = script
        await stack.serve(agent)
        for first in range(0, SIZES[-1], 10):
            await asyncio.gather(*(stack.run(f"Pay invoice {number + 1}") for number in range(first, first + 10)))
        used.clear()
        seconds: dict[int, list[float]] = {size: [] for size in SIZES}
        for size in SIZES * ROUNDS:
            began = time.perf_counter()
            found = await stack.client.replay(agent=agent, limit=size)
            seconds[size].append((time.perf_counter() - began) / size)
            assert found.counts == {"same": size}, found.counts
    assert not used
    for size in SIZES:
        print(f"{size} cases, all the same, no tool run: {min(seconds[size]) * 1000:.0f} ms each")
    print(f"many against few: {min(seconds[SIZES[1]]) / min(seconds[SIZES[0]]):.2f} times")


if __name__ == "__main__":
    with scratch_world() as (folder, model):
        asyncio.run(main(Stack(folder, model)))
