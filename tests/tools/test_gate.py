from datetime import date
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel

from perdure import ToolContext, tool
from perdure.agent.settings import GuardSettings
from perdure.models.schemas import Checker, simplify
from perdure.tools.gate import Gate, merge_duplicates
from perdure.tools.repairs import BrokenArguments, parse_arguments


class Line(BaseModel):
    cents: int
    parts: list["Line"] = []


@tool(effect="read")
def read_file(path: str) -> str: ...


@tool
def remove_file(path: str) -> str: ...


@tool(effect="read")
def get_user(name: str) -> str: ...


@tool(approval=lambda lines, day, **_: lines[0].cents > 100 and day.year > 2000)
def book(
    context: ToolContext,
    kind: Literal["in", "out"],
    lines: list[Line],
    day: date = date(2020, 1, 1),
    json: bool = False,
):
    """Book some lines.

    Args:
        kind: Which way the money goes.

    Returns:
        The booking's number.
    """


def vet(name, arguments, tools=(read_file, remove_file, get_user, book), **guard):
    return Gate({each.name: each for each in tools}, GuardSettings(**guard)).vet("1.1", name, arguments, Path("/w"))


@pytest.mark.parametrize(
    ("name", "becomes"),
    [
        ("RemoveFile", "remove_file"),
        ("remove-file", "remove_file"),
        ("functions.remove_file:0", "remove_file"),
        ("remove_file<|channel|>commentary", "remove_file"),
        ("raed_file", "read_file"),
        ("read_files", "read_file"),
        ("remove_fil", None),
        ("delete_file", None),
        ("", None),
    ],
)
def test_names(name, becomes):
    vetted = vet(name, {"path": "a"})
    assert (vetted.tool and vetted.tool.name) == becomes and vetted.refusal == ("" if becomes else "name")


def test_a_name_never_changes_what_a_call_does():
    assert vet("remove_file", {"path": "a"}, [read_file]).refusal == "name"
    assert vet("read_file", {"path": "a"}, [remove_file]).refusal == "name"
    assert vet("set_user", {"name": "a"}).refusal == "name"
    assert vet("raed_file", {"wrong": "a"}).refusal == "name"


@pytest.mark.parametrize(
    ("raw", "value"),
    [
        ({"a": 1}, {"a": 1}),
        ("", {}),
        ('"{\\"a\\": 1}"', {"a": 1}),
        ('```json\n{"a": [1,],}\n```', {"a": [1]}),
        ('{"a": "x,}",}', {"a": "x,}"}),
        ('\ufeff{"a": "two\nlines"}\r\n', {"a": "two\nlines"}),
        ('{"a": 1}{"a": 1}', {"a": 1}),
    ],
)
def test_arguments_are_repaired_where_meaning_cannot_change(raw, value):
    assert parse_arguments(raw, []) == value


@pytest.mark.parametrize(
    "raw",
    [
        '{"path": "/home/a',
        '{"a": 1',
        '{"a": 1}{"a": 2}',
        "[1]",
        "{'a': 1}",
        '{"a": NaN}',
        '{"a":' * 99 + "1" + "}" * 99,
        "[" * 99999,
    ],
)
def test_other_arguments_are_not(raw):
    with pytest.raises(BrokenArguments):
        parse_arguments(raw, [])


def test_empty_arguments_at_the_length_limit_were_cut_off():
    with pytest.raises(BrokenArguments, match="cut off"):
        parse_arguments("", [], maybe_cut=True)


def test_an_optional_argument_that_only_copies_its_schema_is_left_out():
    given = {"kind": "in", "lines": [{"cents": 1}]}
    assert vet("book", given | {"json": {"type": "boolean"}}).request.arguments == given
    assert vet("book", given | {"json": {"type": "boolean", "value": True}}).refusal == "arguments"
    assert vet("get_user", {"name": {"type": "string"}}).refusal == "arguments"


def test_safe_coercions_reach_into_nested_models():
    vetted = vet(
        "book", {"kind": "in", "lines": '[{"cents": "3", "parts": [{"cents": 4.0}]}]', "json": "true", "day": None}
    )
    assert vetted.request.arguments == {"kind": "in", "lines": [{"cents": 3, "parts": [{"cents": 4}]}], "json": True}
    assert not vetted.refusal and len(vetted.repairs) == 5


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ({"kind": "up", "lines": []}, "kind: 'up' is not one of ['in', 'out']"),
        ({"kind": "in"}, "'lines' is a required property"),
        ({"kind": "in", "lines": [{"cents": "3.5"}]}, "lines.0.cents"),
        ({"kind": "in", "lines": [{"cents": True}]}, "lines.0.cents"),
        ({"kind": "in", "lines": [], "day": "soon"}, "day:"),
        ({"kind": "in", "lines": [], "colour": 1}, "The fields are: kind, lines, day, json"),
    ],
)
def test_an_error_names_the_field(arguments, said):
    assert said in vet("book", arguments).message


def test_a_predicate_sees_typed_arguments_and_one_that_raises_asks():
    assert [
        bool(vet("book", {"kind": "in", "lines": lines}).asks) for lines in ([{"cents": 1}], [{"cents": 999}], [])
    ] == [False, True, True]


def test_the_model_gets_a_simple_schema_from_signature_and_docstring():
    schema = simplify(book.schema)
    assert book.description == "Book some lines.\nReturns: The booking's number."
    assert (
        schema["required"] == ["kind", "lines"] and "context" not in schema["properties"] and "$ref" not in str(schema)
    )
    assert schema["properties"]["kind"] == {
        "description": "Which way the money goes.",
        "enum": ["in", "out"],
        "type": "string",
    }


def test_a_union_at_the_top_is_flattened_for_the_server_and_kept_for_checking():
    branches = [{"properties": {name: {"type": "array"}}, "required": [name]} for name in ("title", "b")]
    assert simplify({"anyOf": branches}) == {
        "type": "object",
        "properties": {name: {"type": "array", "items": {}} for name in ("title", "b")},
    }
    assert Checker({"anyOf": branches}).problems({})


def test_a_schema_cannot_make_the_worker_fetch_a_url(model):
    assert "not in it" in Checker({"$ref": f"{model.url}/models"}).problems({})[0]


def test_a_pattern_in_another_dialect_is_left_to_its_owner():
    assert Checker({"pattern": r"^\p{L}+$"}).problems("a") == []


def test_identical_calls_run_once_but_a_read_after_a_write_runs_again():
    calls = [vet(name, {"path": "a"}) for name in ("read_file", "read_file", "remove_file", "read_file", "remove_file")]
    assert [call.request.tool for call in merge_duplicates(calls)] == ["read_file", "remove_file", "read_file"]


@pytest.mark.parametrize(
    ("declare", "said"),
    [
        (lambda: tool(effect="twice"), "effect must be"),
        (lambda: tool(rate="fast"), "not a rate"),
        (lambda: tool(name="查找")(read_file.function), "ASCII"),
        (lambda: tool(name="t")(lambda *args: 1), "named parameters"),
    ],
)
def test_a_wrong_declaration_says_why(declare, said):
    with pytest.raises(ValueError, match=said):
        declare()
