"""What a provider's stop, a broken stream and a tight budget do to a whole run."""

import re

import pytest

from perdure.testing import Raw, ScriptedModel, call, error
from tests.helpers import delta, finished, ledger, page, pages, pay

CUT = Raw(events=[delta(content="The total")])


async def test_a_providers_stop_fails_the_run_with_no_retry_and_no_fallback(engine):
    engine.model.replies(error(403, "Stopped.", code="misalignment_policy_violation"))
    with ScriptedModel() as spare:
        spare.replies(call("pay", cents=1), "Paid.")
        await engine.serve(tools=[pay], fallback_model=[{"base_url": spare.url}])
        status = await engine.run()
    assert (status.status, len(engine.model.requests), spare.requests, ledger(engine)) == ("failed", 1, [], [])
    assert "misalignment_policy_violation" in status.detail


@pytest.mark.parametrize("cut", [CUT, Raw(events=[delta(role="assistant")])], ids=["in its text", "while it reasons"])
async def test_replies_that_always_break_off_are_not_paid_for_without_end(stack, cut):
    stack.model.replies(cut)
    await stack.serve(timing={"outage": 0.02})
    status = await finished(run := await stack.submit(steps=1))
    assert (status.status, len(stack.model.requests)) == ("failed", 8)
    assert "keep breaking off" in status.detail
    stack.model.replies("done")
    await run.resume()
    assert (await finished(run)).answer == "done"


async def test_an_outage_that_costs_nothing_is_waited_out_however_long(stack):
    stack.model.in_order(*[error(503), Raw(events=[delta(role="assistant"), {"error": "overloaded"}])] * 5, CUT, "done")
    await stack.serve(timing={"outage": 0.01})
    assert (await finished(await stack.submit())).answer == "done"


async def test_a_request_above_the_accounts_rate_is_compacted_to_fit(engine):
    too_large = error(429, "Request too large on tokens per min (TPM): Limit 4000, Requested 4400.")
    engine.model.script = lambda request: too_large if request.tokens > 4000 else pages(12, size=2000)(request)
    await engine.serve(tools=[page], model={"context_window": 100_000})
    assert (await engine.run()).answer == "done"
    assert sum(request.tokens > 4000 for request in engine.model.requests) == 1


async def test_reasoning_that_was_refused_once_is_not_sent_in_later_steps(engine):
    def script(request):
        if any("reasoning_details" in message for message in request.messages):
            return error(400, "Invalid signature")
        if request.results:
            return pages(3)(request)
        function = {"name": "page", "arguments": '{"number": 1}'}
        return Raw(events=[delta("tool_calls", reasoning_details=[{"data": "x"}], tool_calls=[{"function": function}])])

    engine.model.script = script
    await engine.serve(tools=[page])
    run = await engine.submit()
    assert (await finished(run)).answer == "done"
    first, _, *accepted = [request.body for request in engine.model.requests]
    story = await run.story()
    assert [story.exchanges(n)[0]["request"] for n in (1, 2, 3, 4)] == [first, *accepted]


@pytest.mark.parametrize("on_exhausted", ["finish", "wait"])
async def test_a_budget_that_is_not_spent_but_too_small_names_what_is_lacking(engine, on_exhausted):
    engine.model.script = pages(3)
    await engine.serve(tools=[page], model={"price": {"input": 3, "output": 15}}, budget={"on_exhausted": on_exhausted})
    detail = (await engine.run(usd=0.01)).detail
    left, needed = re.search(
        r"has \$(\S+) left, and the next step needs about \$(\S+), with the reserve", detail
    ).groups()
    assert 0 < float(left) < float(needed)
