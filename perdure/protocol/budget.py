"""What a run may spend, and what it has spent."""

from typing import Annotated, Literal, Self

from pydantic import ConfigDict, Field

from .text import Seconds, count
from .values import Value

Limit = Literal["steps", "tokens", "usd", "time"]
Count = Annotated[int, Field(gt=0, le=10**15, strict=True)]
Dollars = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Budget(Value):
    """Limits as a person writes them. `None` means that this one is not given."""

    model_config = ConfigDict(extra="forbid")

    steps: Count | None = None
    tokens: Count | None = None
    usd: Dollars | None = None
    time: Seconds | None = None

    def amounts(self) -> "Amounts":
        given: dict[Limit, float | None] = {"steps": self.steps, "tokens": self.tokens, "usd": self.usd}
        given["time"] = self.time
        return {limit: amount for limit, amount in given.items() if amount is not None}


Amounts = dict[Limit, float]
"""An amount for each limit that applies."""


class Usage(Value):
    """What a run, a step or a request has spent."""

    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    """The part of the input that the provider read from its cache."""
    cache_write_tokens: int = 0
    """The part of the input that the provider wrote to its cache, at a higher price."""
    reasoning_tokens: int = 0
    """The part of the output that was reasoning."""
    usd: float | None = None
    """`None` when no price is known, which is not the same as free."""
    seconds: float = 0
    estimated: bool = False

    @property
    def tokens(self) -> int:
        """Input and output together."""
        return self.input_tokens + self.output_tokens

    def of(self, limit: Limit) -> float:
        """The amount that counts against this limit."""
        return {"steps": self.steps, "tokens": self.tokens, "usd": self.usd or 0, "time": self.seconds}[limit]

    def out_of(self, limit: Limit, amount: float) -> str:
        """Such as `3/90 steps`."""
        return f"{describe(limit, self.of(limit)).split()[0]}/{describe(limit, amount)}"

    def __add__(self, other: Self) -> "Usage":
        priced = self.usd is not None or other.usd is not None
        return Usage(
            steps=self.steps + other.steps,
            input_tokens=self.input_tokens + other.input_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            cached_tokens=self.cached_tokens + other.cached_tokens,
            cache_write_tokens=self.cache_write_tokens + other.cache_write_tokens,
            reasoning_tokens=self.reasoning_tokens + other.reasoning_tokens,
            usd=round((self.usd or 0) + (other.usd or 0), 9) if priced else None,
            seconds=round(self.seconds + other.seconds, 3),
            estimated=self.estimated or other.estimated,
        )


def describe(limit: Limit, amount: float) -> str:
    """An amount with its unit."""
    if limit == "usd":
        return f"${amount:,.2f}" if amount >= 1 else f"${amount:.4f}"
    return f"{amount:,.0f} s" if limit == "time" else count(round(amount), limit.removesuffix("s"))
