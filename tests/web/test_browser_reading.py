"""In real Chromium: what a page shows is whole and true, and what a person looks for can be found."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from perdure.testing import call, error, say
from tests.helpers import finished, page, pay, waiting_for
from tests.web.browsing import card, press, sees, waiting
from tests.web.test_console_queries import add

pytestmark = pytest.mark.real
WRITING = {"tools": ["files", "terminal"], "guard": {"shell": "allow"}}


def write(path, content="new\n"):
    return call("write_file", path=path, content=content)


def files(stack):
    return sorted(path.name for path in stack.folder.glob("*.txt"))


async def after(stack, web, open_tab, *replies, at=""):
    stack.model.replies(*replies, "Done.")
    await stack.serve(**WRITING)
    await finished(run := await stack.submit())
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}{at}")
    return run, tab


async def choose(tab, name, option):
    async with tab.expect_navigation():
        await tab.get_by_role("combobox", name=name).select_option(label=option)


async def test_the_undo_on_a_steps_diff_takes_back_that_step_and_can_be_taken_back(stack, web, open_tab):
    _, tab = await after(stack, web, open_tab, write("a.txt"), write("b.txt"), write("c.txt"), at="/files?step=2")
    await press(tab, "Put the files back")
    await sees(tab, "The files were put back")
    assert files(stack) == ["a.txt", "c.txt"]
    await sees(tab, "They have been undone")
    await press(tab, "Take this undo back")
    await sees(tab, "Put back: b.txt")
    assert files(stack) == ["a.txt", "b.txt", "c.txt"]


async def test_a_fork_says_what_was_not_put_back(stack, web, open_tab):
    _, tab = await after(stack, web, open_tab, write("a.txt") + write("b.txt"))
    (stack.folder / "b.txt").write_text("mine\n")
    stack.model.replies("Forked.")
    await press(tab, "Fork")
    await tab.get_by_label("After step").fill("0")
    await tab.get_by_label("First put the files back").check()
    await press(tab, "Start the fork")
    await sees(tab, "Some files were not put back")
    await sees(tab, "Not put back: b.txt (something else has changed it since). Deleted: a.txt.")


async def test_a_diff_names_each_file_rightly_and_a_huge_one_hides_no_other(stack, web, open_tab):
    names = ["a huge.txt", "dos.txt", "renamed b/keep.txt", 'say "hi".txt']
    huge = call("terminal", command="seq 100000 > 'a huge.txt'; printf 'one\\r\\n' > dos.txt")
    _, tab = await after(stack, web, open_tab, huge + write(names[2]) + write(names[3]), at="/files")
    assert await tab.locator(".diff .file").all_inner_texts() == names
    assert (await tab.locator(".diff .added").all_inner_texts())[-3:] == ["+one", "+new", "+new"]
    assert await tab.get_by_role("link", name="Show all of this file").count() == 1


async def test_a_diff_follows_an_undo_that_a_late_worker_makes(stack, web, open_tab):
    stack.model.replies(write("a.txt"), "Done.")
    worker = await stack.start_worker(stack.write_agent('tools = ["files"]'))
    await finished(run := await stack.submit())
    worker.kill()
    await (tab := await open_tab(web.url, web.token)).goto(f"/runs/{run.id}/files")
    await press(tab, "Put the files back")
    await sees(tab, "An undo by ada waits for a worker")
    await tab.reload()
    await stack.start_worker()
    await sees(tab, "Deleted: a.txt")
    await sees(tab, "No changes")


async def test_one_customers_cost_of_last_month_is_found(stack, web, open_tab, monkeypatch):
    store, first = stack.client.backend.store, datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0)
    runs = [
        ("old", 45, "c-7", 100),
        ("a", 20, "c-7", 2),
        ("b", 9, "c-7", None),
        ("c", 9, "c-9", 30),
        ("new", 0, "c-7", 7),
    ]
    with monkeypatch.context() as patched:
        for run_id, days, customer, usd in runs:
            patched.setattr(time, "time", (first - timedelta(days)).timestamp)
            add(store, run_id, usd=usd, labels={"customer": customer})
            if run_id == "a":
                add(store, "its-child", usd=1, labels={"customer": customer}, parent="a")
    await (tab := await open_tab(web.url, web.token)).goto("/runs")
    await sees(tab, "customer=c-9")
    await tab.get_by_label("Label").fill("customer=c-7")
    await choose(tab, "Started", "Last month")
    assert await tab.locator(".total").inner_text() == "$2.00"
    await sees(tab, "Not counted: 1 run with no known price: b.")


async def test_a_search_finds_a_name_in_any_case(stack, web, open_tab):
    await stack.submit("Write to Émile")
    await (tab := await open_tab(web.url, web.token)).goto("/runs?q=émile")
    assert await tab.locator(".row-title").all_inner_texts() == ["Write to Émile"]


async def test_the_filters_are_true_after_going_back(web, open_tab):
    await (tab := await open_tab(web.url, web.token)).goto("/runs")
    await choose(tab, "Status", "Failed")
    async with tab.expect_navigation():
        await tab.get_by_role("combobox", name="Started").select_option("7d")
    await tab.go_back()
    assert [await tab.get_by_role("combobox", name=name).input_value() for name in ("Status", "Started")] == [
        "failed",
        "",
    ]


async def test_what_went_wrong_is_found_with_its_causes_and_has_the_same_words_on_every_page(stack, web, open_tab):
    def script(request):
        task = request.messages[1]["content"]
        return (
            call("page", number=request.turn)
            if "Read" in task
            else "Fine."
            if "Rest" in task
            else error(400, "No such model")
        )

    stack.model.script = script
    await stack.serve(tools=[page])
    await stack.run("Rest")
    await stack.client.schedules.add(stack.name, "Read all", agent=stack.name, every="30d", steps=2)
    await finished(stack.client.run((await stack.client.schedules.trigger(stack.name)).run))
    (rows := stack.folder / "rows.csv").write_text("book\nA\nB\n")
    await stack.client.batches.start(rows, "Read {book}", id=f"{stack.name}-books", agent=stack.name, steps=2)
    await stack.client.batches.wait(f"{stack.name}-books", 60)
    await (tab := await open_tab(web.url, web.token)).goto("/runs")
    await choose(tab, "Status", "Went wrong")
    assert await tab.locator(".trouble").all_inner_texts() == ["The budget of 2 steps is spent."] * 3
    told = {
        "/schedules": "Last run: Out of budget",
        f"/schedules/{stack.name}": "is spent",
        "/batches": "2 of 2 went wrong",
    }
    for path, words in told.items():
        await tab.goto(path)
        await sees(tab, words)
    await stack.client.schedules.remove(stack.name)


@pytest.mark.parametrize("ending", ["Failed", "Done, not verified"])
async def test_a_schedule_is_not_green_after_a_bad_run(stack, web, open_tab, ending):
    stack.model.script = lambda _: call("no_such_tool") if ending == "Failed" else "I will call this:\npay(cents=5)"
    await stack.serve(tools=[pay], guard={"nudges": 2})
    await stack.client.schedules.add(stack.name, "Pay", agent=stack.name, every="30d")
    await finished(stack.client.run((await stack.client.schedules.trigger(stack.name)).run))
    await (tab := await open_tab(web.url, web.token)).goto("/schedules")
    assert await tab.locator("main .pill").all_inner_texts() == [f"Last run: {ending}"]
    await tab.goto("/runs?status=wrong")
    assert (await tab.locator("main .pill").all_inner_texts(), await tab.locator(".trouble").count()) == ([ending], 1)
    await stack.client.schedules.remove(stack.name)


async def test_a_question_a_remark_and_a_reason_are_shown_as_written(stack, web, open_tab):
    question, remark, reason = r"Is 2*3*4 in C:\temp\_new_?", "Hm. " * 500 + "So 5*6*7.", "Wait. Use `make` instead."
    stack.model.replies(say(remark) + call("ask_user", question=question))
    await stack.serve(tools=["ask_user"])
    await waiting_for(run := await stack.submit(), "question")
    tab = await open_tab(web.url, web.token)
    shown = [await tab.locator(part).inner_text() for part in (".question", ".quote")]
    await run.stop(reason, who="bo")
    await tab.goto(f"/runs/{run.id}")
    await (ending := tab.locator(".ending")).wait_for()
    assert (shown[0] == question, shown[1] == remark, reason in await ending.inner_text()) == (True, True, True)


async def test_a_card_that_was_taken_over_says_who_and_why_and_what_is_pending(stack, web, open_tab):
    (run,) = await waiting(stack, "Pay 9000")
    await run.takeover("The customer is on the phone", who="bo")
    shown = await card(await open_tab(web.url, web.token), "Pay 9000").locator(".ask").all_inner_texts()
    assert "bo has taken over: The customer is on the phone." in shown[0]
    assert "9000" in shown[1]


async def test_a_call_is_not_captioned_by_a_flag(stack, web, open_tab):
    _, tab = await after(stack, web, open_tab, call("search_files", ignore_case=True, pattern="TODO"))
    assert await tab.locator(".call .gist").inner_text() == "TODO"
