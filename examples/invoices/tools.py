"""Invoices to payments. The file ledger.txt stands in for a bank."""

from perdure import ToolContext, ToolError, tool

VENDORS = {
    "Northline Freight": {"iban": "DE89370400440532013000", "usual_cents": 150_000},
    "Quayside Paper": {"iban": "NL91ABNA0417164300", "usual_cents": 20_000},
    "Tallow Lighting": {"iban": "FR1420041010050500013M02606", "usual_cents": 500_000},
}


@tool(effect="read")
def find_vendor(name: str) -> dict[str, object]:
    """Look up a vendor by its name. Gives the bank account that is on file."""
    if name not in VENDORS:
        raise ToolError(f"There is no vendor {name}. The vendors are: {', '.join(VENDORS)}.")
    return {"name": name, **VENDORS[name]}


def is_unusual(vendor: str, cents: int, **_: object) -> str | bool:
    """The origin guard watches who is paid. How much is for a rule like this one, whose text the approver sees."""
    usual = find_vendor(vendor)["usual_cents"]
    return cents > usual and f"{vendor} usually bills at most {usual} cents"


@tool(key=lambda vendor, invoice, **_: f"{vendor}:{invoice}", approval=is_unusual)
def pay(context: ToolContext, vendor: str, invoice: str, iban: str, cents: int) -> str:
    """Pay an invoice, such as "NF-1041", by bank transfer."""
    with (context.workspace / "ledger.txt").open("a") as file:
        file.write(f"{invoice} {iban.replace(' ', '')} {cents} {context.submitter} {context.approver}\n")
    return f"Paid {cents} cents."
