"""Reading JSON Schemas as servers really write them: in old drafts, in other dialects, and with mistakes."""

import json
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import jsonschema

from perdure.protocol.values import Json

from .messages import as_dict

_TYPE_NAMES = {
    "string": "str text",
    "integer": "int int32 int64 long",
    "number": "float double",
    "boolean": "bool",
    "array": "list",
    "object": "dict",
    "null": "none",
}
_TYPES = {name: kind for kind, names in _TYPE_NAMES.items() for name in (kind, *names.split())}


def types_of(node: Json) -> list[str]:
    """By their standard names. With one that is unknown, any type may be meant."""
    given = node.get("type") or []
    kinds = [_TYPES.get(str(name).lower(), "") for name in (given if isinstance(given, list) else [given])]
    return list(dict.fromkeys(kinds)) if all(kinds) else []


def resolve(node: Json, root: Json) -> Json:
    """The node with what its `$ref` points to. That may be another reference, or nothing."""
    address, _, fragment = str(node["$ref"]).partition("#")
    target: Any = _named(root, "$id", address) if address else root
    if fragment and not fragment.startswith("/"):
        target = _named(target, "$anchor", fragment) or _named(target, "$id", f"#{fragment}")
    for part in unquote(fragment).split("/")[1:]:
        members = {str(i): item for i, item in enumerate(target)} if isinstance(target, list) else as_dict(target)
        target = members.get(part.replace("~1", "/").replace("~0", "~"))
    return as_dict(target) | {name: value for name, value in node.items() if name != "$ref"}


def _named(node: Any, keyword: str, name: str) -> Json | None:
    if as_dict(node).get(keyword) == name:
        return as_dict(node)
    members = node if isinstance(node, list) else as_dict(node).values()
    return next(filter(None, (_named(member, keyword, name) for member in members)), None)


def is_sound(keyword: str, value: Any, draft: Any = jsonschema.Draft202012Validator) -> bool:
    """Whether the draft allows this value for the keyword."""
    is_text = keyword == "description" and isinstance(value, str)
    return is_text or _is_sound(json.dumps({keyword: value}, default=str), draft)


@lru_cache(4096)
def _is_sound(schema: str, draft: Any) -> bool:
    return bool(
        draft(draft.META_SCHEMA, format_checker=jsonschema.FormatChecker(["regex"])).is_valid(json.loads(schema))
    )
