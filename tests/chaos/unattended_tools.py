"""The tools of the scheduled runs. Their ledger is what the judge reads."""

import os
import time

from perdure import ToolContext, tool


def note(context, entry):
    with (context.workspace / "ledger").open("a") as file:
        file.write(f"{entry}\n")


@tool(effect="read")
def whoami(context: ToolContext) -> str:
    return context.run_id


@tool(key=None if os.environ.get("CHAOS_NO_KEY") else lambda order, **_: order)
def refund(context: ToolContext, order: str) -> str:
    time.sleep(0.5)
    note(context, f"refund:{order}")
    time.sleep(0.5)
    return f"paid:{order}"


@tool(approval=True)
def write_off(context: ToolContext) -> str:
    note(context, f"write_off:{context.run_id}")
    return "Written off."
