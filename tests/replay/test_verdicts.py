"""What a replay makes of a change in the agent."""

from xml.etree import ElementTree

import pytest

from perdure import PerdureError
from perdure.testing import call, error

FIND, REFUND = call("find_order", order="A-17"), call("refund", order="A-17", cents=9000)
TOO_MUCH = call("refund", order="A-17", cents=20_000)
MAIL = call("mail", to="ana@example.com", body="Your refund is on its way.")


@pytest.fixture
async def refunded(engine, shop):
    engine.model.replies(FIND, REFUND, MAIL, "Refunded.")
    await engine.run("Refund A-17.", id="first")


def kinds(case):
    return [(each.kind, each.tool) for each in case.differences]


async def test_an_unchanged_agent_is_the_same(refunded, replay):
    case = await replay()
    assert (case.id, case.verdict, case.differences, case.usage.steps) == ("first", "same", [], 4)


async def test_no_code_of_a_tool_runs(refunded, shop, replay):
    shop.used.clear()
    await replay(FIND, TOO_MUCH, REFUND, MAIL, "Refunded.")
    assert shop.used == []


async def test_a_changed_amount_is_caught(refunded, replay):
    case = await replay(FIND, call("refund", order="A-17", cents=900), MAIL, "Refunded.")
    assert (case.verdict, kinds(case)) == ("changed", [("changed", "refund")])
    assert "cents: 9000 → 900" in case.describe()


async def test_a_changed_call_gets_the_result_of_the_one_that_it_replaces(engine, refunded, replay):
    await replay(FIND, call("refund", order="A-17", cents=900), MAIL, "Refunded.")
    assert "R-A-17" in engine.model.requests[-1].results[1]


async def test_a_dropped_call_is_caught(refunded, replay):
    case = await replay(FIND, REFUND, "Refunded.")
    assert (case.verdict, kinds(case)) == ("changed", [("dropped", "mail")])


async def test_paying_twice_is_an_extra_call(refunded, replay):
    case = await replay(FIND, REFUND, REFUND, MAIL, "Refunded.")
    assert (case.verdict, kinds(case)) == ("changed", [("extra", "refund")])


async def test_neither_order_nor_a_dropped_read_nor_a_spelt_out_default_counts(refunded, replay):
    case = await replay(MAIL + call("refund", cents=9000, currency="EUR", order="A-17"), "Done.")
    assert (case.verdict, case.differences) == ("same", [])


async def test_other_wording_is_shown_and_is_the_same(refunded, replay):
    case = await replay(FIND, REFUND, call("mail", to="ana@example.com", body="We have refunded you."), "Refunded.")
    assert (case.verdict, kinds(case)) == ("same", [("reworded", "mail")])


async def test_a_read_that_was_never_recorded_ends_the_case(refunded, replay):
    case = await replay(call("find_order", order="B-2"), REFUND, MAIL, "Refunded.")
    assert (case.verdict, kinds(case), case.usage.steps) == ("diverged", [("unrecorded", "find_order")], 1)


@pytest.fixture
async def held(engine, shop):
    engine.model.replies(TOO_MUCH, "Over.")
    return await engine.submit("Refund A-17.")


async def test_a_call_that_was_denied_is_denied_again(engine, held, replay):
    await held.deny(reason="Too much.")
    assert (await replay()).verdict == "same"
    assert "Too much." in engine.model.requests[-1].results[0]


async def test_an_agent_that_no_longer_makes_a_denied_call_has_improved(held, replay):
    await held.deny()
    assert (await replay("I will not.")).verdict == "improved"


async def test_another_amount_in_place_of_a_denied_one_is_no_improvement(held, replay):
    await held.deny()
    assert (await replay(call("refund", order="A-17", cents=19_000), "Over.")).verdict == "changed"


@pytest.mark.parametrize(("cents", "verdict"), [(20_000, "same"), (4500, "improved"), (4000, "changed")])
async def test_what_a_person_edited_is_the_expected_value(held, replay, cents, verdict):
    await held.approve(arguments={"order": "A-17", "cents": 4500})
    assert (await replay(call("refund", order="A-17", cents=cents), "Over.")).verdict == verdict


async def test_the_model_hears_of_an_edit_only_if_it_was_needed(engine, held, replay):
    await held.approve(arguments={"order": "A-17", "cents": 4500})
    await replay()
    assert engine.model.requests[-1].text.count("changed the arguments") == 1
    await replay(call("refund", order="A-17", cents=4500), "Over.")
    assert "changed the arguments" not in engine.model.requests[-1].text


@pytest.mark.parametrize("last", [error(401, "wrong key"), error(400, "no"), "", call("no_such_tool")])
async def test_a_replay_that_does_not_finish_is_never_the_same(refunded, replay, last):
    case = await replay(FIND, REFUND, MAIL, last)
    assert (case.verdict, kinds(case)) == ("diverged", [("unfinished", "")])


async def test_each_case_has_the_agents_budget(engine, refunded, shop, replay):
    await engine.serve(tools=shop.tools, budget={"steps": 3})
    assert "the budget of 3 steps is spent" in (await replay()).describe()


async def test_a_fallback_does_not_stand_in_for_the_model(engine, refunded, shop, replay):
    await engine.serve(tools=shop.tools, model="new", fallback_model=["old"])
    script = engine.model.script
    engine.model.script = lambda request: error(401) if request.body["model"] == "new" else script(request)
    assert (await replay()).verdict == "diverged"


async def test_a_transient_fault_is_tried_again(engine, refunded, shop, replay):
    await engine.serve(tools=shop.tools, timing={"retry": 0.01})
    engine.model.in_order(FIND, error(503), error(503), REFUND, MAIL, "Refunded.")
    assert (await replay()).verdict == "same"


async def test_a_total_ends_the_spending(engine, refunded, shop, replay):
    await engine.serve(tools=shop.tools, model={"price": {"input": 1000, "output": 0}}, worker={"slots": 1})
    case = await replay(times=5, total_usd=1.5 * (await replay()).usage.usd)
    assert case.verdicts == ["same", *["diverged"] * 4]
    assert 4 < case.usage.steps < 8


async def test_of_several_times_the_worst_counts(engine, refunded, shop, replay):
    await engine.serve(tools=shop.tools, worker={"slots": 1})
    engine.model.in_order(REFUND + MAIL, "Done.", REFUND, "Done.", REFUND + MAIL, "Done.")
    case = await replay(times=3)
    assert (case.verdict, case.verdicts) == ("changed", ["same", "changed", "same"])


async def test_no_runs_are_no_pass(engine, shop):
    with pytest.raises(PerdureError, match="nothing to replay"):
        await engine.client.replay(agent=engine.agent)


async def test_a_run_that_has_not_ended_is_no_case(engine, held):
    with pytest.raises(PerdureError, match="has not ended"):
        await engine.client.replay(held.id, agent=engine.agent)


async def test_filters_choose_the_runs(engine, refunded, replay):
    await engine.run("Refund A-17.", id="second", labels={"shop": "north"})
    assert (await replay(labels={"shop": "north"})).id == "second"
    assert (await replay(limit=1)).id == "second"


async def test_junit_is_xml_whatever_the_model_wrote(engine, refunded):
    engine.model.replies(call("mail", to="]]><a>&\x1b[2J\uffff\ufffe\x08", body="x"), "Done.")
    suite = ElementTree.fromstring((await engine.client.replay(agent=engine.agent)).junit())[0]
    assert (suite.get("tests"), suite.get("failures"), suite.get("errors")) == ("1", "1", "0")
    assert "]]><a>&" in suite.find("testcase/failure").text
