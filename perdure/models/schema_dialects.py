"""Reading JSON Schemas as servers really write them: in old drafts, in other dialects, and with mistakes."""

import json
from functools import cache, lru_cache
from itertools import groupby
from typing import Any

import jsonschema
import referencing.exceptions
from referencing.jsonschema import DRAFT202012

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
_HOLD_SCHEMAS = {"properties", "items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf"}


def types_of(node: Json) -> list[str]:
    """By their standard names. With one that is unknown, any type may be meant."""
    given = node.get("type") or []
    kinds = [_TYPES.get(str(name).lower(), "") for name in (given if isinstance(given, list) else [given])]
    return list(dict.fromkeys(kinds)) if all(kinds) else []


def resolve(node: Json, root: Json) -> Json:
    """The node with what its `$ref` points to. That may be another reference, or nothing."""
    if "$ref" not in node:
        return node
    try:
        resource = referencing.Resource.from_contents(root, default_specification=DRAFT202012)
        target = referencing.Registry().resolver_with_root(resource).lookup(node["$ref"]).contents
    except Exception:  # The library trusts a schema to be well formed, and raises anything for one that is not.
        target = {}
    return as_dict(target) | {name: value for name, value in node.items() if name != "$ref"}


def is_sound(keyword: str, value: Any, draft: Any = jsonschema.Draft202012Validator) -> bool:
    """Whether the draft allows this value for the keyword."""
    is_text = keyword == "description" and isinstance(value, str)
    return is_text or _is_sound(json.dumps({keyword: value}, default=str), draft)


@lru_cache(4096)
def _is_sound(schema: str, draft: Any) -> bool:
    return bool(
        draft(draft.META_SCHEMA, format_checker=jsonschema.FormatChecker(["regex"])).is_valid(json.loads(schema))
    )


class _Unchecked(jsonschema.ValidationError):
    """Stands for a keyword that made no sense. To pass it instead would make `not` and `oneOf` object."""


@cache
def tolerant(draft: Any, skips_unresolved: bool) -> Any:
    """The draft's validator, which goes on past a keyword that it cannot check. The schema's owner checks those."""

    def tolerating(keyword: str, check: Any) -> Any:
        def checked(validator: Any, value: Any, instance: Any, schema: Json) -> list[Any]:
            try:
                if keyword in _HOLD_SCHEMAS or is_sound(keyword, value, draft):
                    return list(check(validator, value, instance, schema) or ())
            except Exception as error:
                if isinstance(error, referencing.exceptions.Unresolvable) and not skips_unresolved:
                    raise
            return [_Unchecked(keyword)]

        return checked

    checks = {keyword: tolerating(keyword, check) for keyword, check in draft.VALIDATORS.items()}
    return jsonschema.validators.extend(draft, checks)  # type: ignore[no-untyped-call]


def is_unchecked(error: jsonschema.ValidationError) -> bool:
    """Whether this is no objection: a keyword that made no sense, or a union with a branch that fails only by those."""
    branches = groupby(error.context or [], lambda each: list(each.relative_schema_path)[:1])
    return isinstance(error, _Unchecked) or any(all(map(is_unchecked, errors)) for _, errors in branches)
