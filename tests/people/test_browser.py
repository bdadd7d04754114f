"""In real Chromium, at a phone's width: the invoices example, as each of its people sees it."""

import csv
from datetime import UTC, datetime

import pytest

from perdure.store import reservations
from perdure.testing import call
from tests.chromium import PHONE
from tests.helpers import finished, waiting_for
from tests.test_examples import copy
from tests.web.browsing import press, sees

pytestmark = pytest.mark.real


async def test_each_person_is_offered_what_they_may_do(stack, web, open_tab, monkeypatch):
    monkeypatch.setattr(reservations, "now", lambda: datetime(2100, 1, 1, 12, tzinfo=UTC))
    northline = {"vendor": "Northline Freight", "iban": "DE89370400440532013000", "cents": 140_000}
    payments = [call("pay", invoice=invoice, **northline) for invoice in ("NF-1", "NF-2")]
    stack.model.replies(call("find_vendor", name="Northline Freight"), *payments, "Both are paid.")
    await stack.serve(folder := copy(stack, "invoices"))
    tokens = [await stack.client.tokens.add(name, roles=["finance"]) for name in ("carl", "bob", "eve")]
    await waiting_for(
        run := await (await stack.client.with_token(tokens[0])).submit("Pay June", agent=stack.name), "approval"
    )
    carl, bob, eve = [await open_tab(web.url, token, PHONE) for token in tokens]

    await sees(carl, "Waiting for someone else")
    await carl.get_by_role("link", name="Pay June").click()
    await sees(carl, "You cannot approve this: carl had a hand in asking for it")
    assert await carl.get_by_role("button", name="Approve").count() == 0

    await press(bob, "Edit")
    await bob.get_by_label("Cents").fill("130000")
    await bob.get_by_role("button", name="Approve with Cents 130000").click()
    await sees(bob, "It now waits for someone else to approve it")
    await sees(bob, "Waiting for someone else")

    for reason in ("It matches order 88", "Order 89"):
        await sees(eve, "Bob changed its arguments" if "88" in reason else "NF-2")
        await eve.get_by_label("Why you approve it").fill(reason)
        assert await eve.locator(".ask > .arguments").is_visible()
        await eve.get_by_role("button", name="Approve", exact=True).click()
    await sees(eve, "past its limit of 250,000 cents a day")
    await press(eve, "Deny")
    await eve.get_by_role("button", name="Deny this").click()
    await finished(run)
    await sees(carl, "Not all was done: pay (3.1) was denied.")
    assert (folder / "ledger.txt").read_text() == "NF-1 DE89370400440532013000 130000 carl eve\n"

    auditor = await open_tab(web.url, await stack.client.tokens.add("auditor", read_only=True), PHONE)
    await auditor.get_by_role("link", name="Audit", exact=True).click()
    await auditor.get_by_label("Who").fill("eve")
    await auditor.get_by_role("button", name="Find").click()
    await sees(auditor, "Show the whole audit")
    assert await auditor.evaluate("document.documentElement.scrollWidth <= innerWidth")
    async with auditor.expect_download() as download:
        await auditor.get_by_role("link", name="Download as CSV").click()
    rows = csv.DictReader((await (await download.value).path()).read_text().splitlines())
    assert [(row["who"], row["what"], row["reason"]) for row in rows] == [
        ("eve", "deny", ""),
        ("eve", "approve", "Order 89"),
        ("eve", "approve", "It matches order 88"),
    ]
