"""A payment tool that remembers what it paid, and people to use it."""

from perdure import OutcomeUnknown, ToolContext, ToolError, tool

FINANCE = {"approvers": ["finance"]}


class Bank:
    def __init__(self):
        self.paid, self.contexts, self.troubles = [], [], []

    @tool(key=lambda invoice, **_: invoice)
    def pay(self, context: ToolContext, invoice: str, cents: int) -> str:
        """Pay an invoice."""
        if self.troubles:
            raise {"unknown": OutcomeUnknown, "declined": ToolError}[self.troubles.pop(0)]("The bank said no.")
        self.paid.append(cents)
        self.contexts.append(context)
        return f"Paid {cents}."


async def person(host, name, *roles, **rights):
    """A client for a new token's owner. `host` is the `stack` or the `engine`."""
    return await host.client.with_token(await host.client.tokens.add(name, roles=roles, **rights))


def as_seen_by(client, run):
    return type(run)(client.backend, run.id)
