"""A tool's `limit`: how much of an argument, or how many calls, a run, a day or a month may have."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, get_args

from .values import Json

Period = Literal["run", "day", "month"]
ToolLimit = Mapping[str, Any] | Sequence[Mapping[str, Any]]
"""As it is written: one table, or one for each period."""
CALLS = "calls"
_MAX_AMOUNT = Decimal(10) ** 24
_EXAMPLE = 'Write it like { cents = 1_000_000, per = "day" } or { calls = 20, per = "run" }'


@dataclass(frozen=True)
class Quota:
    of: str
    """An argument's name, or `CALLS`."""
    most: Decimal
    per: Period

    def __str__(self) -> str:
        return f"{self.most:,f} {self.of} a {self.per}"

    def amount_in(self, arguments: Json) -> Decimal:
        """Raises `ValueError`. Such a call could be of any size, since a service may read -5 as 5, or none as all."""
        amount = Decimal(1) if self.of == CALLS else as_number(arguments.get(self.of))
        if amount is None or amount < 0:
            raise ValueError(f"{self.of} has a limit, so it must be given as a number that is not negative")
        return amount

    def period_at(self, now: datetime) -> tuple[float, float | None]:
        """Its start and its end, in UTC. A run's has no end."""
        if self.per == "run":
            return 0, None
        start = datetime(now.year, now.month, now.day if self.per == "day" else 1, tzinfo=UTC)
        end = start + timedelta(1) if self.per == "day" else (start + timedelta(32)).replace(day=1)
        return start.timestamp(), end.timestamp()


def as_number(value: object) -> Decimal | None:
    """With the digits that were written, so that ten times 0.1 is 1. A `Decimal` parameter comes as a text."""
    try:
        number = Decimal(str(value))
    except InvalidOperation:
        return None
    return number if number.is_finite() and number.copy_abs() < _MAX_AMOUNT else None


def read_quotas(limit: ToolLimit) -> list[Quota]:
    """Raises `ValueError`."""
    quotas = []
    for table in [limit] if isinstance(limit, Mapping | str) or not isinstance(limit, Sequence) else limit:
        if not isinstance(table, Mapping) or table.get("per") not in get_args(Period) or len(table) < 2:
            raise ValueError(f'a limit needs an amount, and `per` as "run", "day" or "month". {_EXAMPLE}')
        for name in sorted(table.keys() - {"per"}):
            if isinstance(table[name], str) or (most := as_number(table[name])) is None or most < 0:
                raise ValueError(f"the limit of {name} must be a number that is not negative. {_EXAMPLE}")
            quotas.append(Quota(name, most, table["per"]))
    return quotas
