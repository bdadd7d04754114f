import json
import re
from itertools import pairwise

import pytest

from perdure.context.pins import settle_pins
from perdure.protocol.transcript import Pin
from perdure.testing import Reply, call, error, say, until
from tests.helpers import ROOT, delta, histories, last_page, notes, page, pages, part, stream, waiting_for

SMALL = {"context_window": 4000}


def is_summary(request):
    return "running summary" in request.messages[0]["content"]


def steps_of(stack):
    return [request for request in stack.model.requests if request.tools]


@pytest.mark.parametrize("steps", [60, pytest.param(300, marks=pytest.mark.real)])
async def test_a_constraint_stays_pinned_across_compactions_crashes_and_continue_as_new(stack, steps):
    hanging = []

    def script(request):
        if "hard constraints" in request.messages[0]["content"]:
            return json.dumps([{"text": "never book on a Sunday", "step": 0}])
        if request.tools and last_page(request) == 1:
            return call("ask_user", question="Any limits?") + call("page", number=2)
        if request.tools and last_page(request) == steps // 3 and not hanging:
            hanging.append(request)
            return say("").held()
        return pages(steps - 1, size=600)(request)

    stack.model.script = script
    tools = "from tests.helpers import page"
    stack.write_agent(
        'tools = ["tools.py", "ask"]\nmodel.context_window = 8000\n'
        "timing = { heartbeat = 2, continue_after_events = 300 }",
        f"import sys; sys.path.append({str(ROOT)!r}); {tools}",
    )
    worker = await stack.start_worker()
    run = await stack.submit("Read it all. Never book on a Sunday.", steps=steps)
    await waiting_for(run, "question")
    await run.steer("The budget is 5,000 at most", pin=True)
    await run.resume("No others.")
    await until(lambda: hanging)
    worker.kill()
    await stack.start_worker()
    status = await run.wait()
    assert (status.answer, status.usage.steps) == ("done", steps) and len(await histories(stack, run.id)) > 1
    assert all(
        re.search(r"Pinned, and binding[^\n]*(\n- .*)*The budget is 5,000", each.text) for each in steps_of(stack)[2:]
    )
    assert max(request.tokens for request in stack.model.requests) < 8000
    last = steps_of(stack)[-1].text
    assert "- never book on a Sunday (step 0)" in last and "at most (step 2)" in last and "A summary." in last
    assert 'You asked "Any limits?" and the user answered: No others.' in last
    assert 1 < sum(note.startswith("compaction") for note in await notes(run)) < steps / 4
    assert status.usage.input_tokens >= sum(request.tokens for request in stack.model.requests) * 0.99


async def test_each_request_extends_the_last_until_a_compaction_and_short_runs_pay_nothing(stack):
    (stack.folder / "AGENTS.md").write_text("Use tabs.")
    stack.model.replies(call("page", number=1), Reply(calls=[("page", "{")]), call("page", number=2), "done")
    await stack.serve(tools=[page], instructions="Be brief.")
    await stack.run(pins="Spend nothing")
    sent = [json.dumps(request.messages)[:-1] for request in stack.model.requests]
    assert len(sent) == 4 and all(later.startswith(earlier) for earlier, later in pairwise(sent))
    system = stack.model.requests[0].messages[0]["content"]
    places = [system.index(part) for part in ("Do not guess", "Be brief.", "Use tabs.", "Date:")]
    assert places == sorted(places) and "Spend nothing" in sent[0]
    assert len(system) < 400 and not re.search("plan|skill|memor|workspace|label", system)
    assert stack.model.requests[0].tools == ["page", "read_result"]


async def test_stubs_come_first_and_can_be_opened(engine):
    def script(request):
        if request.tools and 'read_result(call="1.1") opens' in request.text:
            return "done" if request.results[-1].startswith("page 1 ") else call("read_result", call="1.1")
        return pages(100, size=3000)(request)

    engine.model.script = script
    await engine.serve(tools=[page])
    assert (await engine.run()).answer == "done"
    assert not any(map(is_summary, engine.model.requests))


async def test_the_plan_and_the_models_pins_survive_and_old_reasoning_does_not(engine):
    plan = call("update_plan", stages=[{"title": "Read it all", "status": "active"}], reason="To begin")
    first = stream(delta(reasoning_content="secret thoughts"), delta(tool_calls=[part("page", '{"number": "wrong"}')]))
    opening = [first, plan + call("pin", text="The key is on page 9") + call("page", number=1)]
    engine.model.script = lambda request: opening.pop(0) if opening else pages(25, size=1500)(request)
    await engine.serve(tools=[page, "plan"], model=SMALL)
    status = await engine.run()
    last = steps_of(engine)[-1]
    assert (status.answer, status.plan[0].title) == ("done", "Read it all") and any(
        map(is_summary, engine.model.requests)
    )
    assert "[>] Read it all" in last.text and "- The key is on page 9 (step 2)" in last.text
    assert "secret thoughts" not in json.dumps(last.body) and "secret thoughts" in json.dumps(steps_of(engine)[1].body)
    assert max(request.tokens for request in engine.model.requests) < 4000


async def test_when_the_summariser_fails_the_run_goes_on_with_stubs(engine):
    engine.model.script = lambda r: say("thought " * 60) + pages(40, size=1500)(r) if r.tools else error(400)
    await engine.serve(tools=[page], model=SMALL)
    run = await engine.submit("Read. You must never skip a page.")
    assert (await run.wait()).status == "completed"
    assert max(request.tokens for request in engine.model.requests) < 4000
    last = steps_of(engine)[-1].text
    assert "Some steps are left out" in last and "- You must never skip a page." in last
    assert any("without a summary" in note for note in await notes(run))
    assert sum(len(step.calls) for step in (await run.story()).steps) == 40


async def test_so_it_does_when_the_summariser_fails_at_each_attempt(stack):
    stack.model.script = lambda request: pages(4)(request) if request.tools else error(500)
    await stack.serve(tools=[page], context={"keep_steps": 1})
    assert (await (run := await stack.submit()).wait()).status == "completed"
    assert any("without a summary" in note for note in await notes(run))


async def test_input_too_large_for_the_utility_model_is_chunked(engine):
    engine.model.script = pages(7, size=3000)
    small = {"name": "small", "context_window": 2000}
    await engine.serve(tools=[page], model={"context_window": 50_000}, utility_model=small, context={"keep_steps": 3})
    await engine.run()
    summaries = list(filter(is_summary, engine.model.requests))
    assert len(summaries) >= 3 and all(each.body["model"] == "small" and each.tokens < 2000 for each in summaries)
    assert all(f"page {n} word" in "".join(each.text for each in summaries) for n in (1, 2, 3))
    assert [len(request.results) for request in steps_of(engine)] == [0, 1, 2, 3, 4, 5, 3, 4]


async def test_an_overflow_error_compacts_and_its_limit_is_remembered(engine):
    def script(request):
        return (
            error(400, "maximum context length is 3000 tokens") if request.tokens > 3000 else pages(20, 1500)(request)
        )

    engine.model.script = script
    await engine.serve(tools=[page], model={"context_window": 100_000})
    assert (await engine.run()).answer == "done"
    assert sum(request.tokens > 3000 for request in engine.model.requests) == 1


async def test_one_step_of_many_large_chinese_results_fits_a_small_window(engine):
    (engine.folder / "f").write_text("报销单据\n" * 5000)
    engine.model.replies(sum((call("read_file", path="f", offset=n) for n in range(1, 13)), Reply()), "done")
    await engine.serve(tools=["files"], model=SMALL)
    assert (await engine.run()).answer == "done"
    assert max(request.tokens for request in engine.model.requests) < 4000


@pytest.mark.parametrize("settings", [SMALL, {}], ids=["known window", "server says so"])
async def test_a_task_that_cannot_fit_fails_with_the_reason(engine, settings):
    engine.model.script = lambda request: error(400, "prompt is too long") if request.tokens > 4000 else "[]"
    await engine.serve(model=settings)
    status = await engine.run("word " * 5000)
    assert status.status == "failed" and "does not fit the model's window" in status.detail


def test_at_most_eight_pins_are_automatic_and_a_persons_are_never_evicted():
    pins = [
        Pin(text=f"{source} {n}", source=source, step=n)
        for source, n in [("extracted", 0), *(("model", n) for n in range(20))]
    ]
    kept = settle_pins([*pins, *(Pin(text=f"person {n}") for n in range(20))])
    assert sum(pin.source == "person" for pin in kept) == 20
    assert [pin.text for pin in kept if pin.source != "person"] == [
        "extracted 0",
        *(f"model {n}" for n in range(13, 20)),
    ]


async def test_skills_are_listed_in_the_prompt_and_opened_on_demand(engine):
    for folder, text in {
        ".agents/skills/refunds": "\ufeff---\r\nname: refunds\r\ndescription: Use when: repaying\r\n---\r\nStep one.",
        "more/tone": "---\ndescription: >\n  How we\n  write\n---\nBe kind.",
        "more/broken": "No front matter.",
    }.items():
        (engine.folder / folder).mkdir(parents=True)
        (engine.folder / folder / "SKILL.md").write_text(text)
    escape = call("load_skill", name="tone", file="../broken/SKILL.md")
    engine.model.replies(call("load_skill", name="refunds") + escape, "done")
    await engine.serve(tools=[], skills=["more"], guard={"nudges": 0})
    await engine.run()
    first, last = engine.model.requests
    assert "- tone: How we write\n- refunds: Use when: repaying" in first.text and "Step one" not in first.text
    assert last.results[0].startswith("Step one.") and "outside" in last.results[1]
