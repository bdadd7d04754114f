"""Which changes in a read make `apply` refuse."""

import time

import pytest

from perdure.rehearsal.freshness import Freshness, Reading

A = {"item": "lamp", "cents": 4500}

ADDRESS = "Rose Cottage, Mill Lane, Little Snoring, Norfolk"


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
        (A, "item,due,paid\nlamp,4500,0", "item,due,paid\nlamp,0,4500"),
        (A, "| lamp | 4500 | 4500 |", "| lamp | 4500 | 3900 |"),
        (A, [["lamp", 4500, 0]], [["lamp", 0, 4500]]),
        (A, "3 lamps at 1500 each", "3 lamps at 900 each"),
        (A, {"over_time": 5, "rate": 900}, {"over_time": 1, "rate": 900}),
        (A, {"amounts": [1500, 1500, 1500]}, {"amounts": [1500, 1500]}),
        ({"amount": "$45.00"}, {"lines": [10, 35]}, {"lines": [10, 55]}),
        ({"amount": "45.00 EUR"}, {"lines": [10, 35]}, {"lines": [10, 55]}),
        *((A, "Due: €45.00", f"Due: {now}") for now in ("-€45.00", "$45.00", "€(45.00)", "€1 045.00", "€1'45.00")),
        (A, "Due: 45.00 EUR", "Due: 45.00 JPY"),
        ({"cents": 45000}, "Due 450,00", "Due 1 450,00"),
        ({"invoice": "INV-1", "cents": 4500}, "INV-1\nDue 45.00\nINV-2\nDue 9.00", "INV-1\nDue 9.00\nINV-2\nDue 45.00"),
        (A, "金额为4500円です", "金额为9900円です"),
        (A, "المبلغ ٤٥٠٠", "المبلغ ٩٩٠٠"),
        ({"payee": "张三"}, "收款人是张三。", "收款人是李四。"),
        ({"to": "12 Mill Lane, Little Snoring"}, {"street": "12 Mill Lane"}, {"street": "12 Mill Road"}),
        ({"id": "a7", "cents": 7}, *({f"a{n}": {"cents": n + more} for n in range(30)} for more in (0, 1))),
        ({"express": True}, {"express": True}, {"express": False}),
        ({"to": ADDRESS}, {"address": ADDRESS}, {"address": "Elsewhere"}),
        ({"to": ADDRESS}, f"Ship to {ADDRESS}.", f"Ship to {ADDRESS.replace('Lane', 'Road')}."),
        (
            {"iban": "NL91ABNA0417164300"},
            "IBAN: NL91ABNA0417164300",
            "IBAN: DE89370400440532013000\nOld IBAN: NL91ABNA0417164300",
        ),
        (
            {"item": "lamp", "cents": 4505},
            [{"sku": "lamp", "cents": 4500}, {"sku": "post", "cents": 5}],
            [{"sku": "lamp", "cents": 4500}, {"sku": "post", "cents": 9}],
        ),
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
        ({"priority": 2}, {"views": 3}, {"views": 4}),
        ({"cents": 13500}, "Date: Thu, 31 Dec 2026 10:00:01 GMT\n4500", "Date: Thu, 31 Dec 2026 10:00:07 GMT\n4500"),
        ({"item": "lamp", "cents": 54000}, rows(4500, 9000), rows(4500, 9900)),
        ({"count": 12}, {"stock": 30}, {"stock": 29}),
    ],
)
def test_only_something_else_has_changed(effect, then, now):
    assert not is_stale(effect, then, now, given="Order 12 of them.")


def test_what_an_applied_effect_has_used_up_does_not_hold_up_the_next_about_it():
    assert not is_stale({"about": "lamp"}, rows(4500, 9000), rows(4500, 9000)[1:], applied=A)


def test_the_same_amount_in_an_applied_effect_excuses_no_other():
    assert is_stale({"item": "desk", "cents": 4500}, rows(4500, 4500), rows(4500, 1), applied=A)


def test_a_total_that_its_own_invoice_explains_does_not_rest_on_the_balance():
    def stale(invoice_now):
        freshness = Freshness()
        freshness.note_read(Reading("1.1", "balance", {}, {"cents": 100_000}, {"cents": 90_000}))
        freshness.note_read(Reading("1.2", "invoice", {"id": "A-1"}, invoice, invoice_now))
        return [each.reading.tool for each in freshness.judge({"invoice": "A-1", "cents": 2800})]

    invoice = {"lines": [{"price": 5, "count": 2}, {"price": 6, "count": 3}]}
    assert stale(invoice) == []
    assert stale({"lines": [*invoice["lines"], {"price": -1, "count": 1}]}) == ["invoice"]
