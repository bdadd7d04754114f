"""The base of every stored value, and how values become Temporal payloads."""

import hashlib
import json
from functools import cache
from typing import Any

import pydantic_core
from pydantic import BaseModel, TypeAdapter, ValidationError
from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    BinaryNullPayloadConverter,
    BinaryPlainPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
    EncodingPayloadConverter,
)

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


@cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint)


class _PlainJson(EncodingPayloadConverter):
    @property
    def encoding(self) -> str:
        return "json/plain"

    def to_payload(self, value: Any) -> Payload:
        data = value.to_json() if isinstance(value, Value) else pydantic_core.to_json(value)
        return Payload(metadata={"encoding": b"json/plain"}, data=data)

    def from_payload(self, payload: Payload, type_hint: Any = None) -> Any:
        if type_hint not in (None, Any):
            return _adapter(type_hint).validate_json(payload.data)
        try:
            return pydantic_core.from_json(payload.data, allow_inf_nan=False)
        except ValueError:
            # An exception here would fail every workflow task. The receiver refuses bytes with a message.
            return payload.data


class _Converter(CompositePayloadConverter):
    def __init__(self) -> None:
        super().__init__(BinaryNullPayloadConverter(), BinaryPlainPayloadConverter(), _PlainJson())


DATA_CONVERTER = DataConverter(payload_converter_class=_Converter)
