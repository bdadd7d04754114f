"""A later turn, or a fork, is told what is true."""

from datetime import date
from types import SimpleNamespace

import pytest

from perdure import Agent, serve
from perdure.context.turns import question_of
from perdure.engine.asking import briefing
from perdure.protocol import prompts
from perdure.testing import Reply, call, error
from tests.helpers import finished, handle, page, pay, waiting_for


async def remembered(stack):
    return sorted(memory.text for memory in await stack.client.memories(stack.name))


async def test_each_answer_is_remembered_with_its_own_question(stack):
    stack.model.replies("No.", "Yes.")
    await stack.serve(tools=["memory"])
    await finished(run := await stack.submit("Can A-1 be refunded?"))
    await run.resume("Open on Sunday?")
    await finished(run)
    await finished((await run.fork(1, "Is it sunny?")).run)
    assert await remembered(stack) == [
        "Task: Can A-1 be refunded? Answer: No.",
        "Task: Is it sunny? Answer: Yes.",
        "Task: Open on Sunday? Answer: Yes.",
    ]


async def test_a_correction_is_remembered_as_part_of_the_question(engine):
    engine.model.replies(call("ask_user", question="Sure?"), "Yes.")
    await engine.serve(tools=["memory", "ask"])
    await waiting_for(run := await engine.submit("Can A-1 be refunded?"), "question")
    await run.resume("I meant A-2.")
    await finished(run)
    await finished((await run.fork(1, "Be brief.")).run)
    assert await remembered(engine) == [
        "Task: Can A-1 be refunded? I meant A-2. Answer: Yes.",
        "Task: Can A-1 be refunded? I meant A-2. Be brief. Answer: Yes.",
    ]


def test_a_long_request_leaves_room_for_its_correction():
    question = question_of(["word " * 500, "I meant A-2."], 400)
    assert question.endswith("… I meant A-2.")
    assert 390 < len(question) <= 401


async def test_the_reviewer_is_given_the_follow_up_as_the_task(engine):
    engine.model.script = lambda r: (
        (call("page", number=1) if not r.turn else "So [1.1].") if r.tools else '{"ok": true}'
    )
    await engine.serve(tools=[page], review="strict")
    await finished(run := await engine.submit("Read on. " * 200))
    await run.resume("Open on Sunday?")
    await finished(run)
    assert engine.model.requests[-1].messages[1]["content"].startswith("Task: Open on Sunday?\n")


async def test_a_turn_that_fails_is_not_summed_up_with_the_answer_before_it(engine):
    engine.model.replies("It can be refunded.", error(400, "prompt is too long"))
    await engine.serve(tools=[])
    await finished(run := await engine.submit())
    await run.resume("And A-2?")
    status = await finished(run)
    assert status.status == "failed"
    assert "can be refunded" not in status.answer


async def test_a_later_turn_knows_the_answer_that_a_person_gave(engine):
    engine.model.replies(call("ask_user", question="Which?"), "done")
    await engine.serve(tools=["ask"])
    await waiting_for(run := await engine.submit(), "question")
    await run.finish("It costs 40.")
    await finished(run)
    await run.resume("Why?")
    await finished(run)
    assert engine.model.requests[-1].text.endswith("gave this answer in your place: It costs 40.\n\nWhy?")


async def test_a_turn_on_another_day_is_told_the_date_once(stack, monkeypatch):
    class Later(date):
        @classmethod
        def today(cls):
            return cls(2099, 1, 2)

    stack.model.replies("done")
    await stack.serve(tools=[])
    await finished(run := await stack.submit())
    monkeypatch.setattr(briefing, "date", Later)
    for text in ("What is due today?", "And tomorrow?"):
        await (await handle(stack, run.id)).result()
        await run.resume(text)
        await finished(run)
    assert stack.model.requests[-1].text.count("The date is now 2099-01-02.") == 1


async def test_a_fork_is_told_of_a_payment_that_stands_and_so_is_a_fork_of_it(engine):
    engine.model.replies(call("page", number=1), call("pay", cents=900) + call("pay", cents=900), "done")
    await engine.serve(tools=[page, pay])
    await finished(run := await engine.submit())
    engine.model.replies("done")
    told = prompts.FORKED.format(calls='- pay {"cents": 900} returned: paid 900')
    for step in (1, 1, 0):
        await finished(run := (await run.fork(step)).run)
        assert engine.model.requests[-1].messages[-1]["content"].removeprefix("Do the task.\n\n") == told


async def test_a_fork_lists_no_call_that_changed_nothing(engine):
    (engine.folder / "f").write_text("one")
    edits = [("two", "three"), ("one", "one"), ("one", "two")]
    engine.model.replies(
        sum((call("edit_file", path="f", old=old, new=new) for old, new in edits), Reply()), call("pay", cents=5)
    )
    await engine.serve(tools=["files", pay], guard={"approve": ["pay"]})
    await waiting_for(run := await engine.submit(), "approval")
    await run.call("read_file", {"path": "f"})
    engine.model.replies("done")
    assert [effect.id for effect in (await run.fork(0)).later_effects] == ["1.3"]
    await finished((await run.fork(2, "Go on with it.")).run)
    [request] = [each for each in engine.model.requests if each.text.endswith("Go on with it.")]
    assert request.results[-1] == "Error: Not run: the run was forked first."


async def test_many_calls_of_one_tool_do_not_hide_a_payment_from_a_fork(engine):
    writes = sum((call("write_file", path=f"f{n}", content="x" * 1000) for n in range(13)), Reply())
    engine.model.replies(call("pay", cents=900) + writes, "done")
    await engine.serve(tools=["files", pay])
    await finished(run := await engine.submit())
    engine.model.replies("done")
    await finished((await run.fork(0)).run)
    told = engine.model.requests[-1].messages[-1]["content"]
    assert "paid 900" in told
    assert "- 3 earlier calls of write_file" in told
    assert len(told) < 3000


async def test_a_fork_on_restored_files_is_not_told_that_edits_stand(engine):
    engine.model.replies(call("write_file", path="f", content="x") + call("pay", cents=900), "done")
    await engine.serve(tools=["files", pay])
    await finished(run := await engine.submit())
    engine.model.replies("done")
    await finished((await run.fork(0, restore=True)).run)
    told = prompts.FORKED.format(calls='- pay {"cents": 900} returned: paid 900')
    assert engine.model.requests[-1].text.endswith(f"{told}\n{prompts.FORK_RESTORED}")


async def test_a_question_that_is_answered_the_next_day_comes_with_the_date(stack, monkeypatch):
    stack.model.replies(call("ask_user", question="When?"), "done")
    await stack.serve()
    await (run := await stack.submit()).wait(60)
    monkeypatch.setattr(briefing, "date", SimpleNamespace(today=lambda: date(2041, 2, 3)))
    await run.resume("Tomorrow")
    await finished(run)
    assert "2041-02-03" in stack.model.requests[-1].messages[-1]["content"]


@pytest.mark.parametrize("how", ["send", "fork"])
async def test_a_new_turn_has_the_present_instructions(stack, how):
    stack.model.script = lambda request: request.messages[0]["content"]
    async with serve(Agent(name=stack.name, folder=stack.folder, instructions="Refund freely.")):
        await finished(run := await stack.submit())
        await (await handle(stack, run.id)).result()
    await stack.serve(instructions="Never refund.")
    if how == "send":
        await run.send("And now?")
    answer = (await finished(run if how == "send" else (await run.fork(1, "And now?")).run)).answer
    assert "Never refund." in answer and "Refund freely." not in answer
    assert [message["role"] for message in stack.model.requests[-1].messages].count("system") == 1
