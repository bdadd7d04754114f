import csv
from decimal import Decimal

from perdure import ToolContext, tool


@tool(effect="read")
def total_claims(context: ToolContext, category: str) -> str:
    """Add up the expense claims of one category."""
    with (context.workspace / "claims.csv").open(encoding="utf-8-sig") as file:
        amounts = [Decimal(row["amount"]) for row in csv.DictReader(file) if row["category"] == category.lower()]
    return f"The {len(amounts)} {category} claims total ${sum(amounts)}."
