"""Refunds. The file ledger.txt stands in for a payment provider."""

from pathlib import Path

from perdure import NotHappened, ToolContext, ToolError, tool

ORDERS = {"A-17": {"item": "desk lamp", "cents": 9000}, "B-02": {"item": "bulb", "cents": 450}}


def ledger(context: ToolContext) -> Path:
    (path := context.workspace / "ledger.txt").touch()
    return path


@tool(effect="read")
def find_order(number: str) -> dict[str, object]:
    """Look up an order by its number, such as "A-17". Gives its item and its price in cents."""
    if number not in ORDERS:
        raise ToolError(f"There is no order {number}. Ask the customer to check the number.")
    return ORDERS[number]


@tool(effect="read")
def list_refunds(context: ToolContext, order: str) -> list[int]:
    """List the refunds that the payment provider has made for an order, in cents."""
    rows = [line.split() for line in ledger(context).read_text().splitlines()]
    return [int(cents) for _, number, cents in rows if number == order]


@tool(approval=lambda cents, **_: cents > 5000)
def refund(context: ToolContext, order: str, cents: int) -> str:
    """Refund all or part of an order."""
    find_order(order)
    with ledger(context).open("a") as file:
        file.write(f"{context.call_key} {order} {cents}\n")
    return f"Refunded {cents} cents."


@refund.reconcile
def find_refund(context: ToolContext, order: str, cents: int) -> str:
    if context.call_key not in ledger(context).read_text():
        raise NotHappened
    return f"Refunded {cents} cents."
