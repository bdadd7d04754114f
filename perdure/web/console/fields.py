"""A call's arguments as the fields of a form, and back. Nobody should have to write JSON for a text or a list."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from perdure.errors import PerdureError
from perdure.models.messages import ToolSpec
from perdure.protocol.limits import MAX_MESSAGE_BYTES
from perdure.protocol.text import preview, visible
from perdure.protocol.values import Json, digest
from perdure.protocol.waits import Pending

from .wording import label

Kind = Literal["text", "number", "choice", "texts", "numbers", "json"]
_KINDS: dict[str, Kind] = {"string": "text", "integer": "number", "number": "number"}
_LISTS: dict[Kind, Kind] = {"text": "texts", "number": "numbers"}
_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}
_NUMBER = r"[+-]?([0-9]{1,30}\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_PERHAPS_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}\.[0-9]{3}"


@dataclass
class Field:
    name: str
    kind: Kind
    text: str = ""
    """What it holds at first."""
    is_required: bool = False
    """Whether it must not be left empty."""
    may_be_null: bool = False
    hint: str = ""
    choices: list[str] = field(default_factory=list)
    """As JSON."""

    @property
    def key(self) -> str:
        """Its name in the form."""
        return f"field-{digest(self.name, chars=12)}"


def of_tool(tool: ToolSpec) -> list[Field]:
    """For a new call."""
    return _fields(tool.parameters, {})


def of_call(call: Pending, tools: list[ToolSpec]) -> list[Field]:
    """For editing a call. One that is too large to be sent back has none."""
    if len(_json(call.arguments).encode()) > MAX_MESSAGE_BYTES:
        return []
    return _fields(next((tool.parameters for tool in tools if tool.name == call.tool), {}), call.arguments)


def read(shown: list[Field], form: Mapping[str, str], original: Json) -> Json:
    """What was changed or filled in. A field that was left alone is left out."""
    changes = {}
    for each in shown:
        text = form.get(each.key, each.text)
        if each.is_required and not text.strip():
            raise PerdureError(f"Fill in “{label(each.name)}”.")
        if text != each.text:
            changes[each.name] = _value(each, text, original.get(each.name))
    return changes


def number(title: str, text: str) -> int | float:
    """Commas and points mean different things in different countries, so what could be read in two ways is refused."""
    text = text.strip()
    if re.fullmatch(_PERHAPS_THOUSANDS, text):
        small = f"{float(text):g}" if text.endswith("0") else f"{text}0"
        raise PerdureError(f"“{title}” can be read in two ways. Write {small} or {text.replace('.', '')}.")
    if not re.fullmatch(_NUMBER, text) or not math.isfinite(float(text)):
        raise PerdureError(
            f"“{title}” must be a number with no comma, such as 45.5 or 4550, not “{preview(text, 40)}”."
        )
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _fields(schema: Json, arguments: Json) -> list[Field]:
    found, properties = [], schema.get("properties", {})
    for name in arguments | properties:
        about, may_be_null = _described(properties.get(name), schema)
        each = _field(name, about, value := arguments.get(name))
        each.may_be_null, each.hint = may_be_null, str(about.get("description", ""))
        was_empty = name in arguments and not each.text.strip()
        each.is_required = name in schema.get("required", ()) and not (was_empty or (may_be_null and value is not None))
        found.append(each)
    return found


def _described(about: Any, root: Json) -> tuple[Json, bool]:
    """A schema with its reference followed and its `null` taken out, and whether it had one."""
    about = about if isinstance(about, dict) else {}
    types = about["type"] if isinstance(about.get("type"), list) else []
    options = [each for each in about.get("anyOf", [{"type": each} for each in types]) if isinstance(each, dict)]
    others = [each for each in options if each.get("type") != "null"]
    about = about | others[0] if len(others) == 1 else about
    target = root.get("$defs", {}).get(str(about.get("$ref", "")).rpartition("/")[2], {})
    return (target if isinstance(target, dict) else {}) | about, len(others) < len(options)


def _field(name: str, about: Json, value: Any) -> Field:
    """The value decides its kind, and the schema where there is no value."""
    of_type = _TYPES.get(type(value)) or str(about.get("type"))
    if choices := about.get("enum") or [True, False] * (of_type == "boolean"):
        text = "" if value is None else _json(value)
        return Field(name, "choice", text, choices=list(filter(None, dict.fromkeys([*map(_json, choices), text]))))
    if of_type == "array" and (kind := _kind_of_list(about, value or [])):
        return Field(name, kind, "\n".join(map(str, value or [])))
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value, ensure_ascii=False, indent=2)
    return Field(name, _KINDS.get(of_type, "json"), visible(text))


def _kind_of_list(about: Json, items: list[Any]) -> Kind | None:
    """`None` unless each item fits on a line of its own, and reads back the same."""
    types = {_TYPES.get(type(item)) for item in items} or {str(_described(about.get("items"), {})[0].get("type"))}
    if len(types) > 1 or not all(str(item).isprintable() and str(item).strip() for item in items):
        return None
    return _LISTS.get(_KINDS.get(str(types.pop()), "json"))


def _value(each: Field, text: str, original: Any) -> Any:
    lines = [line for line in text.split("\n") if line.strip()]
    if each.may_be_null and not text:
        return None
    match each.kind:
        case "text":
            return text.replace("\n", "\r\n") if "\r\n" in (original or "") else text
        case "number":
            return number(label(each.name), text)
        case "texts":
            return lines
        case "numbers":
            return [number(label(each.name), line) for line in lines]
    try:
        json.dumps(value := json.loads(text), allow_nan=False)
    except (ValueError, RecursionError):
        raise PerdureError(f'“{label(each.name)}” must be JSON, such as {{"a": 1}} or "a text".') from None
    return value


def _json(value: Any) -> str:
    return visible(json.dumps(value, ensure_ascii=False))
