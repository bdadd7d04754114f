"""Where a hook's made-up result is replaced by the real one."""

from types import SimpleNamespace

import pytest

from perdure.protocol.transcript import Result
from perdure.rehearsal.noted import Noted, Rehearsed
from perdure.rehearsal.stand_ins import fill, find_uses

RUN = SimpleNamespace(uid="uid", id="run")


def filled(arguments, *earlier):
    """Each earlier call is its arguments, its made-up result and its real one."""
    calls = [
        Noted("held", RUN, f"{n}.1", "pay", each, Result(), None, 0)
        for n, each in enumerate([*(e[0] for e in earlier), arguments], 1)
    ]
    for noted, value in zip(calls, [*(each[1] for each in earlier), ""], strict=True):
        noted.value = value
    real = {noted.key: each[2] for noted, each in zip(calls, earlier, strict=False)}
    return fill(calls[-1], find_uses(Rehearsed(calls, ["Pay invoice INV-7."]))[calls[-1].key], real, "run")


@pytest.mark.parametrize(
    ("made_up", "real", "arguments", "wanted"),
    [
        (
            {"id": "R-0"},
            {"id": "R-81"},
            {"ref": "R-0", "text": "See R-0, not R-01."},
            {"ref": "R-81", "text": "See R-81, not R-01."},
        ),
        ({"id": "REHEARSED"}, {"id": 81}, {"refs": ["REHEARSED"]}, {"refs": [81]}),
        ("DRAFT-7", "R-81", {"files": {"DRAFT-7": "a_DRAFT-7-copy.pdf"}}, {"files": {"R-81": "a_R-81-copy.pdf"}}),
        ("DRAFT-7", "R-81", {"cancel": {"DRAFT-7": False}}, {"cancel": {"R-81": False}}),
        ({"id": 0}, {"id": 81}, {"order_id": 0}, {"order_id": 81}),
        ("Paid, receipt R-0.", "Paid, receipt R-81.", {"ref": "R-0"}, {"ref": "R-81"}),
        ("Paid, receipt R-0.", "It is paid.", {"text": "Paid, receipt R-0."}, {"text": "It is paid."}),
        ({"invoice": "INV-7", "n": 1}, {"invoice": "INV-7", "n": 1}, {"text": "INV-7", "count": 1}, None),
    ],
)
def test_what_is_sure_to_be_the_hooks_is_replaced(made_up, real, arguments, wanted):
    done = filled(arguments, ({}, made_up, real))
    assert (done.arguments, done.doubts) == (wanted or arguments, [])


@pytest.mark.parametrize(
    ("made_up", "real", "arguments"),
    [
        ({"quantity": 1}, {"quantity": 50}, {"quantity": 1}),
        ({"currency": "EUR"}, {"currency": "USD"}, {"memo": "45 EUR paid"}),
        ("ref DRAFT-7", "ref declined", {"ref": "DRAFT-7"}),
        ("draft-7", "r-81", {"ref": "DRAFT-7"}),
        ({"id": 1}, {"id": 81}, {"count": 1}),
        ({"status": "paid"}, {"status": "declined"}, {"text": "It is paid now."}),
        ({"invoice": "INV-7"}, {"invoice": "INV-8"}, {"invoice": "INV-7"}),
        ({"cents": 4500}, {"cents": 4400}, {"cents": 4500}),
    ],
)
def test_what_may_be_the_hooks_is_left_and_a_person_is_asked(made_up, real, arguments):
    done = filled(arguments, ({"cents": 4500}, made_up, real))
    assert (done.arguments, len(done.doubts)) == (arguments, 1)


def test_a_hook_that_gives_each_call_the_same_is_told_apart_by_what_the_calls_are_about():
    paid = ({"invoice": "A-1"}, "R-0", "R-81"), ({"invoice": "B-2"}, "R-0", "R-82")
    assert filled({"text": "A-1 has R-0"}, *paid).arguments == {"text": "A-1 has R-81"}
    assert len(filled({"text": "See R-0"}, *paid).doubts) == 2


def test_a_field_that_the_real_result_lacks_is_asked_about():
    assert "turned out as" in filled({"ref": "R-0"}, ({}, {"id": "R-0"}, {"error": 1})).doubts[0]
