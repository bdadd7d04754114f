"""A replay's model is told what the run's was, and nothing outside changes."""

import sqlite3
import sys
from contextlib import closing
from datetime import date
from unittest.mock import patch

import PIL.Image
import pytest

from perdure import Agent, ToolError, WaitFor, tool
from perdure.testing import call
from tests.helpers import ROOT

REFUND = call("refund", order="A-17", cents=9000)


@pytest.fixture
def is_told_the_same(engine, replay):
    async def check():
        before = [(each.messages, each.images) for each in engine.model.requests]
        engine.model.requests.clear()
        case = await replay()
        assert [(each.messages, each.images) for each in engine.model.requests] == before
        return (case.verdict, case.differences) == ("same", [])

    return check


async def test_a_read_gives_its_results_in_their_order_and_then_the_last(engine, shop, replay):
    engine.model.replies(call("balance"), call("find_order", order="A-17"), call("balance"), "Done.")
    await engine.run()
    await replay(call("find_order", order="A-17"), *[call("balance")] * 3, "Done.")
    assert engine.model.requests[-1].results[1:] == ["99", "98", "98"]


async def test_pins_attachments_and_later_messages_come_again(engine, shop, is_told_the_same, tmp_path):
    (tmp_path / "terms.txt").write_text("Refunds take 3 days.")
    PIL.Image.new("RGB", (8, 8)).save(tmp_path / "lamp.png")
    engine.model.replies(call("read_result", call="terms.txt"), "Three days.", REFUND, "Refunded.", "Yes.")
    run = await engine.submit("How long?", pins=["Be brief."], attach=[tmp_path / "terms.txt"])
    await run.send("Then refund A-17.", attach=[tmp_path / "lamp.png"])
    await run.send("Is it done?")
    assert await is_told_the_same()


async def test_a_message_in_the_middle_comes_at_its_step(engine, shop, is_told_the_same):
    engine.model.replies(call("balance"), call("refund", order="A-17", cents=20_000), call("balance"), "Done.")
    run = await engine.submit()
    await run.steer("Check the balance afterwards.")
    await run.steer("Never mail.", pin=True)
    await run.approve()
    assert await is_told_the_same()


async def test_a_question_gets_its_answer_in_any_wording(engine, shop, replay):
    engine.model.replies(call("ask_user", question="Which order?"), REFUND, "Done.")
    await (await engine.submit()).send("A-17")
    assert (await replay(call("ask_user", question="What is its number?"), REFUND, "Done.")).verdict == "same"
    assert engine.model.requests[-1].results[0] == "A-17"


async def test_a_question_that_nobody_answered_diverges(engine, shop, replay):
    engine.model.replies(REFUND, "Done.")
    await engine.run()
    assert (await replay(call("ask_user", question="Shall I?"), REFUND, "Done.")).verdict == "diverged"


async def test_the_date_is_that_of_the_run(engine, shop, is_told_the_same):
    engine.model.replies("Yes.")
    with patch("perdure.engine.asking.briefing.today", return_value=date(2020, 2, 28)) as today:
        run = await engine.submit()
        today.return_value = date(2020, 2, 29)
        await run.send("And now?")
    assert "2020-02-29" in engine.model.requests[-1].text
    assert await is_told_the_same()


async def test_sleeps_plans_failures_twins_and_long_results_come_again(engine, is_told_the_same):
    @tool(effect="read")
    def log(day: int) -> str:
        """A day's log."""
        if day:
            raise ToolError("There is none.")
        return "A line.\n" * 5000

    await engine.serve(tools=[log, "sleep", "plan"], model={"context_window": 50_000})
    plan = call("update_plan", stages=[{"title": "Look"}], reason="To start.")
    more = call("read_result", call="4.1", offset=20_000, limit=50)
    first = [plan + call("sleep", seconds=86400), call("log", day=1), call("log", day=2)]
    engine.model.replies(*first, call("log", day=0) + call("log", day=0), more, "Done.")
    await engine.run()
    assert await is_told_the_same()


async def test_a_script_runs_and_its_calls_are_compared(engine, shop, replay):
    code = 'refund(order="A-17", cents=find_order(order="A-17")["cents"]%s)["receipt"]'
    engine.model.replies(call("execute_code", code=code % ""), "Done.")
    await engine.run()
    assert (await replay(call("execute_code", code=code % " + 0"), "Done.")).verdict == "same"
    assert (await replay(call("execute_code", code=code % " + 1"), "Done.")).verdict == "changed"


async def test_the_effects_of_children_and_specialists_count(engine, shop, replay):
    await engine.serve(tools=["delegate"], delegate={"agents": [Agent(name="billing", tools=shop.tools)]})

    def script(cents):
        def reply(request):
            if request.turn:
                return "Done."
            if "refund" in request.tools:
                return call("refund", order="A-17", cents=cents)
            return call("delegate_task", task="Refund A-17.", agent="billing")

        return reply

    engine.model.script = script(9000)
    await engine.run()
    same, changed = await replay(script(9000)), await replay(script(1))
    assert (same.verdict, same.usage.steps, changed.verdict) == ("same", 4, "changed")


async def test_the_same_call_by_another_specialist_is_another_effect(engine, shop, replay):
    banks = [Agent(name=name, tools=shop.tools) for name in ("north", "south")]
    await engine.serve(tools=["delegate"], delegate={"agents": banks})

    def through(bank):
        return lambda each: REFUND if "refund" in each.tools else call("delegate_task", task="Refund.", agent=bank)

    engine.model.replies(through("north"), "Done.")
    await engine.run()
    case = await replay(through("south"), "Done.")
    assert [(each.kind, each.specialist) for each in case.differences] == [("dropped", "north"), ("extra", "south")]
    assert "extra: south's refund" in case.describe()


async def test_a_run_that_a_person_finished_ends_at_that_step(engine, shop, is_told_the_same):
    engine.model.replies(call("balance"), call("ask_user", question="Shall I?"), REFUND, "Done.")
    await (await engine.submit()).finish("No need.")
    assert await is_told_the_same()


async def test_an_agent_may_answer_before_a_person_finished_its_run(engine, shop, replay):
    engine.model.replies(call("balance"), call("ask_user", question="Shall I?"))
    await (await engine.submit()).finish("No need.")
    case = await replay("Nothing to do.")
    assert (case.verdict, case.answer) == ("same", "Nothing to do.")


async def test_a_child_that_diverges_ends_the_case(engine, shop, replay):
    engine.model.replies("Done.")
    await engine.run("Lead.")
    case = await replay(lambda each: call("delegate_task", task="Help.") if "Lead." in each.text else call("balance"))
    assert (case.verdict, case.usage.steps) == ("diverged", 2)


async def test_a_fork_is_replayed_from_its_task(engine, shop):
    engine.model.replies(call("balance"), lambda each: REFUND if "Refund it." in each.text else "99.", "Done.")
    await (await engine.submit()).fork(1, "Refund it.", id="forked")
    assert (await engine.client.replay("forked", agent=engine.agent)).passed
    assert "R-A-17" in engine.model.requests[-1].text


async def test_a_run_that_was_compacted_is_the_same(engine, replay):
    @tool
    def post(page: int) -> str:
        """Post a page."""
        posted.append(page)
        return f"Page {page}. " + "Lamps and shades. " * 100

    def script(request):
        pages = [page for page in range(12) if f"Page {page}." in request.text]
        page = max(pages, default=-1) + 1
        return "A summary." if not request.tools else call("post", page=page) if page < 12 else "Done."

    posted = []
    await engine.serve(tools=[post], model={"context_window": 6000})
    engine.model.script = script
    await engine.run()
    assert any(not each.tools for each in engine.model.requests)
    assert ((await replay()).verdict, posted) == ("same", list(range(12)))


async def test_memories_are_those_of_the_run_and_none_is_kept(engine, replay):
    await engine.serve(tools=["memory"])
    engine.model.replies(call("remember", text="Be brief.\nAlways.", preference=True), "Lamps cost 5.")
    await engine.run("Price of lamps?")
    engine.model.replies(call("remember", text="Lamps are wanted."), "Still 5.")
    await engine.run("Price of lamps, again?", id="second")
    prompt, kept = engine.model.requests[-1].messages[0], await engine.client.memories()
    assert "Always." in prompt["content"] and "Lamps cost 5." in prompt["content"]
    assert (await replay(limit=1, times=2)).verdict == "same"
    assert engine.model.requests[-1].messages[0] == prompt
    assert await engine.client.memories() == kept


@pytest.mark.parametrize("workspace", ["work", "work/{run_id}"])
async def test_neither_the_workspace_nor_the_store_changes(engine, replay, workspace):
    def everything():
        with closing(sqlite3.connect(engine.client.backend.store.database.url.database)) as db:
            return sorted(work.rglob("*")), list(db.iterdump())

    (work := engine.folder / "work").mkdir()
    await engine.serve(workspace=workspace, guard={"sandbox": False})
    writes = call("write_file", path="a.txt", content="a") + call("terminal", command="touch b.txt")
    engine.model.replies(writes, call("read_file", path="a.txt"), "Done.")
    await engine.run()
    for file in list(work.rglob("*.txt")):
        file.unlink()
    before = everything()
    assert (await replay()).verdict == "same"
    assert (await replay(call("terminal", command="touch c.txt"), "Done.")).verdict == "changed"
    assert everything() == before


async def test_a_command_that_only_reads_is_a_read(engine, replay):
    await engine.serve(guard={"sandbox": False})
    engine.model.replies(call("terminal", command="ls | wc -l"), "Done.")
    await engine.run()
    assert (await replay("Done.")).verdict == "same"
    assert (await replay(call("terminal", command="cat a.txt"), "Done.")).verdict == "diverged"


async def test_an_mcp_server_gets_no_call(engine, replay):
    await engine.serve(
        tools=[], mcp={"books": {"command": [sys.executable, str(ROOT / "tests/toolsets/mcp_server.py")]}}
    )
    engine.model.replies(call("notes_fail"), "Done.")
    await engine.run()
    assert (await replay()).verdict == "same"
    assert (engine.folder / "ledger").read_text() == "tried\n"


async def test_an_event_is_not_waited_for_again(stack):
    @tool(effect="read")
    def await_build() -> None:
        """Wait for the build."""
        raise WaitFor(stack.name)

    await stack.serve(agent := Agent(name=stack.name, tools=[await_build], folder=stack.folder))
    await stack.client.event(stack.name, {"passed": True})
    stack.model.replies(call("await_build"), lambda request: request.results[0])
    answer = (await stack.run()).answer
    [case] = (await stack.client.replay(agent=agent)).cases
    assert (case.verdict, case.answer, "passed" in answer) == ("same", answer, True)
