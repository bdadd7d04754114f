"""Odd replies and outages, through the whole loop."""

import asyncio
import json
import time

import pytest
from pydantic import BaseModel

from perdure.engine.asking.reply_reader import fit_answer
from perdure.testing import Raw, Reply, ScriptedModel, call, error, say, until
from tests.helpers import delta, finished, ledger, notes, page, pages, part, pay, stream, waiting_for

CUT = Reply(calls=[("pay", '{"cents": 10')])


@pytest.mark.parametrize("api", ["chat", "responses"])
async def test_a_task_completes_through_each_api(stack, api):
    stack.model.script = pages(2)
    await stack.serve(tools=[page], model={"api": api})
    run = await stack.submit()
    assert (await finished(run)).answer == "done"
    story = await run.story()
    assert [story.exchanges(n)[0]["request"] for n in (1, 2, 3)] == [request.body for request in stack.model.requests]


async def test_the_text_api_sends_back_what_does_not_parse(engine):
    engine.model.in_order(
        "I would pay.", '```json\n{"tool": "pay", "arguments": {"cents": "7"}}\n```', '{"answer": "Paid."}'
    )
    await engine.serve(tools=[pay], model={"api": "text"})
    assert (await engine.run()).answer == "Paid." and ledger(engine) == ["7"]
    assert "not one JSON object" in engine.model.requests[1].text and "paid 7" in engine.model.requests[2].text


async def test_repairs_are_made_and_recorded_and_duplicates_run_once(engine):
    parts = [
        part("Pay<|channel|>commentary", '```json\n{"cents": "3",}\n```', id="x"),
        part("pay", {"cents": 3}, id="x"),
        part("pagee", '"{\\"number\\": 1}"'),
        part("remove_page", ""),
    ]
    engine.model.replies(stream(*(delta(tool_calls=[each]) for each in parts)), "done")
    await engine.serve(tools=[pay, page])
    run = await engine.submit()
    assert (await finished(run)).usage.estimated
    paid, twin, read, unknown = engine.model.requests[-1].results
    assert ledger(engine) == ["3"] and paid == "paid 3" and twin.startswith("paid 3") and read.startswith("page 1")
    assert "nearest names are: page" in unknown
    record = "\n".join(await notes(run))
    for repair in ("became pay", "code fence", "trailing comma", '"3" became 3', "same as 1.1", "became page", "twice"):
        assert repair in record


@pytest.mark.parametrize(
    "broken",
    [CUT, Reply(calls=CUT.calls, finish="length"), Reply(calls=[("pay", '{"cents": 1}{"cents": 2}')])],
    ids=["cut", "cut at length", "joined"],
)
async def test_broken_arguments_never_run_and_become_an_error_after_three_more_tries(engine, broken):
    engine.model.script = lambda request: "gave up" if request.results else broken
    await engine.serve(tools=[pay], guard={"nudges": 0})
    status = await engine.run()
    assert (ledger(engine), len(engine.model.requests), status.usage.steps) == ([], 5, 2)
    assert engine.model.requests[-1].results[0].startswith("Error: Not run")
    assert status.usage.input_tokens == sum(request.tokens for request in engine.model.requests)


async def test_unusable_replies_are_asked_for_again_and_paid_for(stack):
    leaked, mistake = '<tool_call>{"name": "pay"}</tool_call>', error(400, "bad call", code="tool_use_failed")
    half = Raw(events=[delta(tool_calls=[part("pay", '{"cents": 1}')])])
    stack.model.in_order("", leaked, half, mistake, "done")
    await stack.serve(tools=[pay])
    status = await stack.run()
    assert (status.answer, status.usage.steps, ledger(stack)) == ("done", 1, [])
    assert stack.model.requests[0].body == stack.model.requests[1].body
    assert status.usage.input_tokens >= 0.8 * sum(request.tokens for request in stack.model.requests)


async def test_text_that_is_cut_off_is_continued(engine):
    engine.model.replies(Reply("The total ", finish="length"), Reply("is ", finish="length"), "42.")
    await engine.serve()
    status = await engine.run()
    assert (status.answer, status.usage.steps) == ("The total is 42.", 1)


@pytest.mark.parametrize(
    ("reply", "requests", "said"),
    [
        ("", 4, "empty"),
        (Reply("on and on", finish="length"), 4, "cut off"),
        (stream(delta(refusal="I will not.")), 1, "refused: I will not."),
        (lambda request: call("nonesuch", n=request.turn), 3, "do not exist"),
    ],
)
async def test_a_model_that_gets_nowhere_fails_the_run_with_the_reason(engine, reply, requests, said):
    engine.model.replies(reply)
    await engine.serve()
    status = await engine.run()
    assert (status.status, len(engine.model.requests)) == ("failed", requests) and said in status.detail


async def test_a_silently_truncated_request_gets_a_warning(engine):
    engine.model.replies(stream(delta(content="done") | {"usage": {"prompt_tokens": 500, "completion_tokens": 1}}))
    await engine.serve()
    await finished(run := await engine.submit("word " * 2400))
    assert any("may have cut" in note for note in await notes(run))


async def test_the_servers_delay_is_honoured(stack):
    stack.model.in_order(error(429, headers={"retry-after-ms": "700"}), "done")
    await stack.serve()
    await finished(run := await stack.submit())
    first, second = stack.model.requests
    assert second.at - first.at >= 0.7 and any("429" in note for note in await notes(run))


async def test_a_fallback_takes_over_and_the_first_model_is_tried_again_later(stack):
    with ScriptedModel() as spare:
        stack.model.in_order(*[error(503)] * 5, "done")
        spare.script = lambda request: call("sleep", seconds=0.3)
        await stack.serve(
            tools=["sleep"], fallback_model=[{"name": "spare", "base_url": spare.url, "api": "responses"}]
        )
        assert (await stack.run()).answer == "done"
    assert len(stack.model.requests) == 6 and stack.model.requests[-1].turn == len(spare.requests) > 0
    assert not spare.violations


async def test_a_run_waits_out_an_outage_by_itself(stack):
    def last_reply_before_the_outage(request):
        stack.model.stop()
        return call("page", number=1)

    stack.model.replies(last_reply_before_the_outage, "done")
    await stack.serve(tools=[page])
    run = await stack.submit()
    assert not (await waiting_for(run, "provider")).needs_person
    stack.model.start()
    assert (await run.wait()).answer == "done"


@pytest.mark.parametrize(
    ("refusal", "said"),
    [(error(401), "refused the key in OPENAI_API_KEY"), (error(429, code="insufficient_quota"), "credit")],
)
async def test_a_refused_key_or_empty_account_waits_at_once_and_resume_tries_at_once(stack, refusal, said):
    stack.model.in_order(refusal, "done")
    await stack.serve(timing={"outage": 3600})
    run = await stack.submit()
    status = await run.wait()
    assert (status.waiting_for, len(stack.model.requests)) == ("provider", 1) and said in status.detail
    await run.resume()
    assert (await run.wait()).answer == "done"


async def test_ten_runs_on_two_workers_keep_to_one_tools_rate(stack):
    tools = """
        import time
        from perdure import tool

        @tool(effect="read")
        def search() -> str:
            with open("ledger", "a") as file:
                file.write(f"{time.monotonic()}\\n")
            return "found"
    """
    stack.write_agent('tools = ["tools.py"]\n[tool.search]\nrate = "2/s"', tools)
    stack.model.replies(call("search"), "done")
    await asyncio.gather(stack.start_worker(), stack.start_worker())
    began = time.monotonic()
    statuses = await asyncio.gather(*(stack.run() for _ in range(10)))
    assert {status.answer for status in statuses} == {"done"}
    starts = sorted(map(float, ledger(stack)))
    assert len(starts) == 10 and all(start >= began + n / 2 for n, start in enumerate(starts))


async def test_a_models_rate_spaces_its_requests(stack):
    stack.model.replies("done")
    await stack.serve(model={"rate": "2/s"})
    began = time.monotonic()
    await asyncio.gather(*(stack.run() for _ in range(4)))
    assert all(request.at >= began + n / 2 for n, request in enumerate(stack.model.requests))


class Total(BaseModel):
    cents: int


async def test_a_structured_answer_is_validated_and_sent_back_if_wrong(stack):
    stack.model.replies("About five.", '{"cents": "many"}', 'Here:\n```json\n{"cents": "5"}\n```')
    await stack.serve(output_schema=Total)
    status = await stack.run()
    assert (status.status, status.output, status.verified) == ("completed", {"cents": 5}, None)
    assert "cents: 'many' is not of type 'integer'" in stack.model.requests[-1].text


async def test_odd_values_in_an_answer_cannot_jam_the_run(stack):
    stack.model.replies("[" * 300 + "]" * 300, '["\\ud83d"]')
    await stack.serve(output_schema={"type": "array"})
    assert (await stack.run()).output == ["\ufffd"]
    assert len(json.dumps(fit_answer("\x01" * 200_000))) < 400_000


async def test_an_answer_that_never_fits_its_schema_fails_the_run(engine):
    (engine.folder / "answer.json").write_text('\ufeff{"type": "array"}')
    engine.model.replies("{}")
    await engine.serve(output_schema="answer.json")
    status = await engine.run()
    assert (status.status, status.output, status.answer, len(engine.model.requests)) == ("failed", None, "{}", 3)


async def test_the_text_of_a_reply_shows_in_the_store_as_it_arrives(stack):
    stack.model.replies(say("So far").held())
    await stack.serve()
    run = await stack.submit()
    await until(lambda: stack.client.backend.store.runs.find(run.id).live == "So far")
