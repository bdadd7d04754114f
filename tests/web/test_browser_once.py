"""In real Chromium: a form counts once, and an answer counts only for the wait that its page showed."""

import pytest

from perdure.testing import call, error, until
from tests.helpers import finished, ledger, page, pages, pay, waiting_for
from tests.web.browsing import freeze, lose_the_reply, press, sees, take_over, waiting

pytestmark = pytest.mark.real


WAITS = {
    "approval": ("Approve", lambda request: call("pay", cents=5)),
    "question": ("Send answer", lambda request: call("ask_user", question=f"Is it {request.turn}?")),
    "budget": ("Add and go on", pages(99)),
    "stall": ("Resume", lambda request: call("page", number=1)),
    "provider": ("Try again now", lambda request: error(401, "Bad key")),
    "takeover": ("Hand back", lambda request: call("pay", cents=5)),
    "stopped": ("Resume", lambda request: call("pay", cents=5)),
}


@pytest.mark.parametrize("kind", WAITS)
async def test_an_answer_from_a_stale_tab_does_not_count_for_the_next_wait_of_its_kind(stack, web, open_tab, kind):
    async def next_wait():
        if kind in ("takeover", "stopped"):
            await waiting_for(run, "approval")
            await (run.takeover() if kind == "takeover" else run.stop())
        await (finished(run) if kind == "stopped" else waiting_for(run, kind))

    async def has_moved():
        return (await run.status()).waiting_since != before or len(stack.model.requests) > asked

    button, stack.model.script = WAITS[kind]
    guard = {"approve": ["pay"], "on_stall": "wait", "stall_steps": 2 if kind == "stall" else 99}
    await stack.serve(
        tools=[pay, page, "ask_user"], guard=guard, budget={"on_exhausted": "wait"}, timing={"outage": 600}
    )
    run = await stack.submit(steps=1 if kind == "budget" else 99)
    await next_wait()
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}")
    await freeze(tab)
    before, asked = (await run.status()).waiting_since, len(stack.model.requests)
    if kind == "approval":
        await run.approve(who="bo")
    else:
        await run.resume("Yes" * (kind == "question"), steps=1 if kind == "budget" else None, who="bo")
    await until(has_moved)
    await next_wait()
    if kind == "question":
        await tab.get_by_label("Your answer").fill("No")
    await press(tab, button)
    assert "Your answer was not used." in await tab.locator(".toast:not(.waiting):visible").inner_text()
    assert [sent.kind for sent in await run.commands() if sent.who == "ada" and sent.verdict != "refused"] == []


async def test_a_tap_does_not_land_on_a_wait_that_has_just_taken_the_place_of_another(stack, web, open_tab):
    (run,) = await waiting(stack, "Pay 100")
    await run.approve(arguments={"cents": "a"})
    await waiting_for(run, "approval")
    await freeze(tab := await open_tab(web.url, web.token))
    await run.approve(arguments={"cents": "a"})
    await waiting_for(run, "approval")
    takes_taps = """async () => {
        show((await load("/", () => {})).page);
        return getComputedStyle($(".ask button.primary")).pointerEvents !== "none";
    }"""
    assert not await tab.evaluate(takes_taps)


async def test_a_start_and_a_fork_count_once_when_their_replies_are_lost(stack, web, open_tab):
    stack.model.script = lambda _: "Done."
    await stack.serve()
    await (tab := await open_tab(web.url, web.token)).goto("/start")
    await tab.get_by_label("What should it do?").fill("Count")
    await tab.route("**/start", lambda route: lose_a_post(route, lost))
    await tab.route("**/fork", lambda route: lose_a_post(route, lost))
    lost = set()
    await press(tab, "Start")
    await press(tab, "Fork")
    await press(tab, "Start the fork")
    await sees(tab, "This is the new run")
    assert (len(lost), len(await stack.client.list())) == (2, 2)


async def lose_a_post(route, lost):
    """Only the first to each address, and never a page's own request for news."""
    if route.request.method != "POST" or route.request.url in lost:
        return await route.continue_()
    lost.add(route.request.url)
    return await lose_the_reply(route)


async def test_a_tool_run_by_hand_counts_once_when_its_reply_is_lost(stack, web, open_tab):
    (run,) = await waiting(stack, "Pay 100")
    tab = await take_over(run, await open_tab(web.url, web.token), "Pay")
    await tab.route("**/call", lose_the_reply, times=1)
    await tab.get_by_role("textbox", name="Cents").fill("70")
    await press(tab, "Run it now")
    await sees(tab, "The tool has run")
    assert ledger(stack) == ["70"]


async def test_a_top_up_counts_once_when_its_reply_is_lost_and_the_budget_is_spent_again(stack, web, open_tab):
    async def lose_it_once_that_is_spent(route):
        await route.fetch()
        await until(lambda: len(stack.model.requests) > 1)
        await waiting_for(run, "budget")
        await route.abort()

    stack.model.script = pages(9)
    await stack.serve(tools=[page], budget={"on_exhausted": "wait"})
    await waiting_for(run := await stack.submit(steps=1), "budget")
    await (tab := await open_tab(web.url, web.token)).route("**/resume", lose_it_once_that_is_spent, times=1)
    await tab.get_by_label("Add steps").fill("1")
    await press(tab, "Add and go on")
    await sees(tab, f"{run.id}: Resumed.")
    assert (await run.status()).budget["steps"] == 2
