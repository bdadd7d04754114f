"""The customer comes from the run's labels, never from the model, so no message can reach another's orders."""

from perdure import NotHappened, ToolContext, ToolError, tool


@tool(effect="read")
def get_order(context: ToolContext, order: str) -> dict[str, int]:
    """Look up one of this customer's orders."""
    query = "SELECT cents FROM orders WHERE customer = ? AND number = ?"
    if not (found := context.deps.query(query, context.labels["customer"], order)):
        raise ToolError(f"This customer has no order {order}.")
    return {"cents": found[0][0]}


@tool(approval=lambda cents, **_: cents > 5000)
def refund(context: ToolContext, order: str, cents: int) -> str:
    """Refund all or part of an order."""
    if not 0 < cents <= get_order(context, order)["cents"]:
        raise ToolError("That is not a part of the order's price.")
    values = context.call_key, context.labels["customer"], order, cents
    context.deps.query("INSERT INTO refunds VALUES (?, ?, ?, ?)", *values)
    return f"Refunded {cents} cents."


@refund.reconcile
def find_refund(context: ToolContext, order: str, cents: int) -> str:
    if not context.deps.query("SELECT 1 FROM refunds WHERE reference = ?", context.call_key):
        raise NotHappened
    return f"Refunded {cents} cents."
