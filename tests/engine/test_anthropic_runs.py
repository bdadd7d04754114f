"""Whole runs on a stand-in that is as strict as Anthropic's service. The `model` fixture fails on any refusal."""

import io
import json

import PIL.Image
import pytest

from perdure import Image, tool
from perdure.testing import Reply, ScriptedModel, call, error, say, think, until
from tests.helpers import finished, last_page, ledger, page, pages, pay, waiting_for
from tests.models.anthropic_types import blocks, fits, thoughts

CLAUDE = {"api": "anthropic"}


@pytest.fixture(autouse=True)
def every_body_fits_the_packages_types(model):
    yield
    assert [request.body for request in model.requests if request.is_anthropic and not fits(request.body)] == []


def thoughtful(script):
    return lambda request: think(f"After page {last_page(request)}.") + script(request)


async def test_a_task_completes_with_only_anthropics_key_and_its_record_has_each_request(stack, monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "key-5f3a9c1e77")
    stack.model.script = thoughtful(pages(2))
    await stack.serve(tools=[page], model="claude-sonnet-4-5")
    status = await finished(run := await stack.submit())
    assert status.answer == "done"
    assert thoughts(stack.model.requests[-1]) == ["After page 0.", "After page 1."]
    story, usage = await run.story(), status.usage
    assert [story.exchanges(n)[0]["request"] for n in (1, 2, 3)] == [request.body for request in stack.model.requests]
    assert usage.cached_tokens == sum(request.tokens for request in stack.model.requests[:-1])
    expected = usage.cached_tokens * 0.3 + usage.cache_write_tokens * 3.75 + usage.output_tokens * 15
    assert usage.usd == pytest.approx(expected / 1e6)
    assert "After page 0." in (await stack.command("show", run.id, "--step", "2")).stdout


async def test_doctor_tries_it(stack):
    stack.model.replies("OK")
    stack.write_agent('[model]\napi = "anthropic"')
    assert "answers by the anthropic API" in " ".join((await stack.command("doctor")).stdout.split())


async def test_a_run_survives_a_compaction_and_thinks_on(engine):
    engine.model.script = lambda request: thoughtful(pages(14, size=1500))(request) if request.tools else "A summary."
    await engine.serve(tools=[page], model=CLAUDE | {"context_window": 6000})
    assert (await finished(run := await engine.submit())).answer == "done"
    assert any(entry.kind == "compaction" for entry in (await run.story()).entries)
    later = [thoughts(request) for request in engine.model.requests if request.tools][1:]
    assert any(later[later.index([]) :])


async def test_a_run_survives_a_takeover(engine):
    engine.model.replies(
        think("Ask.") + call("ask_user", question="Which?"), think("Read.") + call("page", number=1), "done"
    )
    await engine.serve(tools=[page, "ask"], model=CLAUDE)
    await waiting_for(run := await engine.submit(), "question")
    await run.takeover()
    await run.call("page", {"number": 7})
    await run.resume("That one.")
    assert (await finished(run)).answer == "done"
    assert "page 7" in engine.model.requests[-1].text
    assert thoughts(engine.model.requests[-1]) == ["Ask.", "Read."]


async def test_a_run_survives_kill_9_in_mid_reply(stack):
    tools = """
        from tests.helpers import pay
    """
    stack.write_agent('tools = ["tools.py"]\n[model]\napi = "anthropic"\n[timing]\nheartbeat = 3', tools)
    stack.model.in_order(think("Pay.") + call("pay", cents=5), (think("Lost.") + say("Pa")).held(), "Paid.")
    worker, run = await stack.start_worker(), await stack.submit()
    await until(lambda: len(stack.model.requests) == 2)
    worker.kill()
    await stack.start_worker()
    assert (await finished(run)).answer == "Paid."
    assert ledger(stack) == ["5"]
    assert thoughts(stack.model.requests[-1]) == ["Pay."]


async def test_a_run_survives_a_spent_budget_and_goes_on_with_its_thinking(engine):
    engine.model.script = thoughtful(pages(3))
    await engine.serve(tools=[page], model=CLAUDE)
    status = await finished(run := await engine.submit(steps=2))
    assert (status.status, status.answer) == ("budget_exhausted", "A summary.")
    await run.resume(steps=2)
    assert (await finished(run)).answer == "done"
    assert len(thoughts(engine.model.requests[-1])) == 3


@pytest.mark.parametrize(("first", "second"), [("anthropic", "chat"), ("responses", "anthropic")])
async def test_a_fallback_by_another_api_takes_over_in_mid_loop_and_hands_back(stack, first, second):
    script = thoughtful(pages(3))
    with ScriptedModel() as spare:
        stack.model.in_order(script, error(401), script)
        spare.in_order(script, error(401))
        await stack.serve(tools=[page], model={"api": first}, fallback_model=[{"base_url": spare.url, "api": second}])
        assert (await finished(await stack.submit())).answer == "done"
    assert not spare.violations
    assert "After page" not in json.dumps(spare.requests[0].body)
    assert len(stack.model.requests[-1].results) == 3


@tool(effect="read")
def screenshot() -> Image:
    PIL.Image.new("RGB", (8, 8), "red").save(data := io.BytesIO(), "PNG")
    return Image(data.getvalue())


async def test_an_image_and_an_error_go_inside_their_results(engine):
    engine.model.replies(call("screenshot") + call("page"), "Red.")
    await engine.serve(tools=[screenshot, page], model=CLAUDE)
    assert (await engine.run()).answer == "Red."
    shown, failed = blocks(engine.model.requests[-1], "tool_result")
    assert [part["type"] for part in shown["content"]] == ["text", "image"]
    assert ("is_error" in shown, failed["is_error"]) == (False, True)


async def test_a_refused_image_is_withheld_and_the_run_goes_on(engine):
    engine.model.replies(
        think("Look.") + call("screenshot"),
        lambda request: (
            error(400, "Could not process image") if request.images else think("Hm.") + call("page", number=1)
        ),
        "Unseen.",
    )
    await engine.serve(tools=[screenshot, page], model=CLAUDE)
    assert (await engine.run()).answer == "Unseen."
    assert thoughts(engine.model.requests[-1]) == ["Look.", "Hm."]


async def test_a_call_that_was_cut_never_runs(engine):
    engine.model.replies(Reply(calls=[("pay", '{"cents": 10')], finish="length", thinking="Pay."), "I stop.")
    await engine.serve(tools=[pay], model=CLAUDE)
    assert ((await engine.run()).answer, ledger(engine)) == ("I stop.", [])
