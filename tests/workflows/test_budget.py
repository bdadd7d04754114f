import asyncio
import time

import pytest

from perdure import NotDelivered, PerdureError
from perdure.testing import Stack, call, error, say
from tests.helpers import finished, page, pages, waiting_for

PRICED = {"price": {"input": 1000, "output": 1000}, "context_window": 100_000}


async def test_when_steps_run_out_a_last_request_without_tools_sums_up(stack):
    stack.model.script = pages(100)
    await stack.serve(tools=[page])
    status = await stack.run(steps=3)
    assert (status.status, status.exit_code, status.usage.steps) == ("budget_exhausted", 5, 3)
    assert status.answer == "A summary." and "--steps" in status.detail
    assert [bool(request.tools) for request in stack.model.requests] == [True, True, True, False]
    assert len(stack.model.requests[-1].results) == 3


async def test_an_answer_in_the_last_step_counts(engine):
    engine.model.script = pages(2)
    await engine.serve(tools=[page])
    assert (await engine.run(steps=3)).status == "completed"


@pytest.mark.parametrize(("limit", "amount"), [("tokens", 6000), ("usd", 6)])
async def test_tokens_and_dollars_are_set_aside_for_the_summary(engine, limit, amount):
    engine.model.script = pages(100, size=600)
    await engine.serve(tools=[page], model=PRICED)
    status = await engine.run(**{limit: amount})
    assert (status.status, status.answer) == ("budget_exhausted", "A summary.")
    assert amount / 2 < status.usage.of(limit) <= amount
    assert status.usage.usd == pytest.approx(status.usage.tokens / 1000)


async def test_the_record_sums_up_when_the_model_cannot(engine):
    engine.model.script = lambda request: pages(100)(request) if request.tools else error(500)
    await engine.serve(tools=[page])
    status = await engine.run(steps=2)
    assert status.status == "budget_exhausted" and "page 2 word" in status.answer
    before = len(engine.model.requests)
    tiny = await engine.run(tokens=10)
    assert (tiny.status, tiny.usage.tokens, len(engine.model.requests)) == ("budget_exhausted", 0, before)


@pytest.mark.parametrize("slow", [say("").held(), call("terminal", command="sleep 100"), call("sleep", seconds=100)])
async def test_the_time_budget_cuts_short_whatever_is_slow(stack, slow):
    stack.model.script = lambda request: slow if request.tools else "A summary."
    await stack.serve(tools=["terminal", "sleep"])
    status = await stack.run(time=1)
    assert (status.status, status.answer) == ("budget_exhausted", "A summary.")
    assert "--time" in status.detail


async def test_waiting_for_a_person_is_not_active_time(stack):
    stack.model.replies(call("ask_user", question="Which?"), "done")
    await stack.serve()
    run = await stack.submit()
    before = (await waiting_for(run, "question")).usage.seconds
    started = time.monotonic()
    await asyncio.sleep(1.5)
    await run.resume("That one")
    assert (await finished(run)).usage.seconds - before <= time.monotonic() - started - 1.4


async def test_a_dollar_limit_needs_a_price(engine):
    with pytest.raises(PerdureError, match="none is known for scripted"):
        await engine.serve(budget={"usd": 1})


async def test_a_run_that_was_refused_says_why_in_the_store_and_can_be_tried_again(stack):
    stack.model.replies("done")
    async with Stack(stack.folder, stack.model) as unpriced:
        unpriced.name = stack.name
        await unpriced.serve()
        await finished(run := await stack.submit(usd=1000))
    assert "needs a price" in stack.client.backend.store.runs.find(run.id).status.detail
    await stack.serve(model=PRICED)
    await run.resume()
    assert (await finished(run)).answer == "done"


async def test_an_exhausted_run_goes_on_with_more_budget(stack):
    stack.model.script = pages(4)
    await stack.serve(tools=[page])
    run = await stack.submit(steps=2)
    await finished(run)
    with pytest.raises(NotDelivered, match="--steps"):
        await run.resume()
    await run.resume(steps=3)
    status = await run.wait()
    assert (status.status, status.usage.steps, status.budget) == ("completed", 5, {"steps": 5})


async def test_a_run_can_wait_for_more_budget(engine):
    engine.model.script = pages(2)
    await engine.serve(tools=[page], budget={"steps": 1, "on_exhausted": "wait"})
    run = await engine.submit()
    assert f"perdure resume {run.id} --steps" in (await waiting_for(run, "budget")).detail
    await run.resume(steps=2)
    assert (await run.wait()).answer == "done"
    assert all(request.tools for request in engine.model.requests)
