import pytest

from perdure import tool


class Shop:
    """Tools that note each use of their code."""

    def __init__(self):
        self.used, self.balance = [], 100

        @tool(effect="read")
        def find_order(order: str) -> dict:
            """An order."""
            self.used.append("find_order")
            return {"order": order, "cents": 9000, "email": "ana@example.com"}

        @tool(effect="read")
        def balance() -> int:
            """What is left."""
            self.used.append("balance")
            self.balance -= 1
            return self.balance

        @tool(
            key=lambda order, cents, **_: self.used.append("key") or f"{order} {cents} {len(self.used)}",
            approval=lambda cents, **_: self.used.append("approval") or cents > 9000,
        )
        def refund(order: str, cents: int, currency: str = "EUR", note: str = "") -> dict:
            """Refund."""
            self.used.append("refund")
            return {"receipt": f"R-{order}"}

        @tool
        def mail(to: str, body: str) -> None:
            """Write."""
            self.used.append("mail")

        self.tools = [find_order, balance, refund, mail]


@pytest.fixture
async def shop(engine):
    shop = Shop()
    await engine.serve(tools=[*shop.tools, "ask", "sleep", "delegate", "code", "files", "terminal", "plan"])
    return shop


@pytest.fixture
def replay(engine):
    async def replay(*replies, **options):
        """The one case of the agent's, with the model's replies from here on."""
        if replies:
            engine.model.replies(*replies)
        [case] = (await engine.client.replay(**{"agent": engine.agent} | options)).cases
        return case

    return replay
