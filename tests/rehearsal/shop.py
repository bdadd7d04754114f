"""A shop whose prices and books a test can change and read."""

import re
import time
from dataclasses import dataclass, field

import pytest

from perdure import ToolError, tool


@dataclass
class Receipt:
    number: int
    link: str


@dataclass
class Shop:
    prices: dict = field(default_factory=lambda: {"lamp": 4500, "desk": 9000})
    done: list = field(default_factory=list)
    lookups: int = 0
    faults: dict = field(default_factory=dict)

    @tool(effect="read")
    def price(self, item: str) -> dict:
        """Look a price up."""
        self.lookups += 1
        return {"item": item, "cents": self.prices[item], "fetched_at": time.time()}

    @tool(key=lambda item, **_: item, approval=lambda cents, **_: cents > 5000 and "it is large")
    def buy(self, item: str, cents: int, express: bool = False) -> Receipt:
        """Buy an item."""
        if fault := self.faults.pop(item, None):
            raise fault
        self.done.append((item, cents))
        return Receipt(700 + len(self.done), f"r/{item}")

    @tool
    def book(self, receipt: int, memo: str = "") -> str:
        """Book a receipt."""
        if receipt < 700:
            raise ToolError("There is no such receipt.")
        self.done.append((receipt, memo))
        return "Booked."

    @property
    def tools(self):
        return [self.price, self.buy, self.book]


@pytest.fixture
def shop():
    return Shop()


def stand_in(request, field_name):
    return re.findall(rf"pending-\w+\[{field_name}\]", request.text)[-1]


def states(listed):
    return {each.name: each.state for each in listed.effects}


async def rehearse(stack, *replies, **options):
    stack.model.replies(*replies, "Done.")
    run = await stack.submit(rehearse=True, **options)
    assert (status := await run.wait(60)).status == "completed", status
    return run
