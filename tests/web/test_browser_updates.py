"""In real Chromium: a page keeps up with its run, and never disturbs the person who works on it."""

import os
import threading

import pytest

from perdure import tool
from perdure.hosting.server import free_port
from perdure.testing import Stack, call, until
from perdure.web.server import serve_web
from tests.helpers import finished, last_page, notes, page, pages
from tests.web.browsing import hold, press, sees, waiting

pytestmark = pytest.mark.real


async def paused_at(stack, web, open_tab, *steps):
    """A run that reads pages, and stands still after each of these steps until its event is set."""

    def script(request):
        reply = call("page", number=last_page(request) + 1)
        return reply.held(gates[last_page(request)]) if last_page(request) in gates else reply

    gates, stack.model.script = {step: threading.Event() for step in steps}, script
    await stack.serve(tools=[page], guard={"stall_steps": 99})
    run = await stack.submit(steps=99)
    await until(lambda: len(stack.model.requests) > steps[0])
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}")
    return run, tab, gates[steps[0]]


async def test_the_step_of_a_fork_stays_while_the_run_goes_on(stack, web, open_tab):
    _, tab, go = await paused_at(stack, web, open_tab, 2, 5)
    await press(tab, "Fork")
    await tab.get_by_label("What should it do differently?").fill("Be brief")
    go.set()
    await tab.get_by_role("link", name="Step 5", exact=True).wait_for()
    assert await tab.get_by_label("After step").input_value() == "1"


async def test_a_note_for_the_hand_back_outlasts_the_reply_that_was_under_way(stack, web, open_tab):
    run, tab, go = await paused_at(stack, web, open_tab, 1, 2)
    await run.takeover()
    await tab.get_by_label("A note for the agent").fill("Skip the index")
    go.set()
    await tab.get_by_role("link", name="Step 2", exact=True).wait_for()
    assert await tab.get_by_label("A note for the agent").count() == 1
    await press(tab, "Hand back")
    await until(lambda: "Skip the index" in stack.model.requests[-1].text)


async def test_an_opened_call_stays_where_it_is_however_far_the_run_goes(stack, web, open_tab):
    _, tab, go = await paused_at(stack, web, open_tab, 20, 50)
    await tab.locator("#step-19 summary").click()
    await tab.evaluate("scrollTo(0, document.body.scrollHeight)")
    place = await (result := tab.locator("#step-19 pre")).bounding_box()
    go.set()
    await tab.get_by_role("link", name="Step 50", exact=True).wait_for()
    assert await result.count() == 1
    assert (await result.bounding_box())["y"] == pytest.approx(place["y"], abs=2)


async def test_a_draft_outlasts_a_look_at_earlier_steps_and_is_gone_once_sent(stack, web, open_tab):
    stack.model.script = pages(27)
    await stack.serve(tools=[page])
    await finished(run := await stack.submit())
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}")
    await (draft := tab.get_by_label("Ask for more")).fill("And the index?")
    for link in ("Earlier steps", "Latest"):
        async with tab.expect_navigation():
            await tab.get_by_role("link", name=link).click()
        assert await draft.input_value() == "And the index?"
    await press(tab, "Send")
    await sees(tab, "Your message was sent")
    await finished(run)
    await tab.reload()
    assert await draft.input_value() == ""


async def test_a_message_is_shown_as_waiting_during_a_long_call(stack, web, open_tab):
    @tool(effect="read")
    async def look() -> str:
        """Look."""
        began.append(True)
        return await until(lambda: found and found[0])

    began, found = [], []
    stack.model.replies(call("look"), "Done.")
    await stack.serve(tools=[look])
    run = await stack.submit()
    await until(lambda: began)
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}")
    await tab.get_by_label("Message to the agent").fill("Try the attic")
    await press(tab, "Send")
    await (waits := tab.locator(".message", has_text="has not read this yet")).filter(has_text="the attic").wait_for()
    found.append("a lamp")
    await waits.wait_for(state="detached")
    assert "message by ada: Try the attic" in await notes(run)


async def test_the_header_names_whoever_is_signed_in_now(stack, web, open_tab):
    tab = await open_tab(web.url, web.token)
    await tab.request.post(f"{web.url}/sign-in", form={"token": await stack.client.tokens.add("grace")})
    await tab.get_by_role("banner").get_by_text("grace").wait_for()


async def test_a_sign_in_link_can_be_pasted(web, open_tab):
    tab = await open_tab(web.url)
    await tab.get_by_label("Token").fill(f"{web.url}/sign-in#token={web.token}")
    await press(tab, "Sign in")
    await sees(tab, "Nothing needs you")


async def test_a_server_that_hangs_is_told_of_before_the_request_gives_up(stack, web, open_tab):
    await waiting(stack, "Pay 100")
    failed, tab = [], await open_tab(web.url, web.token)
    tab.on("requestfailed", failed.append)
    replies = await hold(tab, "**/*")
    await press(tab, "Approve")
    await sees(tab, "No reply yet")
    await sees(tab, "this page may be out of date")
    assert failed == []
    replies.set()
    await sees(tab, "Nothing needs you")
    await tab.unroute_all(behavior="ignoreErrors")


async def test_each_page_says_when_temporal_is_down(stack, open_tab):
    os.environ["TEMPORAL_ADDRESS"] = f"127.0.0.1:{free_port()}"
    async with Stack(stack.folder, stack.model) as cut_off, serve_web(cut_off.client) as url:
        tab = await open_tab(url, await stack.client.tokens.add("ada"))
        for path in ("/", "/runs", "/start"):
            await tab.goto(path)
            await sees(tab, "Temporal, the service that drives runs, cannot be reached")
