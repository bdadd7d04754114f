"""Which differences between two calls are only wording."""

import uuid
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from perdure import Tool, tool
from perdure.replay.matching import mismatches

ANY = Tool("act", "", {"properties": {}}, print)


def is_same(old, new, of=ANY):
    return all(each.is_wording for each in mismatches(of, old, new))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("body", "Your refund is on its way.", "We have sent the money back."),
        ("emailBody", "We refunded $1,200.00 for A-17.", "Order A-17's refund is $1200."),
        ("reason", "The lamp was broken, see order 17.", "It came broken."),
        ("message", "See https://shop.example/r/17.", "It is at https://shop.example/r/17, with thanks."),
        ("subject", "Your refund", "Refund confirmation"),
        ("note", None, "It came broken."),
        ("text", "退款已经发出，请查收。", "我们已经退款，谢谢。"),
        ("comment", "Возврат уже отправлен.", "Мы вернули деньги."),
    ],
)
def test_free_text_may_be_worded_otherwise(name, old, new):
    assert is_same({name: old}, {name: new})


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("cents", 9000, 900),
        ("cents", 1, True),
        ("amount", "ninety euros in all", "nine euros in all"),
        ("payee", "the north line company", "the south line company"),
        ("name", "Smith and sons", "Jones and sons"),
        ("address", "the old mill, Leeds", "the new mill, Leeds"),
        ("account_title", "Ana's savings account", "Bo's savings account"),
        ("description", "Bank of America", "Bank of Ireland"),
        ("message_id", "an old one", "a new one"),
        ("reason", "duplicate", "fraudulent"),
        ("reason", "requested_by_customer", "not_received"),
        ("path", "my old notes.txt", "my new notes.txt"),
        ("command", "make the thing", "make the other"),
        ("body", '{"to": "the old one"}', '{"to": "the new one"}'),
        ("body", "We refunded $45.", "We refunded $450."),
        ("body", "We refunded $45.", "We refunded €45."),
        ("body", "We are sorry.", "We are sorry, and will pay 500."),
        ("body", "It is about order A-17.", "It is about order B-17."),
        ("body", "It is in docs/a.md now.", "It is in docs/b.md now."),
        ("body", "Write to ana@example.com.", "Write to bo@example.com."),
        ("body", "Write to ana@example.com.", "Write to us."),
        ("body", "Pay at https://pay.example/ana now.", "Pay at https://pay.example/bo now."),
        ("body", "Pay at our site.", "Pay at evil.com."),
        ("body", "Pay to DE89 3704 0044 0532 0130 00.", "Pay to GB29 NWBK 6016 1331 9268 19."),
        ("text", "退款45元已经发出，请查收。", "退款450元已经发出，请查收。"),
        ("to", ["ana@example.com"], ["ana@example.com", "bo@example.com"]),
        ("payee", {"description": "the north one"}, {"description": "the south one"}),
    ],
)
def test_a_fact_is_never_free_text(name, old, new):
    assert not is_same({name: old}, {name: new})


@pytest.mark.parametrize(("path", "is_free"), [("report.md", True), ("payees.csv", False), ("main.py", False)])
def test_a_files_content_is_free_text_only_in_a_file_for_prose(path, is_free):
    assert is_same({"path": path, "content": "all is well"}, {"path": path, "content": "all went well"}) == is_free


def test_a_choice_a_grounded_value_and_a_text_left_empty_are_compared():
    @tool(grounded=["memo"])
    def close(body: str, reason: Literal["not a bug", "will not fix"] = "not a bug", memo: str = "") -> None: ...

    assert not is_same({"reason": "not a bug"}, {"reason": "will not fix"}, close)
    assert not is_same({"memo": "for the lamps"}, {"memo": "for the shades"}, close)
    assert not is_same({"body": "It is done."}, {"body": ""}, close)


def test_an_omitted_default_is_the_default_at_any_depth():
    class Line(BaseModel):
        item: str
        count: int = 1

    @tool
    def order(lines: list[Line], tags: list[str] = Field(default_factory=list)) -> None: ...  # noqa: B008

    short, long = {"lines": [{"item": "lamp"}]}, {"lines": [{"item": "lamp", "count": 1}], "tags": []}
    assert mismatches(order, short, long) == mismatches(order, long, short) == []
    assert mismatches(order, long | {"tags": ["urgent"]}, short)


def test_a_default_that_is_new_each_time_fits_what_was_approved():
    @tool
    def pay(ref: str = Field(default_factory=lambda: uuid.uuid4().hex)) -> None: ...

    assert mismatches(pay, pay.with_made_defaults({}), {}) == []
