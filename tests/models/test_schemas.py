"""No schema of a tool's stops a run: the server gets one that it takes, and the rest is still checked."""

import json

import pytest
from jsonschema import Draft202012Validator, FormatChecker

from perdure.models.schemas import Checker, simplify


def of(**properties):
    return {"type": "object", "properties": properties}


def ref(name):
    return {"$ref": f"#/$defs/{name}"}


def web(size):
    return {
        f"M{i}": of(**{f"own{i}": {"type": "string"}}, **{f"m{j}": ref(f"M{j}") for j in range(size)})
        for i in range(size)
    }


@pytest.mark.parametrize(
    "definitions",
    [web(8), web(30), {f"M{i}": of(a=ref(f"M{i + 1}"), b=ref(f"M{i + 1}")) for i in range(400)}],
    ids=["eight", "thirty", "doubling"],
)
def test_size_grows_with_the_source(definitions):
    schema = of(first=ref("M0")) | {"$defs": definitions}
    assert len(json.dumps(simplify(schema))) < 8 * len(json.dumps(schema))


def test_each_of_many_recursive_models_is_still_shown():
    shown = json.dumps(simplify(of(first=ref("M0")) | {"$defs": web(8)}))
    assert [shown.count(f'"own{i}"') for i in range(8)] == [1] * 8
    assert "Has the same form as first.m1." in shown


def test_a_definition_that_is_used_twice_is_shown_twice():
    place = of(street={"type": "string", "description": "x" * 300})
    assert simplify(of(home=ref("Place"), work=ref("Place")) | {"$defs": {"Place": place}}) == of(
        home=place, work=place
    )


@pytest.mark.parametrize(
    ("field", "value", "shown"),
    [
        ({"type": "int"}, 1, {"type": "integer"}),
        ({"type": ["String", "null"]}, "a", {"type": ["string", "null"]}),
        ({"type": "any"}, 1, {}),
        ({"type": {"type": "string"}}, "a", {}),
        (
            {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]},
            ["a", 1],
            {"type": "array", "items": {"anyOf": [{"type": "string"}, {"type": "integer"}]}},
        ),
        (of() | {"required": True}, {"a": None}, of()),
        (of() | {"required": "name"}, {}, of()),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 1, {"type": "number", "minimum": 0}),
        ({"type": "string", "maxLength": "9", "enum": "ab"}, "abc", {"type": "string"}),
        ({"type": "string", "pattern": r"^\p{L}+$"}, "é", {"type": "string"}),
        ({"oneOf": [{"pattern": r"^\p{L}$"}, {"pattern": r"^\p{N}$"}]}, "é", {"oneOf": [{}, {}]}),
        ({"patternProperties": {r"^\p{L}$": {}}, "additionalProperties": False}, {"é": 1}, {}),
        ({"not": ref("Missing")}, 1, {}),
        (ref("Missing"), 1, {}),
        ({"anyOf": [False, {"type": "int"}]}, 1, {"type": "integer"}),
        ({"oneOf": [ref("Missing"), ref("Gone")]}, 1, {"oneOf": [{}, {}]}),
        ({"$ref": "#/properties/odd"}, 1, {"type": "object"}),
    ],
    ids=str,
)
def test_an_odd_field_is_mended_or_left_out_and_the_rest_is_checked(field, value, shown):
    schema = of(odd=field, count={"type": "integer"})
    simple, checker = simplify(schema), Checker(schema, skips_unresolved=True)
    Draft202012Validator.check_schema(simple, format_checker=FormatChecker(["regex"]))
    assert simple["properties"]["odd"] == shown
    assert checker.problems(checker.coerce({"odd": value, "count": 1}, [])) == []
    assert checker.problems({"odd": value, "count": "x"})[-1].startswith("count:")


def test_a_union_is_still_checked_beside_a_pattern_that_is_not():
    checker = Checker(of(name={"anyOf": [{"type": "string", "pattern": r"\p{L}", "maxLength": 3}, {"type": "null"}]}))
    assert checker.problems({"name": "abc"}) == []
    assert checker.problems({"name": "abcd"}) == ["name: 'abcd' is too long"]


def test_a_field_that_calls_itself_required_is_shown_as_required():
    assert simplify(of(name={"type": "string", "required": True}))["required"] == ["name"]


@pytest.mark.parametrize(
    "pointer",
    [
        "#/properties/union/anyOf/1",
        "#/components/a~1b",
        "#/components/two%20words",
        "#/components/alias",
        "#day",
        "day.json",
    ],
)
def test_a_reference_may_point_anywhere_in_the_schema(pointer):
    day = {"type": "integer", "maximum": 31}
    components = {"a/b": day, "two words": day, "alias": {"$ref": "#/components/a~1b"}}
    schema = of(union={"anyOf": [{"type": "string"}, day]}, it={"$ref": pointer})
    schema |= {"components": components, "$defs": {"A": day | {"$anchor": "day"}, "B": day | {"$id": "day.json"}}}
    assert simplify(schema)["properties"]["it"] == day
    assert Checker(schema).problems({"it": 32}) == ["it: 32 is greater than the maximum of 31"]
