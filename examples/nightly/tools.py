"""Returns and their refunds. The file ledger.txt stands in for a payment provider."""

import csv

from perdure import ToolContext, ToolError, tool


@tool(effect="read")
def list_returns(context: ToolContext) -> dict[str, int]:
    """List the orders that were returned this week, each with its price in cents."""
    with (context.workspace / "returns.csv").open(encoding="utf-8-sig", newline="") as file:
        return {row["order"]: int(row["cents"]) for row in csv.DictReader(file)}


# A return stays on the list all week. The key is what keeps tonight's run from repeating last night's refund.
@tool(key=lambda order, **_: order, approval=lambda cents, **_: cents > 5000)
def refund(context: ToolContext, order: str, cents: int) -> str:
    """Refund a returned order in full."""
    if list_returns(context).get(order) != cents:
        raise ToolError(f"There is no return of {order} for {cents} cents. See list_returns.")
    with (context.workspace / "ledger.txt").open("a") as file:
        file.write(f"{order} {cents}\n")
    return f"Refunded {cents} cents."
