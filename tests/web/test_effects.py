"""The ledger, and the marks of a rehearsal, over HTTP and in the console."""

from pathlib import Path

import pytest

from perdure.testing import until
from tests.chromium import PHONE
from tests.ledger.test_finding import hold, new_run
from tests.web.browsing import press, sees


def denied(stack, calls):
    run = new_run(store := stack.client.backend.store, stack.name, who="ada")
    for number in range(1, calls + 1):
        hold(store, run, number, tool="pay" if number > 1 else "mail", to="<script>alert(1)</script>" + "x" * 200)


async def test_the_api_gives_each_effect_once_by_cursor(stack, web):
    denied(stack, 3)
    first = (await web.http.get("/api/v1/effects", params={"limit": 2})).json()
    rest = (await web.http.get("/api/v1/effects", params={"limit": 2, "cursor": first["next"]})).json()
    assert ([each["call"] for each in first["effects"] + rest["effects"]], rest["next"]) == (
        ["3.1", "2.1", "1.1"],
        None,
    )
    assert (
        len((await web.http.get("/api/v1/effects", params={"id": stack.name, "tool": "mail"})).json()["effects"]) == 1
    )
    for wrong, code in (({"id": "nothing"}, 404), ({"month": "March"}, 422), ({"cursor": "x"}, 422)):
        assert (await web.http.get("/api/v1/effects", params=wrong)).status_code == code


@pytest.mark.real
async def test_on_a_phone_a_person_finds_a_runs_effects_pages_through_them_and_downloads_all(stack, web, open_tab):
    denied(stack, 35)
    tab = await open_tab(web.url, web.token, PHONE)
    await tab.goto(f"/runs/{stack.name}")
    await tab.get_by_role("link", name="See its effects").click()
    await sees(tab, "<script>alert(1)</script>")
    async with tab.expect_download() as download:
        await tab.get_by_role("link", name="Download as CSV").click()
    assert Path(await (await download.value).path()).read_text().count("denied") == 35
    await tab.get_by_role("link", name="Later effects").click()
    await sees(tab, "call 35.1")
    await tab.get_by_label("Tool", exact=True).fill("mail")
    await press(tab, "Find")
    await sees(tab, "call 1.1")
    assert await tab.locator(".effect").count() == 1


@pytest.mark.real
async def test_the_start_form_can_rehearse(stack, web, open_tab):
    stack.model.replies("done")
    await stack.serve()
    await until(stack.client.overview.agents)
    tab = await open_tab(web.url, web.token, PHONE)
    await tab.goto("/start")
    await tab.get_by_label("What should it do?").fill("Pay")
    await tab.get_by_label("Rehearse").check()
    await press(tab, "Start")
    await sees(tab, "Rehearsal")
    assert [status.rehearsal for status in await stack.client.list()] == [True]


async def test_each_page_that_shows_a_rehearsal_marks_it(stack, visit):
    name, store = stack.name, stack.client.backend.store
    hold(store, new_run(store, name, rehearse=True), outcome="rehearsed")
    (rows := stack.folder / "rows.csv").write_text("n\n1\n")
    await stack.client.batches.start(rows, "Pay {n}", id=f"{name}-b", agent=name, rehearse=True)
    await stack.client.schedules.add(name, "Pay", agent=name, every="1d", rehearse=True)
    paths = [f"/runs/{name}{rest}" for rest in ("", "/steps/0", "/usage", "/files")]
    try:
        for path in [*paths, "/runs", "/batches", f"/batches/{name}-b", "/schedules", f"/schedules/{name}"]:
            assert "Rehearsal" in (await visit(path)).text, path
    finally:
        await stack.client.schedules.remove(name)
    assert (await visit(paths[0])).root.xpath("//*[@class='outcome']/@aria-label") == ["Rehearsed"]
    assert "Rehearsed" in (await visit("/effects")).text
