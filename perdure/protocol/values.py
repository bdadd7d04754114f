"""The base of every stored value."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel, ValidationError

from perdure.errors import PerdureError

Json = dict[str, Any]
Ref = str
"""The content hash of an object in the store."""


class Value(BaseModel):
    """Written without its defaults, which keeps a step's share of history small."""

    def to_json(self) -> bytes:
        return self.__pydantic_serializer__.to_json(self, exclude_defaults=True)


def digest(*parts: object, chars: int = 32) -> str:
    """A stable name for JSON-like parts."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:chars]


def explain(error: ValueError) -> str:
    """One line that names each wrong field."""
    if not isinstance(error, ValidationError):
        return str(error)
    problems = [(".".join(map(str, e["loc"])), e["msg"].removeprefix("Value error, ")) for e in error.errors()]
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems[:5])


@contextmanager
def checking(lead: str = "") -> Iterator[None]:
    """For a block that reads what a user gave. Its `ValueError` is told to them, after `lead`."""
    try:
        yield
    except ValueError as error:
        raise PerdureError(f"{lead}{explain(error)}.") from None
