"""The console in real Chromium. Controls are found as a screen reader finds them: by role and label."""

import asyncio
import re
import signal
import threading

import pytest

from perdure.hosting.server import free_port
from perdure.testing import say, until
from tests.chromium import DESKTOP, PHONE
from tests.helpers import ROOT, finished, ledger, notes, waiting_for
from tests.web.browsing import card, lose_the_reply, pays_what_the_task_says, press, sees, waiting

pytestmark = pytest.mark.real
TOOLS = '''
    from perdure import ToolContext, tool

    @tool(approval=True)
    def pay(context: ToolContext, cents: int) -> str:
        """Pay."""
        with (context.workspace / "ledger").open("a") as file:
            file.write(f"{cents}\\n")
        return "paid"
'''


@pytest.mark.parametrize("device", [PHONE, DESKTOP], ids=["phone", "desktop"])
async def test_a_person_signs_in_approves_edits_denies_answers_takes_over_and_stops(stack, web, open_tab, device):
    approved, edited, denied, asked, held = await waiting(stack, "Pay 100", "Pay 200", "Pay 300", "Ask", "Pay 400")
    tab = await open_tab(web.url, device=device)
    for token, outcome in (("wrong", "That token is wrong"), (web.token, "5 runs need a person")):
        await tab.get_by_label("Token").fill(token)
        await press(tab, "Sign in")
        await sees(tab, outcome)

    await press(card(tab, "Pay 100"), "Approve")
    await sees(tab, "4 runs need a person")
    await finished(approved)

    await press(card(tab, "Pay 200"), "Edit")
    await card(tab, "Pay 200").get_by_label("Cents").fill("250")
    await press(tab, "Approve with Cents 250")
    await sees(tab, "3 runs need a person")
    await finished(edited)

    await press(card(tab, "Pay 300"), "Deny")
    await card(tab, "Pay 300").get_by_label("Tell the agent why").fill("Too much")
    await press(tab, "Deny this")
    await sees(tab, "2 runs need a person")
    assert "Too much" in (await finished(denied)).answer

    await tab.get_by_label("Your answer").fill("The red one")
    await press(tab, "Send answer")
    await sees(tab, "1 run needs a person")
    assert "The red one" in (await finished(asked)).answer

    await tab.get_by_role("link", name="Open the run").click()
    await press(tab, "Take over")
    await press(tab, "Take over the run")
    await press(tab, "Run a tool")
    await press(card(tab, "What the run waits for"), "Pay")
    await tab.get_by_role("textbox", name="Cents").fill("70")
    await press(tab, "Run it now")
    await sees(tab, "paid 70")
    await press(tab, "Stop")
    await tab.get_by_label("Reason").fill("Enough")
    await press(tab, "Stop the run")
    await sees(tab, "ada stopped the run: Enough")
    assert (await finished(held)).status == "stopped"
    assert ledger(stack) == ["100", "250", "70"]


async def test_an_approval_on_screen_outlives_the_web_server_and_the_worker(stack, open_tab):
    async def start_both():
        server = stack.spawn("-m", "perdure", "web", "--port", str(port))
        worker = await stack.start_worker()
        await until(lambda: "Serving at" in server.log.read_text())
        return server, worker

    port, token = free_port(), await stack.client.tokens.add("grace")
    stack.model.script = pays_what_the_task_says
    stack.write_agent('tools = ["tools.py"]', TOOLS)
    processes = await start_both()
    await waiting_for(run := await stack.submit("Pay 500"), "approval")
    tab = await open_tab(f"http://127.0.0.1:{port}", token, PHONE)
    await sees(tab, "Needs approval")
    for process in processes:
        process.kill()
    await sees(tab, "The connection is lost")
    await start_both()
    await tab.get_by_text("The connection is lost").wait_for(state="hidden")
    assert ledger(stack) == []
    await tab.get_by_role("button", name="Approve", exact=True).tap()
    await sees(tab, "Nothing needs you")
    await finished(run)
    assert ledger(stack) == ["500"]
    assert [(sent.kind, sent.who, sent.verdict) for sent in await run.commands()] == [("approve", "grace", "applied")]
    await tab.goto(f"/runs/{run.id}")
    await sees(tab, "grace approved “Pay”")


async def test_a_page_says_when_the_worker_has_died_and_an_answer_waits_for_the_next(stack, web, open_tab):
    stack.model.script = pays_what_the_task_says
    worker = await stack.start_worker(stack.write_agent('tools = ["tools.py"]', TOOLS))
    await waiting_for(run := await stack.submit("Pay 500"), "approval")
    tab = await open_tab(web.url, web.token)
    worker.kill()
    await sees(tab, "No worker is running")
    await press(tab, "Approve")
    await sees(tab, "It takes effect as soon as a worker picks it up")
    await stack.start_worker()
    await tab.get_by_text("No worker is running").wait_for(state="hidden")
    await finished(run)
    assert ledger(stack) == ["500"]


async def test_a_page_that_is_open_when_its_token_is_revoked_asks_for_another(stack, web, open_tab):
    tab = await open_tab(web.url, web.token)
    await stack.client.tokens.revoke("ada")
    await tab.get_by_role("heading", name="Sign in").wait_for()


async def test_of_two_browsers_that_answer_at_once_one_is_told_who_was_first(stack, web, open_tab):
    (run,) = await waiting(stack, "Pay 500")
    tabs = {
        "ada": await open_tab(web.url, web.token),
        "bo": await open_tab(web.url, await stack.client.tokens.add("bo")),
    }
    both = asyncio.Barrier(2)

    async def together(route):
        await both.wait()
        await route.continue_()

    async def approve(tab):
        await tab.route("**/approve", together)
        await press(tab, "Approve")
        return (await tab.locator(".toast:not(.waiting)").text_content()).removeprefix(f"{run.id}: ")

    told = dict(zip(tabs, await asyncio.gather(*map(approve, tabs.values())), strict=True))
    await finished(run)
    (winner,) = (sent.who for sent in await run.commands() if sent.verdict == "applied")
    assert told.pop(winner).startswith(("Approved.", "Saved."))
    assert list(told.values()) == [f"{winner} approved this first. Your answer was not used."]
    assert ledger(stack) == ["500"]


async def test_a_message_whose_reply_was_lost_is_sent_again_and_counts_once(stack, web, open_tab):
    (run,) = await waiting(stack, "Pay 500")
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}")
    await tab.route("**/send", lose_the_reply, times=1)
    await tab.get_by_label("Message to the agent").fill("Be quick")
    await press(tab, "Send")
    await sees(tab, "Your message was sent")
    await run.approve()
    await finished(run)
    assert (await notes(run)).count("message by ada: Be quick") == 1


async def test_what_is_being_typed_survives_live_updates(stack, web, open_tab):
    first, second = await waiting(stack, "Pay 100", "Pay 200")
    tab = await open_tab(web.url, web.token)
    await press(card(tab, "Pay 200"), "Deny")
    await (reason := card(tab, "Pay 200").get_by_label("Tell the agent why")).press_sequentially("Too mch")
    await tab.keyboard.press("ArrowLeft")
    await tab.keyboard.press("ArrowLeft")
    await first.approve(who="bo")
    await sees(tab, "bo approved this first.")
    await stack.submit("Ask")
    await sees(tab, "Which one?")
    await tab.keyboard.type("u")
    assert await reason.input_value() == "Too much"

    await second.approve(who="bo")
    await sees(tab, "Your text is kept here")
    assert await reason.input_value() == "Too much"
    await press(tab, "Discard it")
    assert await card(tab, "Pay 200").count() == 0


async def test_a_run_is_followed_live_and_a_draft_outlasts_its_end(stack, web, open_tab):
    stack.model.replies(say("Half a thought, and then").held(go := threading.Event()))
    await stack.serve()
    run = await stack.submit()
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}")
    await sees(tab, "Half a thought")
    await tab.get_by_label("Message to the agent").press_sequentially("One more")
    go.set()
    await tab.get_by_role("heading", name="Answer").wait_for()
    await tab.keyboard.type(" thing")
    assert await tab.get_by_label("Ask for more").input_value() == "One more thing"


async def test_the_keyboard_is_enough(stack, web, open_tab):
    async def tab_to(text):
        for _ in range(20):
            await tab.keyboard.press("Tab")
            if (await tab.evaluate("document.activeElement.textContent")).strip() == text:
                assert await tab.evaluate("getComputedStyle(document.activeElement).outlineStyle") == "solid"
                return await tab.keyboard.press("Enter")
        pytest.fail(f"Tab does not reach {text}")

    approved, denied = await waiting(stack, "Pay 100", "Pay 200")
    tab = await open_tab(web.url)
    await tab.keyboard.type(f"{web.token}\n")
    await sees(tab, "2 runs need a person")
    await tab_to("Skip to the content")
    await tab_to("Approve")
    await sees(tab, "1 run needs a person")
    await tab_to("Deny")
    await tab.keyboard.press("Tab")
    await tab.keyboard.type("Not today")
    await tab_to("Deny this")
    assert "Not today" in (await finished(denied)).answer
    await finished(approved)
    assert ledger(stack) == ["100"]


async def test_each_wait_in_the_demo_can_be_answered_and_ctrl_c_ends_it_quietly(stack, open_tab):
    demo = stack.spawn(str(ROOT / "examples/demo_web.py"))
    try:
        link = await until(lambda: re.search(r"(http\S+)/sign-in#token=(\S+)", demo.log.read_text()), 300)
        tab = await open_tab(*link.groups())
        await sees(tab, "5 runs need a person")
        await tab.get_by_label("Your answer").fill("The black one")
        await tab.get_by_label("It went through").check()
        answers = {"A-17": "Approve", "C-31": "Send answer", "help pages": "Approve", "D-08": "Settle"}
        for task, button in (answers | {"late deliveries": "Add and go on"}).items():
            await press(card(tab, task), button)
            await card(tab, task).wait_for(state="detached")
        await sees(tab, "Count the stock")
        outcomes = {"ticket-42": "customer: Refunded $90.00", "ticket-43": "That is settled", "late-orders": "All six"}
        for run_id, outcome in (outcomes | {"ticket-44": "That is settled", "help-pages": "That is settled"}).items():
            await tab.goto(f"/runs/{run_id}")
            await sees(tab, outcome)
    finally:
        demo.process.send_signal(signal.SIGINT)  # A kill would leave its Temporal server running.
        code = await demo.exited()
    assert code == 0
    assert "scripted" in demo.log.read_text()
    assert "Traceback" not in demo.log.read_text()
