"""A call's arguments as the fields of a form, and back. Nobody should have to write JSON for a text or a number."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from perdure.errors import PerdureError
from perdure.protocol.text import visible
from perdure.protocol.values import Json

from .wording import label

Kind = Literal["text", "number", "choice", "json"]


@dataclass
class Field:
    name: str
    kind: Kind
    text: str = ""
    """What it holds at first."""
    is_required: bool = False
    hint: str = ""
    choices: list[str] = field(default_factory=list)
    """As JSON."""


def of_arguments(arguments: Json) -> list[Field]:
    """For editing a call."""
    found = []
    for name, value in arguments.items():
        text = visible(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, indent=2))
        if isinstance(value, bool):
            found.append(Field(name, "choice", text, True, choices=["true", "false"]))
        elif isinstance(value, str):
            found.append(Field(name, "text", text))
        else:
            found.append(Field(name, "number" if isinstance(value, int | float) else "json", text, True))
    return found


def of_schema(schema: Json) -> list[Field]:
    """For a new call."""
    found, kinds = [], dict[str, Kind](string="text", integer="number", number="number")
    for name, described in schema.get("properties", {}).items():
        about = described if isinstance(described, dict) else {}
        choices = about.get("enum") or ([True, False] if about.get("type") == "boolean" else [])
        kind = "choice" if choices else kinds.get(str(about.get("type")), "json")
        texts = [json.dumps(choice, ensure_ascii=False) for choice in choices]
        found.append(Field(name, kind, "", name in schema.get("required", ()), about.get("description", ""), texts))
    return found


def read(shown: list[Field], form: Mapping[str, str], original: Json) -> Json:
    """The arguments. A field that was left alone keeps its original exactly, or is left out if it has none."""
    arguments = dict(original)
    for number, each in enumerate(shown):
        text = form.get(f"field-{number}", each.text)
        if text != each.text or (each.is_required and each.name not in original):
            arguments[each.name] = _value(each, text, original.get(each.name))
    return arguments


def _value(each: Field, text: str, original: Any) -> Any:
    if each.kind == "text":
        return text.replace("\n", "\r\n") if "\r\n" in (original or "") else text
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)
    except (ValueError, RecursionError):
        example = "a number" if each.kind == "number" else 'JSON, such as "a text", 12 or ["a", "b"]'
        raise PerdureError(f"“{label(each.name)}” must be {example}.") from None
    return value
