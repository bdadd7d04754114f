"""Reading and applying a rehearsal over HTTP, in the console's HTML, and in real Chromium on a phone."""

import pytest

from perdure.testing import call
from tests.chromium import PHONE
from tests.rehearsal.shop import Shop, rehearse
from tests.web.browsing import card, press, sees

LONG = "<b>" + "wide " * 40 + "x" * 200


@pytest.fixture
async def rehearsed(stack):
    (stack.folder / "notes.txt").write_text("old\n")
    await stack.serve(tools=[*(shop := Shop()).tools, "files"])
    buying = call("buy", item="lamp", cents=4500) + call("buy", item="desk", cents=9000)
    edit = call("edit_file", path="notes.txt", old="old", new=LONG)
    return shop, await rehearse(stack, call("price", item="lamp") + call("price", item="desk"), buying, edit)


async def test_the_api_lists_refuses_and_applies_in_the_name_of_the_token(stack, web, rehearsed):
    shop, run = rehearsed
    listed = (await web.http.get(f"/api/v1/runs/{run.id}/rehearsal")).json()
    assert [each["name"] for each in listed["effects"]] == ["2.1", "2.2", "3.1"]
    shop.prices["lamp"] = 1
    refused = await web.http.post(f"/api/v1/runs/{run.id}/apply")
    assert (refused.status_code, shop.done) == (409, [])
    done = await web.http.post(f"/api/v1/runs/{run.id}/apply", json={"skip": ["2.1"], "seen": listed["seen"]})
    assert (done.status_code, shop.done) == (200, [("desk", 9000)])
    assert {each.approver for each in await run.effects() if each.outcome == "happened"} == {"ada"}


async def test_a_token_that_only_reads_sees_the_list_and_cannot_apply(stack, web, visit, rehearsed):
    shop, run = rehearsed
    async with web.visitor(await stack.client.tokens.add("bob", read_only=True)) as http:
        page = await visit(f"/rehearsals/{run.id}", http)
        assert "It is large." in page.text
        assert "Apply what is ticked" not in page.text
        assert (await http.post(f"/rehearsals/{run.id}/apply", data={"apply 2.1": "on"})).status_code == 403
        assert (await http.post(f"/api/v1/runs/{run.id}/apply")).status_code == 403
    assert shop.done == []


async def test_a_form_that_does_not_say_what_was_shown_applies_nothing(web, rehearsed):
    shop, run = rehearsed
    assert (await web.http.post(f"/rehearsals/{run.id}/apply", data={"apply 2.1": "on"})).status_code == 409
    assert shop.done == []


async def test_an_application_offers_nothing_that_needs_a_model(visit, rehearsed):
    _, run = rehearsed
    page = await visit(f"/runs/{(await run.apply()).application}")
    assert not {"Send", "Start the fork"} & set(page.root.xpath("//button/text()"))


@pytest.mark.real
async def test_on_a_phone_a_person_reads_the_list_and_the_diff_unticks_one_and_applies_the_rest(
    stack, web, open_tab, rehearsed
):
    shop, run = rehearsed
    await (tab := await open_tab(web.url, web.token, PHONE)).goto(f"/runs/{run.id}")
    await tab.get_by_role("link", name="See what it would do").click()
    await sees(tab, f"+{LONG}")
    await card(tab, "2.2").get_by_role("checkbox").uncheck()
    shop.prices["lamp"] = 4600
    await press(tab, "Apply what is ticked")
    await sees(tab, '+ "cents": 4600')
    assert not await card(tab, "2.2").get_by_role("checkbox").is_checked()
    shop.prices["lamp"] = 4500
    await press(tab, "Apply what is ticked")
    await sees(tab, "Changed notes.txt.")
    assert (shop.done, (stack.folder / "notes.txt").read_text()) == ([("lamp", 4500)], f"{LONG}\n")


async def test_a_page_from_before_a_skip_does_not_take_it_back(visit, rehearsed):
    shop, run = rehearsed
    old = await visit(f"/rehearsals/{run.id}")
    await run.apply(skip=["2.2"])
    await old.press("Apply what is ticked")
    assert shop.done == [("lamp", 4500)]
    await (await visit(f"/rehearsals/{run.id}")).press("Apply what is ticked", **{"apply 2.2": "skipped"})
    assert shop.done == [("lamp", 4500), ("desk", 9000)]
