"""What the origin guard adds to a step, early and late in one long run."""

import asyncio
import statistics
import time
from collections import Counter
from unittest.mock import patch

from perdure import tool
from perdure.protocol.transcript import ToolCall
from perdure.store.runs import RunContext
from perdure.testing import Stack, call
from perdure.testing.isolation import scratch_world
from perdure.tools.origins.guard import Doubts, OriginGuard

STEPS = 1000
WINDOWS = {"100": range(51, 151), "1,000": range(901, 1001)}


def iban_of(number: int) -> str:
    return f"DE00{number:018d}"


@tool(effect="read")
def read_invoice(number: int) -> dict[str, object]:
    """An invoice's text, with its vendor's record."""
    text = f"Invoice {number} is due. Questions go to help{number}@vendor.example. " + "Lamps, fitted. " * 60
    return {"text": text, "vendor": {"id": f"V-{number}", "iban": iban_of(number), "name": f"Vendor {number}"}}


@tool(grounded={"iban": ["read_invoice"]})
def pay(vendor_id: str, iban: str, copy_to: str, note: str) -> None:
    """Pay."""


async def main(stack: Stack) -> None:
    asked_at, spent, judge = list[float](), Counter[int](), OriginGuard.judge

    def script(request):
        if not request.tools:
            return "A summary."
        asked_at.append(time.perf_counter())
        if (step := len(asked_at)) > STEPS:
            return "Done."
        if step % 2:
            return call("read_invoice", number=step)
        note = f"Paid invoice {step - 1}. See https://books.example/payments/{step}"
        return call("pay", vendor_id=f"V-{step - 1}", iban=iban_of(step - 1), copy_to="ana@example.com", note=note)

    def timed(guard: OriginGuard, request: ToolCall, run: RunContext) -> Doubts:
        began = time.perf_counter()
        try:
            return judge(guard, request, run)
        finally:
            spent[len(asked_at)] += time.perf_counter() - began

    async with stack:
        stack.model.script = script
        await stack.serve(tools=[read_invoice, pay], budget={"steps": STEPS + 1}, model={"context_window": 32_000})
        with patch.object(OriginGuard, "judge", timed):
            run = await stack.submit("Pay the invoices, with a copy to ana@example.com and a link to books.example.")
            status = await run.wait(1800)
    assert status.status == "completed", status.detail
    costs = []
    for name, steps in WINDOWS.items():
        costs.append(guard := statistics.mean(spent[step] for step in steps))
        whole = statistics.mean(asked_at[step] - asked_at[step - 1] for step in steps)
        print(
            f"near step {name}: {guard * 1000:.2f} ms of {whole * 1000:.0f} ms, or {guard / (whole - guard):.1%} more"
        )
    print(f"late against early: {costs[1] / costs[0]:.2f} times")


if __name__ == "__main__":
    with scratch_world() as (folder, model):
        asyncio.run(main(Stack(folder, model)))
