import pytest

from perdure import OutcomeUnknown, ToolError, tool
from perdure.engine.asking.nudges import call_written_out
from perdure.testing import call
from tests.helpers import finished, ledger, page, pay, waiting_for

NUDGES = {"nudges": 2}
TOOLS = ["get_order", "refund", "read_file"]


@tool(effect="read")
def broken() -> str:
    """Fails."""
    raise ToolError("Use `page` instead.")


@tool
def refund(order: str) -> str:
    """Refunds."""
    if order != "A-1":
        raise ToolError("No such order.")
    return "Paid back."


@tool
def wire() -> str:
    """Cannot tell."""
    raise OutcomeUnknown("The line dropped.")


@pytest.mark.parametrize(
    "answer",
    [
        'Next:\n```json\n{"name": "refund", "arguments": {"order": "A-1"}}\n```',
        '<tool_call>{"name": "get_order", "arguments": {}}</tool_call>',
        '{"name": "refund", "arguments": {}}\nThe task is complete.',
        'Here goes.\nrefund(order="A-1", cents=450)',
    ],
)
def test_a_call_that_is_only_written_out_is_recognised(answer):
    assert call_written_out(answer, TOOLS)


@pytest.mark.parametrize(
    "answer",
    [
        "I used get_order, and it costs 450.",
        'I called\nrefund(order="A-1")\nand it worked.',
        '{"name": "refund", "amount": 450}',
        "",
    ],
)
def test_an_answer_is_not_taken_for_one(answer):
    assert not call_written_out(answer, TOOLS)


def last_note(stack):
    return stack.model.requests[-1].messages[-1]["content"]


async def test_giving_up_after_an_error_goes_back_with_the_tool_that_it_names(stack):
    stack.model.in_order(call("broken"), "I cannot.", call("page", number=1), "Found it.")
    await stack.serve(tools=[broken, page], guard=NUDGES)
    status = await stack.run()
    assert (status.answer, status.verified, status.exit_code) == ("Found it.", None, 0)
    assert "call page now" in stack.model.requests[2].messages[-1]["content"]


async def test_the_model_does_not_see_a_nudged_answer_again_but_people_do(engine):
    engine.model.in_order("To the moon:\npage(number=1)", call("page", number=1), "Found it.")
    await engine.serve(tools=[page], guard=NUDGES)
    await finished(run := await engine.submit("Find the word"))
    assert not any("moon" in request.text for request in engine.model.requests)
    assert engine.model.requests[1].text.count("Find the word") == 2
    story = await run.story()
    assert "moon" in story.steps[1].reply.text
    assert story.exchanges(2)[0]["request"]["messages"] == engine.model.requests[1].messages


async def test_a_written_out_call_asks_for_the_tool_that_is_still_to_be_called(engine):
    answer = 'I have already called `page`, so now:\nrefund(order="A-1")'
    engine.model.in_order(call("page", number=1), answer, call("refund", order="A-1"), "Done.")
    await engine.serve(tools=[page, refund], guard=NUDGES)
    await engine.run()
    assert "call refund now" in engine.model.requests[2].messages[-1]["content"]


async def test_a_read_does_not_mend_a_failed_action(engine):
    engine.model.in_order(
        call("refund", order="x"), call("page", number=1), "Done.", call("refund", order="A-1"), "Yes"
    )
    await engine.serve(tools=[refund, page], guard=NUDGES)
    status = await engine.run()
    assert (status.answer, status.verified) == ("Yes", None)
    assert "call refund now" in engine.model.requests[3].messages[-1]["content"]


async def test_a_change_that_was_made_may_be_reported(engine):
    engine.model.in_order(call("refund", order="A-1"), "It has been refunded.")
    await engine.serve(tools=[refund], guard=NUDGES)
    status = await engine.run("Refund A-1.")
    assert (status.verified, status.usage.steps) == (None, 2)


async def test_a_tool_that_has_acted_is_never_asked_for_again(engine):
    engine.model.in_order(call("refund", order="A-1"), 'I sent {"name": "refund", "arguments": {}}', "Done.")
    await engine.serve(tools=[refund], guard=NUDGES)
    await engine.run("Refund A-1.")
    assert "Do not repeat" in last_note(engine) and "refund" not in last_note(engine).lower()


async def test_checking_what_may_have_happened_is_enough(engine):
    engine.model.in_order(call("wire"), call("page", number=1), "It went through.")
    await engine.serve(tools=[wire, page], guard=NUDGES | {"on_unknown_effect": "tell_model"})
    status = await engine.run()
    assert (status.verified, status.usage.steps) == (None, 3)


@pytest.mark.parametrize("failing", [call("broken"), call("page", number="x"), call("no_such_tool")])
async def test_an_answer_that_still_stands_on_a_failure_is_not_verified(engine, failing):
    engine.model.in_order(failing, call("pin", text="Nearly"), "All done.")
    await engine.serve(tools=[broken, page, "plan"], guard=NUDGES)
    status = await engine.run()
    assert (status.status, status.answer, status.verified, status.usage.steps) == ("completed", "All done.", False, 4)
    assert "failed call" in status.detail


async def test_prose_never_becomes_a_call(engine):
    engine.model.in_order("I will call this:\npay(cents=5)")
    await engine.serve(tools=[pay], guard=NUDGES)
    status = await engine.run()
    assert (status.verified, status.usage.steps) == (False, 2)
    assert ledger(engine) == []


@pytest.mark.parametrize("guard, verified, steps", [({}, False, 3), ({"nudges": 0}, None, 2)])
async def test_by_default_an_answer_goes_back_but_not_twice_in_a_row(engine, guard, verified, steps):
    engine.model.in_order(call("broken"), "I cannot.")
    await engine.serve(tools=[broken], guard=guard)
    status = await engine.run()
    assert (status.verified, status.usage.steps) == (verified, steps)


async def test_nudges_end_at_their_number(engine):
    engine.model.in_order(*[call("broken"), "I cannot."] * 4)
    await engine.serve(tools=[broken], guard=NUDGES)
    status = await engine.run()
    assert (status.verified, status.usage.steps) == (False, 6)


async def test_a_finished_answer_costs_no_review(stack):
    stack.model.replies(call("page", number=1), "Found it.")
    await stack.serve(tools=[page])
    await finished(run := await stack.submit())
    assert [note for step in (await run.story()).steps[1:] for note in step.notes] == []


async def test_with_no_step_left_the_answer_is_kept_unverified(engine):
    engine.model.in_order(call("broken"), "I cannot.")
    await engine.serve(tools=[broken], guard=NUDGES)
    status = await engine.run(steps=2)
    assert (status.status, status.answer, status.verified) == ("completed", "I cannot.", False)


async def test_the_model_is_not_urged_around_a_denial(engine):
    engine.model.in_order(call("broken"), call("pay", cents=5), "It was denied.")
    await engine.serve(tools=[broken, pay], guard=NUDGES | {"approve": ["pay"]})
    await waiting_for(run := await engine.submit(), "approval")
    await run.deny()
    status = await finished(run)
    assert (status.verified, status.usage.steps) == (None, 3)


async def test_the_model_is_not_urged_to_repeat_what_may_have_happened(engine):
    engine.model.in_order(call("wire"), "Sent.")
    await engine.serve(tools=[wire], guard=NUDGES | {"on_unknown_effect": "tell_model"})
    await engine.run()
    assert "Do not repeat it" in last_note(engine)


async def test_a_follow_up_does_not_answer_for_an_earlier_turns_failure(engine):
    engine.model.in_order(call("broken"), "I cannot.")
    await engine.serve(tools=[broken], guard={"nudges": 1})
    await finished(run := await engine.submit())
    await run.resume("Never mind. Say goodbye.")
    status = await finished(run)
    assert (status.verified, status.usage.steps) == (None, 4)


async def test_nudges_do_not_use_up_objections(engine):
    engine.model.in_order("page(number=1)", "Bad.", "Good.")
    await engine.serve(tools=[page], guard=NUDGES, checks=[lambda answer: answer == "Good."], max_objections=1)
    assert (await engine.run()).verified is True


async def test_an_unfinished_answer_still_has_its_output_parsed(engine):
    engine.model.in_order(call("broken"), '{"found": false}')
    await engine.serve(tools=[broken], guard=NUDGES, output_schema={"type": "object"})
    status = await engine.run()
    assert (status.output, status.verified) == ({"found": False}, False)
