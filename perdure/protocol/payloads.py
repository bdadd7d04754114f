"""How values become Temporal payloads: plain JSON, which any language and the Temporal UI can read."""

from functools import cache
from typing import Any

import pydantic_core
from pydantic import TypeAdapter
from temporalio.api.common.v1 import Payload
from temporalio.converter import (
    BinaryNullPayloadConverter,
    BinaryPlainPayloadConverter,
    CompositePayloadConverter,
    DataConverter,
    EncodingPayloadConverter,
)

from .values import Value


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
