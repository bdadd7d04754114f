"""Invoices to payments. The file books.csv stands in for the accounts, and ledger.txt for a bank."""

import csv

from perdure import ToolContext, ToolError, tool


@tool(effect="read")
def find_invoice(context: ToolContext, invoice: str) -> dict[str, object]:
    """Look up an invoice by its number. Gives its vendor, and what is due in cents."""
    with (context.workspace / "books.csv").open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            if row["invoice"] == invoice:
                return row | {"cents": int(row["cents"])}
    raise ToolError(f"There is no invoice {invoice}.")


@tool(key=lambda invoice, **_: invoice, approval=lambda cents, **_: cents > 100_000 and "it is over 1,000 euros")
def pay(context: ToolContext, invoice: str, cents: int) -> str:
    """Pay an invoice by bank transfer."""
    with (context.workspace / "ledger.txt").open("a") as file:
        file.write(f"{invoice} {cents}\n")
    return f"Paid, with the reference T-{context.call_key[:6]}."


@pay.rehearse
def would_pay(context: ToolContext, invoice: str, cents: int) -> str:
    find_invoice(context, invoice)
    return f"Paid, with the reference DRAFT-{invoice}."
