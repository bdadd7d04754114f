"""What a person types is read as they meant it or refused, and what others wrote is shown as it is."""

import pytest
from lxml import html

from perdure import PerdureError
from perdure.client.schedules import Schedule
from perdure.models.messages import ToolSpec
from perdure.protocol.status import RunStatus
from perdure.protocol.waits import Pending
from perdure.record.comparison import lines_of
from perdure.snapshots.unified import hunks
from perdure.web.console import fields, wording
from perdure.web.console.prose import markdown

MAIL = ToolSpec(
    name="mail",
    description="",
    parameters={
        "properties": {
            "to": {"type": "array", "items": {"type": "string"}},
            "subject": {"type": "string"},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}]},
            "sizes": {"type": ["array", "null"], "items": {"type": "number"}},
            "speed": {"$ref": "#/$defs/Speed"},
        },
        "required": ["to", "subject"],
        "$defs": {"Speed": {"enum": ["slow", "fast"]}},
    },
)


def typed(shown, original=None, **texts):
    form = {each.key: texts[each.name] for each in shown if each.name in texts}
    return fields.read(shown, form, original or {})


@pytest.mark.parametrize(
    ("text", "value"),
    [(".5", 0.5), ("5.", 5), (" 020 ", 20), ("-3", -3), ("45.50", 45.5), ("1.2340", 1.234), ("9" * 20, 10**20 - 1)],
)
def test_a_number_is_what_was_typed(text, value):
    assert fields.number("Cents", text) == value


@pytest.mark.parametrize(
    "text", ["45,50", "1,000", "1.000", "1.234", "1 000", "1_000", "", "nan", "1e999", "true", "٤", "1.2.3"]
)
def test_a_number_that_could_mean_something_else_is_refused(text):
    with pytest.raises(PerdureError, match="“Cents”"):
        fields.number("Cents", text)


def test_an_optional_text_and_a_list_are_typed_without_json():
    given = typed(fields.of_tool(MAIL), to="ann\n\nbo, jr\n", subject="12", note='"Hi"', sizes="1\n.5", speed='"fast"')
    assert given == {"to": ["ann", "bo, jr"], "subject": "12", "note": '"Hi"', "sizes": [1, 0.5], "speed": "fast"}


def test_a_required_text_cannot_be_left_empty():
    with pytest.raises(PerdureError, match="Fill in “Subject”"):
        typed(fields.of_tool(MAIL), to="ann", subject=" ")


@pytest.mark.parametrize("value", ["", None, [], ["a\nb"], [""], [1, "1"], 1e-7, 1.230, {"a": None}, "\x1b\r\n", False])
def test_a_field_that_is_left_alone_changes_nothing(value):
    shown = fields.of_call(Pending(call="1.1", tool="mail", arguments={"to": ["ann"], "subject": value}), [MAIL])
    assert typed(shown, **{each.name: each.text for each in shown}) == {}


def test_an_optional_text_that_is_emptied_is_not_set():
    arguments = {"to": ["ann"], "subject": "Hi", "note": "Soon"}
    shown = fields.of_call(Pending(call="1.1", tool="mail", arguments=arguments), [MAIL])
    assert typed(shown, arguments, note="") == {"note": None}


@pytest.mark.parametrize(
    "text", ["2*3*4", "2**3**4", r"C:\temp\_new_", r"\\host\*.txt or *.md", "__init__.py", "&copy;", "[1]: a_b_c"]
)
def test_what_only_looks_like_markdown_stays_as_written(text):
    assert html.fromstring(str(markdown(text))).text_content().strip() == text


def test_plain_markdown_is_still_laid_out():
    assert markdown("**Total:** `5`").strip() == "<p><strong>Total:</strong> <code>5</code></p>"


def test_a_cause_is_told_whole():
    cause = "ada stopped the run: Wait. Use `make` instead. Then perdure will do."
    assert wording.explanation(RunStatus(id="r", agent="a", status="stopped", cause=cause)) == cause


@pytest.mark.parametrize(
    ("before", "after", "shown"),
    [("a\r\nb\r\n", "a\r\nc\r\n", [" a", "-b", "+c"]), ("a\r\n", "a\n", ["-a (CRLF)", "+a"])],
)
def test_line_ends_are_named_only_where_they_differ(before, after, shown):
    assert [line.text for line in lines_of(hunks(before, after, "a", "b"))] == shown


@pytest.mark.parametrize(
    "times, said",
    [
        ({"every": 3600}, "Every hour"),
        ({"cron": "5 6 * * mon-fri", "tz": "UTC"}, "Every weekday at 06:05 (UTC)"),
        ({}, "Its times are not known"),
    ],
)
def test_a_schedules_times_are_told_in_words_even_if_the_store_lacks_them(times, said):
    assert wording.rhythm(Schedule(name="stock", agent="shop", task="", **times)) == said
