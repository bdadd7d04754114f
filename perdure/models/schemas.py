"""JSON Schemas: simplified for servers, and in full for checking."""

import json
import re
from contextlib import suppress
from typing import Any

import jsonschema
import referencing.exceptions

from perdure.protocol.text import preview
from perdure.protocol.values import Json

from .messages import as_dict, as_dicts

_UNIONS = ("anyOf", "oneOf", "allOf")
_NOISE = {"title", "$defs", "definitions", "$schema", "$id", "$ref", "discriminator", "additionalProperties"}
_MAX_PROBLEMS = 5


def simplify(schema: Json) -> Json:
    """A schema that every server takes: an object at the top, no references, and items for each array."""
    simple = _simplify(schema, schema, ())
    for union in _UNIONS:
        for branch in as_dicts(simple.pop(union, None)):
            simple["properties"] = as_dict(branch.get("properties")) | simple.get("properties", {})
    kept = {name: value for name, value in simple.items() if name not in ("enum", "not", "description")}
    return kept | {"type": "object", "properties": simple.get("properties", {})}


def _simplify(node: Any, root: Json, trail: tuple[str, ...]) -> Json:
    node = as_dict(node)
    if isinstance(ref := node.get("$ref"), str):
        if ref in trail:
            return {"type": "object"}
        node, trail = _resolve(node, root), (*trail, ref)
    simple = {name: value for name, value in node.items() if name not in _NOISE and value is not None}
    if "properties" in simple:
        simple["properties"] = {k: _simplify(v, root, trail) for k, v in as_dict(simple["properties"]).items()}
    if isinstance(node.get("additionalProperties"), dict):
        simple["additionalProperties"] = _simplify(node["additionalProperties"], root, trail)
    if "array" in _types(simple):
        positions = as_dicts(simple.pop("prefixItems", None))
        simple["items"] = _simplify(simple.get("items") or (positions[0] if positions else {}), root, trail)
    for union in _UNIONS:
        branches = [_simplify(b, root, trail) for b in as_dicts(simple.pop(union, None)) if b.get("type") != "null"]
        if len(branches) == 1:
            simple = branches[0] | simple
        elif branches:
            simple[union] = branches
    return simple


def _resolve(node: Json, root: Json) -> Json:
    target: Any = root
    for part in str(node["$ref"]).split("/")[1:]:
        target = as_dict(target).get(part)
    return as_dict(target) | {name: value for name, value in node.items() if name != "$ref"}


def _types(node: Json) -> set[str]:
    kinds = node.get("type") or []
    return {kinds} if isinstance(kinds, str) else set(kinds)


class Checker:
    def __init__(self, schema: Json) -> None:
        kind = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
        self._schema = schema
        # An empty registry, because the default one would fetch any URL that a schema names.
        self._validator = kind(schema, registry=referencing.Registry())

    def check_itself(self) -> None:
        try:
            self._validator.check_schema(self._schema)
        except jsonschema.SchemaError as error:
            raise ValueError(error.message) from None

    def problems(self, value: Any) -> list[str]:
        """What is wrong with the value, each with the field's name."""
        try:
            errors = list(self._validator.iter_errors(value))[:_MAX_PROBLEMS]
        except referencing.exceptions.Unresolvable as error:
            return [f"the schema refers to {error.ref}, which is not in it"]
        except re.error:  # A pattern in another dialect. Whoever wrote it will check it.
            return []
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
        for name, item in changed.items():
            inner, kinds = f"{path}.{name}".lstrip("."), [_types(b) for b in self._branches(properties.get(name), 0)]
            if item is None and name not in shape.get("required", []) and all(k and "null" not in k for k in kinds):
                repairs.append(f"{inner}: null was left out")
            else:
                fields[name] = self._coerce(item, properties.get(name), inner, repairs)
        return fields

    def _branches(self, node: Any, depth: int) -> list[Json]:
        node = _resolve(node, self._schema) if "$ref" in as_dict(node) else as_dict(node)
        options = as_dicts(node.get("anyOf") or node.get("oneOf")) if depth < 8 and "type" not in node else []
        return [branch for option in options for branch in self._branches(option, depth + 1)] or [node]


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
    while inner := [each for each in error.context or [] if each.validator_value != "null"]:
        error = inner[0]
    path, message = ".".join(map(str, error.absolute_path)), error.message
    if len(message) > 600:  # It starts with the value, and ends with what is wrong.
        message = f"{message[:60]}…{message[-500:]}"
    if error.validator == "additionalProperties":
        message += f". The fields are: {', '.join(as_dict(as_dict(error.schema).get('properties')))}"
    return f"{path}: {message}" if path else message
