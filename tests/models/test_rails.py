"""A model on rails. The scripted server writes what the grammar would let through, as the text of its reply."""

import json

import pytest

from perdure import ToolContext, ToolError, tool
from perdure.testing import call, error
from perdure.testing.replies import Reply
from tests.helpers import finished, ledger, page, pay, waiting_for

RAILS = {"rails": True}


@tool(effect="read")
def get_order(order: str) -> dict:
    """The price of an order, in cents."""
    if order != "B-02":
        raise ToolError("There is no such order.")
    return {"cents": 450}


@tool
def refund(context: ToolContext, order: str, cents: int, why: str = "") -> str:
    """Pay back the price of an order."""
    (context.workspace / "ledger").write_text(str(cents))
    return "Paid."


def written(name, thought=None, **arguments):
    return json.dumps(({"thought": thought} if thought else {}) | {"name": name, "arguments": arguments})


def answer(text):
    return written("final_answer", text=text)


def forms(request):
    return [each["properties"] for each in request.body["response_format"]["json_schema"]["schema"]["anyOf"]]


def allowed(request):
    return [form["name"]["const"] for form in forms(request)]


def last_text(request):
    return request.messages[-1]["content"]


async def test_calls_and_the_answer_come_as_text_and_the_record_has_what_was_sent(engine):
    engine.model.replies(written("page", number=1), written("page", number=2), answer("Found."))
    await engine.serve(tools=[page], model=RAILS)
    status = await finished(run := await engine.submit("Find the word"))
    assert (status.answer, status.usage.steps, status.exit_code) == ("Found.", 3, 0)
    first, _, third = engine.model.requests
    assert allowed(first) == first.tools == ["page", "final_answer"]
    assert last_text(third).startswith("page returned:") and third.text.count("Find the word") == 2
    assert (await run.story()).exchanges(3)[0]["request"] == third.body


@pytest.mark.parametrize(
    "settings, has_rails",
    [
        ({}, False),
        ({"name": "smollm3"}, True),
        ({"name": "HuggingFaceTB/SmolLM3-3B"}, True),
        ({"name": "smollm3", "rails": False}, False),
        (RAILS | {"api": "responses"}, False),
        (RAILS | {"params": {"response_format": {"type": "text"}}}, False),
    ],
)
async def test_which_models_get_them(engine, settings, has_rails):
    engine.model.replies("Hello.")
    await engine.serve(tools=[page], model=settings)
    assert (await engine.run()).answer == "Hello."
    assert ("final_answer" in engine.model.requests[0].tools) == has_rails


async def test_an_owners_tool_keeps_the_name_of_the_answer(engine):
    @tool(effect="read")
    def final_answer(text: str) -> str:
        """Mine."""
        return "Filed."

    engine.model.replies(call("final_answer", text="x"), "Done.")
    await engine.serve(tools=[final_answer], model=RAILS)
    assert (await engine.run()).answer == "Done." and last_text(engine.model.requests[1]) == "Filed."


async def test_a_server_that_ignores_them_is_understood(engine):
    engine.model.replies(call("page", number=1), call("final_answer", text="Found."))
    await engine.serve(tools=[page], model=RAILS)
    assert (await engine.run()).answer == "Found."


@pytest.mark.parametrize("status", [400, 500])
async def test_a_server_that_refuses_them_is_asked_without(engine, status):
    engine.model.in_order(error(status, "invalid JSON schema in format"), call("page", number=1), "Found.")
    await engine.serve(tools=[page], model=RAILS)
    assert (await engine.run()).answer == "Found."
    assert ["response_format" in request.body for request in engine.model.requests] == [True, False, False]


async def test_a_reply_that_is_cut_off_is_no_part_of_the_answer(engine):
    engine.model.in_order(Reply(answer("On and on")[:-5], finish="length"), answer("Short."))
    await engine.serve(tools=[page], model=RAILS)
    assert (await engine.run()).answer == "Short."


async def test_after_an_error_the_model_thinks_first_and_people_see_that(engine):
    mended = written("get_order", "The number is wrong.", order="B-02")
    engine.model.replies(written("get_order", order="B-2"), mended, answer("450"))
    await engine.serve(tools=[get_order], model=RAILS)
    await finished(run := await engine.submit())
    assert [next(iter(forms(request)[0])) for request in engine.model.requests] == ["name", "thought", "name"]
    assert (await run.story()).steps[2].reply.reasoning == "The number is wrong."


async def test_nothing_urges_it_past_a_denial(engine):
    engine.model.replies(written("pay", cents=5), answer("It was denied."))
    await engine.serve(tools=[pay], model=RAILS, guard={"approve": ["pay"]})
    await waiting_for(run := await engine.submit("Pay 5"), "approval")
    await run.deny()
    await finished(run)
    assert last_text(engine.model.requests[1]).endswith("so it did not run.")


async def test_the_call_that_has_just_worked_is_not_made_again_until_a_person_asks(engine):
    engine.model.in_order(*[written("pay", cents=5)] * 2, answer("Paid."), written("pay", cents=5), answer("Again."))
    await engine.serve(tools=[pay], model=RAILS)
    await finished(run := await engine.submit("Pay 5"))
    assert len(ledger(engine)) == 1 and allowed(engine.model.requests[2]) == ["final_answer"]
    await run.resume("Once more")
    assert (await finished(run)).answer == "Again."
    assert len(ledger(engine)) == 2 and "pay" in allowed(engine.model.requests[3])
    assert "Once more" in last_text(engine.model.requests[4]) and "Pay 5" not in last_text(engine.model.requests[4])


async def test_a_sleep_lets_it_look_again(engine):
    look = written("page", number=1)
    engine.model.in_order(look, written("sleep", seconds=0.01), look, answer("Same."))
    await engine.serve(tools=[page, "sleep"], model=RAILS)
    assert (await engine.run()).usage.steps == 4


async def test_read_result_is_offered_once_there_is_something_to_open(engine):
    engine.model.replies(written("page", number=1), written("page", number=2, size=200_000), answer("Long."))
    await engine.serve(tools=[page], model=RAILS)
    await engine.run()
    assert ["read_result" in request.tools for request in engine.model.requests] == [False, False, True]


@pytest.mark.parametrize("rehearse", [False, True])
async def test_a_guessed_value_is_refused_with_the_tool_that_has_it(engine, rehearse):
    guess, right = (written("refund", order="B-02", cents=cents) for cents in (100, 450))
    engine.model.replies(guess, written("get_order", order="B-02"), right, answer("Refunded."))
    await engine.serve(tools=[refund, get_order, page], model=RAILS)
    status = await engine.run("Refund B-02", rehearse=rehearse)
    assert (status.exit_code, status.answer, ledger(engine)) == (0, "Refunded.", [] if rehearse else ["450"])
    assert "cents = 100 has no source. Look it up first with a tool such as get_order," in engine.model.requests[1].text


@pytest.mark.parametrize(
    "task, before, settings",
    [
        ("Refund 225 cents of B-02", [], {}),
        ("Refund half of B-02", [call("get_order", order="B-02")], {}),
        ("Refund B-02, and insist", [call("refund", order="B-02", cents=225)], {}),
        ("Refund B-02", [], {"tools": [refund]}),
        ("Refund B-02", [], {"model": {"rails": False}}),
    ],
)
async def test_a_value_that_was_given_or_may_be_computed_passes(engine, task, before, settings):
    engine.model.replies(*before, call("refund", order="B-02", cents=225, why="goodwill"), "Refunded.")
    await engine.serve(**{"tools": [refund, get_order], "model": RAILS} | settings)
    await engine.run(task)
    assert ledger(engine) == ["225"]
