"""JSON Schemas: simplified for servers, and in full for checking."""

import json
import math
import re
from contextlib import suppress
from typing import Any

import jsonschema
import referencing.exceptions

from perdure.protocol.text import preview
from perdure.protocol.values import Json

from .messages import as_dict, as_dicts
from .schema_dialects import is_sound, is_unchecked, resolve, tolerant, types_of

_UNIONS = ("anyOf", "oneOf", "allOf")
_NOISE = {"title", "$defs", "definitions", "$schema", "$id", "id", "$anchor", "$ref", "discriminator"}
_NESTED = {"type", "properties", "additionalProperties", "items", "prefixItems", *_UNIONS}
_MAX_PROBLEMS = 5
_MAX_NESTED_REFS = 32
_MAX_GROWTH = 4
_FREE_CHARS = 8000
_SMALL_CHARS = 200


def simplify(schema: Json) -> Json:
    """A schema that every server takes: an object at the top, no references, and items for each array."""
    try:
        simple = _Inliner(schema, _FREE_CHARS + _MAX_GROWTH * len(str(schema))).inline(schema, "", ())
    except _TooLarge:
        simple = _Inliner(schema, math.inf).inline(schema, "", ())
    for union in _UNIONS:
        for branch in as_dicts(simple.pop(union, None)):
            simple["properties"] = as_dict(branch.get("properties")) | simple.get("properties", {})
    kept = {name: value for name, value in simple.items() if name not in ("enum", "not", "description")}
    return kept | {"type": "object", "properties": simple.get("properties", {})}


def with_defaults(value: Any, node: Json, root: Json) -> Any:
    """The value with each field that it leaves to a default, at any depth."""
    node = resolve(node, root)
    forms = [resolve(each, root) for union in _UNIONS for each in as_dicts(node.get(union))]
    if len(forms := [each for each in forms if each.get("type") != "null"]) == 1:
        node = forms[0] | node
    if isinstance(value, list):
        return [with_defaults(item, as_dict(node.get("items")), root) for item in value]
    if not isinstance(value, dict):
        return value
    fields = {name: as_dict(form) for name, form in as_dict(node.get("properties")).items()}
    given = {name: with_defaults(each, fields.get(name, {}), root) for name, each in value.items()}
    return given | {name: form["default"] for name, form in fields.items() if "default" in form and name not in given}


class _TooLarge(Exception):
    pass


class _Inliner:
    """Copies a definition to each place that uses it, while there is room.

    With no limit on room it copies each just once, and later places name the first, so that nothing multiplies.
    """

    def __init__(self, root: Json, room_chars: float) -> None:
        self._root, self._room_chars = root, room_chars
        self._first_places: dict[str, str] = {}

    def inline(self, node: Any, path: str, trail: tuple[str, ...]) -> Json:
        node = as_dict(node)
        while isinstance(ref := node.get("$ref"), str):
            target = resolve(node, self._root)
            if ref in self._first_places and (len(str(target)) > _SMALL_CHARS or _refers(target)):
                about = f"{node.get('description') or ''} Has the same form as {self._first_places[ref]}.".strip()
                return {"description": about} | ({"type": "object"} if "properties" in target else {})
            if ref in trail or len(trail) > _MAX_NESTED_REFS:
                return {"type": "object"}
            if self._room_chars == math.inf:
                self._first_places.setdefault(ref, path or "the arguments")
            node, trail = target, (*trail, ref)
        simple = _own_keywords(node)
        self._room_chars -= len(str(simple)) + len(path.rpartition(".")[2])
        if self._room_chars < 0:
            raise _TooLarge
        return self._with_unions(simple | self._members(node, path, trail), node, path, trail)

    def _members(self, node: Json, path: str, trail: tuple[str, ...]) -> Json:
        members: Json = {}
        if node.get("properties") is not None:
            given = as_dict(node["properties"])
            members["properties"] = {k: self.inline(v, f"{path}.{k}".lstrip("."), trail) for k, v in given.items()}
        if isinstance(node.get("additionalProperties"), dict):
            members["additionalProperties"] = self.inline(node["additionalProperties"], f"{path}.*", trail)
        if "array" in types_of(node) or "items" in node:
            positions = as_dicts(node.get("prefixItems") or node.get("items"))
            forms = [self.inline(each, f"{path}[]", trail) for each in [as_dict(node.get("items"))] if each]
            forms = forms or [self.inline(each, f"{path}[{i}]", trail) for i, each in enumerate(positions)] or [{}]
            members["items"] = forms[0] if all(form == forms[0] for form in forms) else {"anyOf": forms}
        return members

    def _with_unions(self, simple: Json, node: Json, path: str, trail: tuple[str, ...]) -> Json:
        for union in _UNIONS:
            branches = [self.inline(b, path, trail) for b in as_dicts(node.get(union)) if b.get("type") != "null"]
            if len(branches) == 1:
                simple = branches[0] | simple
            elif branches:
                simple[union] = branches
        return simple


def _refers(value: Any) -> bool:
    return "'$ref': " in repr(value)


def _own_keywords(node: Json) -> Json:
    """Those that hold no schema to simplify, without any that a server would refuse."""
    own = {
        name: value
        for name, value in node.items()
        if name not in _NOISE | _NESTED and value is not None and not _refers(value) and is_sound(name, value)
    }
    if kinds := types_of(node):
        own = {"type": kinds if isinstance(node["type"], list) else kinds[0]} | own
    if flagged := [k for k, v in as_dict(node.get("properties")).items() if as_dict(v).get("required") is True]:
        own["required"] = list(dict.fromkeys([*own.get("required", []), *flagged]))
    return own


class Checker:
    def __init__(self, schema: Json, *, skips_unresolved: bool = False) -> None:
        self._draft = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        self._schema = schema
        # An empty registry, because the default one would fetch any URL that a schema names.
        self._validator = tolerant(self._draft, skips_unresolved)(schema, registry=referencing.Registry())

    def check_itself(self) -> None:
        try:
            self._draft.check_schema(self._schema)
        except jsonschema.SchemaError as error:
            raise ValueError(error.message) from None

    def problems(self, value: Any) -> list[str]:
        """What is wrong with the value, each with the field's name."""
        try:
            errors = [each for each in self._validator.iter_errors(value) if not is_unchecked(each)][:_MAX_PROBLEMS]
        except referencing.exceptions.Unresolvable as error:
            return [f"the schema refers to {error.ref}, which is not in it"]
        return [_problem(error) for error in errors]

    def coerce(self, value: Any, repairs: list[str]) -> Any:
        """Make the changes of type that cannot change meaning, and list them in `repairs`."""
        return self._coerce(value, self._schema, "", repairs)

    def _coerce(self, value: Any, node: Any, path: str, repairs: list[str]) -> Any:
        branches = self._branches(node, 0)
        changed = _retyped(value, branches)
        if type(changed) is not type(value) or changed != value:
            repairs.append(f"{path}: {preview(json.dumps(value), 40)} became {preview(json.dumps(changed), 40)}")
        shapes = [branch for branch in branches if _types(branch) != {"null"}]
        shape = shapes[0] if len(shapes) == 1 else {}
        if isinstance(changed, list):
            return [self._coerce(item, shape.get("items"), f"{path}[{i}]", repairs) for i, item in enumerate(changed)]
        if not isinstance(changed, dict):
            return changed
        fields, properties = {}, as_dict(shape.get("properties"))
        required = shape["required"] if isinstance(shape.get("required"), list) else []
        for name, item in changed.items():
            inner, kinds = f"{path}.{name}".lstrip("."), [_types(b) for b in self._branches(properties.get(name), 0)]
            if item is None and name not in required and all(k and "null" not in k for k in kinds):
                repairs.append(f"{inner}: null was left out")
            elif name not in required and all(k and "object" not in k for k in kinds) and _names_type(item, kinds):
                repairs.append(f"{inner}: a copy of its schema was left out")
            else:
                fields[name] = self._coerce(item, properties.get(name), inner, repairs)
        return fields

    def _branches(self, node: Any, depth: int) -> list[Json]:
        node = resolve(as_dict(node), self._schema)
        options = as_dicts(node.get("anyOf") or node.get("oneOf")) if depth < 8 and "type" not in node else []
        return [branch for option in options for branch in self._branches(option, depth + 1)] or [node]


def _names_type(value: Any, kinds: list[set[str]]) -> bool:
    """A small model fills in an optional argument with such as `{"type": "string"}`."""
    return any(value == {"type": name} for names in kinds for name in names)


def _types(node: Json) -> set[str]:
    return set(types_of(node))


def _retyped(value: Any, branches: list[Json]) -> Any:
    if not all(map(_types, branches)):
        return value
    kinds = set().union(*map(_types, branches))
    if isinstance(value, str) and "string" not in kinds:
        text = value.strip()
        with suppress(ValueError, RecursionError):
            parsed = json.loads(text.lower() if re.fullmatch("True|False", text) else text, parse_constant=int)
            kind = {bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}.get(type(parsed))
            if kind in kinds or (kind == "integer" and "number" in kinds):
                return parsed
    if type(value) is float and value.is_integer() and "integer" in kinds and "number" not in kinds:
        return int(value)
    if type(value) is int and "string" in kinds and not kinds & {"integer", "number"}:
        return str(value)
    return value


def _problem(error: jsonschema.ValidationError) -> str:
    while inner := [each for each in error.context or [] if each.validator_value != "null" and not is_unchecked(each)]:
        error = inner[0]
    path, message = ".".join(map(str, error.absolute_path)), error.message
    if len(message) > 600:  # It starts with the value, and ends with what is wrong.
        message = f"{message[:60]}…{message[-500:]}"
    if error.validator == "additionalProperties":
        message += f". The fields are: {', '.join(as_dict(as_dict(error.schema).get('properties')))}"
    return f"{path}: {message}" if path else message
