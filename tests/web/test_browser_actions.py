"""In real Chromium: a press does what its button says, once, and the page says truly what became of it."""

import asyncio

import pytest

from perdure import OutcomeUnknown, tool
from perdure.testing import call, error, until
from tests.chromium import PHONE
from tests.helpers import finished, ledger, page, pages, pay, waiting_for
from tests.web.browsing import PAYING, card, freeze, hold, lose_the_reply, press, sees, take_over, waiting

pytestmark = pytest.mark.real


async def editing(stack, web, open_tab):
    @tool(approval=True)
    def refund(amount: float) -> str:
        """Refund."""
        paid.append(amount)
        return "refunded"

    paid = []
    stack.model.replies(call("refund", amount=90), "Done.")
    await stack.serve(tools=[refund])
    await waiting_for(run := await stack.submit(), "approval")
    await press(tab := await open_tab(web.url, web.token), "Edit")
    return run, tab, paid


def approve_button(tab):
    return tab.get_by_role("button", name="Approve")


async def test_an_edited_approval_has_one_button_which_names_what_will_run(stack, web, open_tab):
    run, tab, paid = await editing(stack, web, open_tab)
    await tab.get_by_label("Amount").fill("20")
    await press(tab, "Edit")
    assert await approve_button(tab).all_inner_texts() == ["Approve with Amount 20"]
    await approve_button(tab).click()
    await finished(run)
    assert paid == [20]


async def test_a_run_shows_the_arguments_that_ran_after_an_edit(stack, web, open_tab):
    (run,) = await waiting(stack, "Pay 90")
    await run.approve(arguments={"cents": 20}, who="bo")
    await finished(run)
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}")
    assert await tab.locator(".call .gist").inner_text() == "20"
    await sees(tab, "bo (claimed) approved “Pay” with changes")


async def test_only_typing_changes_a_number(stack, web, open_tab):
    _, tab, _ = await editing(stack, web, open_tab)
    await (amount := tab.get_by_label("Amount")).click()
    await tab.mouse.wheel(0, 300)
    await tab.keyboard.press("ArrowDown")
    assert await amount.input_value() == "90"


async def test_a_number_with_a_comma_is_refused_and_one_that_starts_with_a_point_is_not(stack, web, open_tab):
    run, tab, paid = await editing(stack, web, open_tab)
    await (amount := tab.get_by_label("Amount")).clear()
    await amount.press_sequentially("45,50")
    await approve_button(tab).last.click()
    await sees(tab, "must be a number with no comma")
    await amount.fill(".5")
    await approve_button(tab).last.click()
    await finished(run)
    assert paid == [0.5]


async def test_an_edit_that_the_gate_refuses_is_kept_for_mending(stack, web, open_tab):
    (run,) = await waiting(stack, "Pay 90")
    await press(tab := await open_tab(web.url, web.token), "Edit")
    await tab.get_by_label("Cents").fill("2.5")
    await approve_button(tab).last.click()
    await tab.locator(".reason", has_text="The edit was refused").wait_for()
    assert await tab.get_by_label("Cents").input_value() == "2.5"
    await tab.get_by_label("Cents").fill("25")
    await approve_button(tab).click()
    await finished(run)
    assert ledger(stack) == ["25"]


async def test_try_it_again_in_two_tabs_tries_once(stack, web, open_tab):
    @tool
    def ship() -> str:
        """Ship."""
        tries.append(1)
        raise OutcomeUnknown

    tries = []
    stack.model.replies(call("ship"), "Done.")
    await stack.serve(tools=[ship])
    await waiting_for(run := await stack.submit(), "unknown_effect")
    first, second = [await open_tab(web.url, web.token) for _ in range(2)]
    for tab in (first, second):
        await tab.get_by_label("Try it again").check()
    await freeze(second)
    await press(first, "Settle")
    await until(lambda: len(tries) == 2)
    await waiting_for(run, "unknown_effect")
    await press(second, "Settle")
    await sees(second, "ada settled this first. Your answer was not used.")
    assert len(tries) == 2


async def test_of_two_top_ups_at_once_the_second_is_told_who_was_first(stack, web, open_tab):
    async def together(route):
        await both.wait()
        await route.continue_()

    async def top_up(tab):
        await tab.route("**/resume", together)
        await press(tab, "Add and go on")
        return await tab.locator(".toast:not(.waiting):visible").inner_text()

    stack.model.script, both = pages(2), asyncio.Barrier(2)
    await stack.serve(tools=[page], budget={"on_exhausted": "wait"})
    await waiting_for(run := await stack.submit(steps=1), "budget")
    told = await asyncio.gather(*map(top_up, [await open_tab(web.url, web.token) for _ in range(2)]))
    assert (await finished(run)).budget["steps"] == 31
    assert sum("ada resumed the run first" in text for text in told) == 1


async def test_a_stop_counts_while_a_tool_that_was_run_by_hand_is_working(stack, web, open_tab):
    @tool(effect="read")
    async def look() -> str:
        """Look."""
        began.append(True)
        return await until(lambda: None, 600)

    began = []
    stack.model.replies(call("pay", cents=5))
    await stack.serve(**PAYING | {"tools": [pay, look]})
    await waiting_for(run := await stack.submit(), "approval")
    tab = await take_over(run, await open_tab(web.url, web.token), "Look")
    await press(tab, "Run it now")
    await until(lambda: began)
    await press(tab, "Stop")
    await press(tab, "Stop the run")
    await sees(tab, "ada stopped the run")


async def test_a_second_card_is_approved_while_the_reply_to_the_first_is_on_its_way(stack, web, open_tab):
    first, second = await waiting(stack, "Pay 100", "Pay 200")
    tab = await open_tab(web.url, web.token)
    reply = await hold(tab, f"**/{first.id}/approve")
    await press(card(tab, "Pay 100"), "Approve")
    await finished(first)
    await press(card(tab, "Pay 200"), "Approve")
    await tab.locator(".toast", has_text=second.id).wait_for()
    reply.set()
    await tab.locator(".toast:not(.waiting)", has_text=first.id).wait_for()
    await finished(second)
    assert ledger(stack) == ["100", "200"]


async def test_run_now_counts_once_when_its_reply_is_lost(stack, web, open_tab):
    async def lose_it_once_the_run_has_ended(route):
        await route.fetch()
        await finished(stack.client.run((await stack.client.list())[0].id))
        await route.abort()

    stack.model.replies("Done.")
    await stack.serve()
    await stack.client.schedules.add(stack.name, "Count", agent=stack.name, every="30d")
    await (tab := await open_tab(web.url, web.token)).goto(f"/schedules/{stack.name}")
    await tab.route("**/trigger", lose_it_once_the_run_has_ended, times=1)
    await press(tab, "Run now")
    await sees(tab, "Started.")
    assert len((await stack.client.schedules.get(stack.name)).firings) == 1
    await stack.client.schedules.remove(stack.name)


async def test_an_approval_whose_reply_was_lost_is_confirmed_in_the_end(stack, web, open_tab):
    (run,) = await waiting(stack, "Pay 100")
    await (tab := await open_tab(web.url, web.token)).route("**/approve", lose_the_reply, times=1)
    await press(tab, "Approve")
    await sees(tab, f"{run.id}: Approved.")
    assert await tab.locator(".toast").count() == 1
    await finished(run)
    assert ledger(stack) == ["100"]


async def test_trying_a_model_again_promises_nothing(stack, web, open_tab):
    stack.model.script = lambda _: error(401, "Bad key")
    await stack.serve(timing={"outage": 600})
    await waiting_for(run := await stack.submit(), "provider")
    await press(tab := await open_tab(web.url, web.token), "Try again now")
    await sees(tab, f"{run.id}: The model is being tried again.")


async def test_a_late_approval_is_told_of_the_deadline(stack, web, open_tab):
    async def once_it_is_over(route):
        await finished(run)
        await route.continue_()

    stack.model.replies(call("pay", cents=5), "Done.")
    await stack.serve(**PAYING)
    tab = await open_tab(web.url, web.token)
    await tab.route("**/approve", once_it_is_over)
    run = await stack.submit(wait_timeout=15)
    await press(tab, "Approve")
    await sees(tab, "Nobody answered before the deadline, so it did not run. Your answer was not used.")


async def mailing(stack, web, open_tab):
    @tool
    def mail(subject: str, copies: int = 1, also: list[str] | None = None, note: str | None = None) -> str:
        """Mail."""
        sent.append((subject, copies, also, note))
        return "sent"

    sent = []
    stack.model.replies(call("pay", cents=5))
    await stack.serve(**PAYING | {"tools": [pay, mail]})
    await waiting_for(run := await stack.submit(), "approval")
    return await take_over(run, await open_tab(web.url, web.token, PHONE), "Mail"), sent


async def test_a_tool_run_by_hand_needs_its_text(stack, web, open_tab):
    tab, sent = await mailing(stack, web, open_tab)
    await press(tab, "Run it now")
    assert await tab.get_by_label("Subject").evaluate("field => field.validity.valueMissing")
    await tab.get_by_label("Subject").fill(" ")
    await press(tab, "Run it now")
    await sees(tab, "Fill in “Subject”")
    assert sent == []


async def test_a_tool_run_by_hand_keeps_what_was_refused(stack, web, open_tab):
    tab, _ = await mailing(stack, web, open_tab)
    await tab.get_by_label("Subject").fill("Hello")
    await tab.get_by_label("Copies").fill("1.5")
    await press(tab, "Run it now")
    await sees(tab, "The tool did not succeed")
    assert [await tab.get_by_label(name).input_value() for name in ("Subject", "Copies")] == ["Hello", "1.5"]


async def test_an_optional_text_and_a_list_have_plain_fields(stack, web, open_tab):
    tab, sent = await mailing(stack, web, open_tab)
    for name, text in {"Subject": "Hello", "Also": "ann\nbo", "Note": "Soon"}.items():
        await tab.locator("#tools").get_by_label(name).fill(text)
    await press(tab, "Run it now")
    await sees(tab, "The tool has run")
    assert sent == [("Hello", 1, ["ann", "bo"], "Soon")]


async def test_a_run_is_started_with_the_label_that_its_agent_needs(stack, web, open_tab):
    stack.model.replies("Done.")
    await stack.serve(tools=["memory"], memory={"scope": "customer"})
    await (tab := await open_tab(web.url, web.token)).goto("/start")
    await tab.get_by_label("What should it do?").fill("Count")
    await press(tab, "Start")
    await sees(tab, "Under “Labels”, write customer=")
    await tab.get_by_label("Labels").fill("customer = c-7\n")
    await press(tab, "Start")
    await sees(tab, "Done.")
    assert [status.labels for status in await stack.client.list()] == [{"customer": "c-7"}]


@pytest.mark.parametrize("button", ["Resume", "Send"])
async def test_a_command_to_a_run_that_cannot_start_is_refused(stack, web, open_tab, button):
    await stack.serve(tools=["memory"], memory={"scope": "customer"})
    await finished(run := await stack.submit())
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}")
    await tab.get_by_label("Ask for more").fill("Try again")
    await press(tab, button)
    await sees(tab, f"sent a command that was refused: {button.lower()}: the run cannot start")
