"""`make demo-crash`: the worker is killed in the middle of a payment, and the customer is still paid once."""

import asyncio
import shutil
import time
from pathlib import Path

from perdure.testing import ScriptedModel, Stack, call
from perdure.testing.isolation import scratch_world

TOOLS = Path(__file__).with_name("refunds") / "tools.py"


async def demonstrate(folder: Path, model: ScriptedModel) -> bool:
    def show_ledger() -> list[str]:
        lines = (folder / "ledger.txt").read_text().splitlines()
        print(*(f"     ledger.txt: {line}" for line in lines), sep="\n")
        return lines

    model.replies(call("refund", order="B-02", cents=450), lambda request: f"The provider says: {request.results[0]}")
    shutil.copy(TOOLS, folder)
    async with Stack(folder, model) as stack:
        stack.write_agent('tools = ["tools.py"]')
        worker = await stack.start_worker(kill_during="refund", moment="after")
        print(f'1. Worker {worker.process.pid} is up. Its task: "Refund order B-02."')
        run = await stack.submit("Refund order B-02.")
        await worker.exited()
        killed = time.monotonic()
        print("2. kill -9, at the worst moment: the money has moved, and nothing has recorded that.")
        show_ledger()
        worker = await stack.start_worker()
        print(f"3. Worker {worker.process.pid} finds the call claimed, with no result. It does not pay again:")
        print("   it asks the tool's reconcile hook, which finds the payment by the call's key.")
        status = await run.wait(60)
        print(f"4. {time.monotonic() - killed:.0f} s after the kill, the run has {status.status}: {status.answer}")
        return len(show_ledger()) == 1 and status.status == "completed"


if __name__ == "__main__":
    print("The model here is scripted. Temporal, the store, the workers and the kill are real.\n")
    with scratch_world() as world:
        paid_once = asyncio.run(demonstrate(*world))
    print("\nOne line in the ledger. The tool is in examples/refunds/tools.py." if paid_once else "\nThat went wrong.")
    raise SystemExit(not paid_once)
