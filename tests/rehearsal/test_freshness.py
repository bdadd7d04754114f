"""Which changes in a read make `apply` refuse."""

import time

import pytest

from perdure.rehearsal.freshness import Freshness, Reading

A = {"item": "lamp", "cents": 4500}


def rows(lamp, desk):
    return [{"sku": "lamp", "price": {"cents": lamp}}, {"sku": "desk", "price": {"cents": desk}}]


def is_stale(effect, then, now, given="", applied=None):
    freshness = Freshness()
    freshness.note_given(given)
    freshness.note_read(Reading("1.1", "look", {}, then, now))
    if applied:
        freshness.note_applied(applied)
    return bool(list(freshness.judge(effect)))


@pytest.mark.parametrize(
    ("effect", "then", "now"),
    [
        (A, 4500, 4600),
        (A, "4500", "45000"),
        (A, {"cents": 4500, "list": 4500}, {"cents": 4600, "list": 4500}),
        (A, {"euros": 45.0}, {"euros": 46.0}),
        (A, "The lamp costs $45.00.", "The lamp costs $450.00."),
        (A, "Lampe: 45,00 EUR", "Lampe: 45,50 EUR"),
        (A, "Total 4,500", "Total 4,501"),
        (A, "price: 4500\nweight: 4500", "price: 4600\nweight: 4500"),
        (A, rows(4500, 9000), rows(9000, 4500)),
        (A, rows(4500, 4500), rows(4600, 4500)),
        (A, rows(4500, 9000), rows(4500, 9000)[1:]),
        (A, {"lamp": 4500, "desk": 9000}, {"lamp": 9000, "desk": 4500}),
        (A, "lamp,4500\ndesk,9000", "lamp,9000\ndesk,4500"),
        (A, {"cents": 4500}, "Error: the shop is closed."),
        ({"cents": 13500}, {"cents": 4500, "count": 3}, {"cents": 4600, "count": 3}),
        ({"cents": 30}, [{"cents": 10}, {"cents": 20}], [{"cents": 10}, {"cents": 20}, {"cents": 5}]),
        (
            {"iban": "DE89370400440532013000"},
            "Pay to DE89 3704 0044 0532 0130 00",
            "Pay to DE89 3704 0044 0532 0130 99",
        ),
        ({"to": "ada@example.com"}, {"mail": "Ada@example.com"}, {"mail": "eve@example.com"}),
        ({"payee": "Northline Air"}, "From: Northline Air", "From: Southline Air"),
        ({"text": "We are glad to say that it costs 45 now."}, {"euros": 45}, {"euros": 50}),
    ],
)
def test_a_value_that_the_effect_rests_on_has_changed(effect, then, now):
    assert is_stale(effect, then, now)


@pytest.mark.parametrize(
    ("effect", "then", "now"),
    [
        (A, {"cents": 4500, "stock": 3, "id": "a1"}, {"cents": 4500, "stock": 2, "id": "b2"}),
        (A, {"euros": 45.0, "stock": 3}, {"euros": 45.0, "stock": 2}),
        (A, rows(4500, 9000), rows(4500, 9900)),
        (A, rows(4500, 4500), rows(4500, 4600)),
        (A, rows(4500, 9000), rows(4500, 9000)[::-1]),
        (A, "As of 10:01 the lamp is 4500", "As of 10:02 the lamp is 4500"),
        (A, "1\tlamp,4500", "1\tsofa,1\n2\tlamp,4500"),
        (
            {"cents": 13500},
            {"cents": 4500, "t": time.time(), "took_ms": 3},
            {"cents": 4500, "t": time.time() + 9, "took_ms": 4},
        ),
        ({"text": "The weather is of no concern to us."}, "The weather is fine", "The sky is grey"),
        ({"count": 12}, {"stock": 30}, {"stock": 29}),
    ],
)
def test_only_something_else_has_changed(effect, then, now):
    assert not is_stale(effect, then, now, given="Order 12 of them.")


def test_what_an_applied_effect_has_used_up_does_not_hold_up_the_next_about_it():
    assert not is_stale({"about": "lamp"}, rows(4500, 9000), rows(4500, 9000)[1:], applied=A)


def test_the_same_amount_in_an_applied_effect_excuses_no_other():
    assert is_stale({"item": "desk", "cents": 4500}, rows(4500, 4500), rows(4500, 1), applied=A)
