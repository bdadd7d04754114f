"""Labels, messages, turns and events."""

import threading
from contextlib import suppress

import pytest
import structlog
from pydantic import BaseModel

from perdure import Agent, NotDelivered, PerdureError, tool
from perdure.client.delivery import new_signal
from perdure.protocol.commands import Send
from perdure.protocol.people import Sender
from perdure.testing import call, say, until
from tests.helpers import finished, handle, ledger, page, pay, waiting_for


async def collected(run, after=None, **options):
    return [event async for event in run.events(after, **options) if event.kind != "text"]


async def test_tools_get_labels_and_deps_in_children_and_forks_and_the_model_does_not(stack):
    seen = []

    @tool
    def look(context) -> None:
        context.deps.append(dict(context.labels))

    def script(request):
        own = call("look") + call("delegate_task", task="Look") if "delegate_task" in request.tools else call("look")
        return "done" if request.results else own

    stack.model.script = script
    await stack.serve(tools=[look, "delegate"], deps=seen)
    await finished(run := await stack.submit(labels={"customer": "zq-7"}))
    await finished((await run.fork(0)).run)
    assert seen == [{"customer": "zq-7"}] * 4
    assert "zq-7" not in str([request.body for request in stack.model.requests])


@pytest.mark.parametrize("labels", [{"two words": "x"}, {"a": ""}, {"a": "x" * 201}, {"a": 7}, {"a": "line\n"}])
async def test_a_bad_label_starts_nothing(engine, labels):
    with pytest.raises(PerdureError, match="label"):
        await engine.submit(labels=labels)


async def test_memories_stay_in_their_scope_by_words_meaning_and_specialist(stack):
    def script(request):
        task = request.messages[1]["content"]
        if request.results:
            return request.results[0]
        if "delegate_task" in request.tools:
            return call("delegate_task", task=task, agent="notes")
        return call("remember", text=task) if "lives" in task else call("recall", query=task)

    stack.model.script, stack.model.embed = script, lambda texts: [[1.0, 0.0] for _ in texts]
    notes = Agent(name="notes", tools=["memory"], embedding_model={"name": "embedder"}, folder=stack.folder)
    await stack.serve(tools=[], memory={"scope": "customer"}, delegate={"agents": [notes]})
    await stack.run("Ann lives here", labels={"customer": "a"})
    assert "Ann" in (await stack.run("address", labels={"customer": "a"})).answer
    before = len(stack.model.requests)
    await stack.run("here", labels={"customer": "b"})
    assert "Ann" not in "".join(request.text for request in stack.model.requests[before:])
    assert "needs --label customer=" in (await stack.run("here")).detail


async def test_a_message_answers_a_question_and_waits_for_an_approval_and_a_takeover(stack):
    stack.model.replies(call("ask_user", question="Which?"), call("pay", cents=1), "done")
    await stack.serve(tools=["ask", pay], guard={"approve": ["pay"]})
    await waiting_for(run := await stack.submit(), "question")
    await run.send("The red one")
    await waiting_for(run, "approval")
    await run.send("Yes, do pay")
    await run.takeover()
    await run.send("Hello?")
    assert ((await run.wait()).waiting_for, ledger(stack)) == ("takeover", [])
    await run.resume()
    await waiting_for(run, "approval")
    await run.approve()
    await finished(run)
    assert stack.model.requests[-1].results[0] == "The red one"
    assert stack.model.requests[-1].text.endswith("Yes, do pay\n\nHello?")


async def test_a_stopped_run_refuses_a_message(stack):
    stack.model.replies(say("").held())
    await stack.serve()
    await (run := await stack.submit()).stop()
    await finished(run)
    with pytest.raises(NotDelivered, match="is stopped"):
        await run.send("Are you there?")
    await stack.client.backend.start(
        row := await stack.client.backend.row(run.id), new_signal(Send, Sender(), text="Hi")
    )
    assert (await finished(run)).status == "stopped"
    assert row.head == (await stack.client.backend.row(run.id)).head


@pytest.mark.parametrize("per", ["turn", "run"])
async def test_each_turn_has_the_full_limits_or_a_message_is_refused_once_they_are_spent(stack, per):
    stack.model.script = lambda request: f"reply {request.turn}"
    await stack.serve(budget={"steps": 2, "per": per})
    await finished(run := await stack.submit())
    for _ in range(2):
        sent = await stack.command("send", run.id, "Two", "--message-id", "m2", "--who", "ann")
        assert (sent.returncode, (await finished(run)).answer) == (0, "reply 1")
    with suppress(NotDelivered):
        await run.send("Three")
    assert (await finished(run)).answer == ("reply 2" if per == "turn" else "reply 1")
    verdicts = [(sent.who == "ann", sent.verdict) for sent in await run.commands()]
    assert verdicts == [(True, "applied"), (False, "applied" if per == "turn" else "refused")]


async def test_a_typed_answer_comes_as_its_model(engine):
    class Total(BaseModel):
        cents: int

    engine.model.replies('{"cents": 5}')
    await engine.serve(output_schema=Total)
    status = await engine.run()
    assert (status.output_as(Total), status.output) == (Total(cents=5), {"cents": 5})


async def test_events_tell_a_run_in_order_and_go_on_from_any_cursor(stack):
    reply = threading.Event()
    stack.model.replies(call("page", number=1) + call("pay", cents=1), say("done").held(reply), "again")
    await stack.serve(tools=[page, pay], guard={"approve": ["pay"]})
    run, live = await stack.submit(), []
    async for event in run.events():
        if event.kind == "wait":
            await run.approve(who="finance")
        if event.kind == "text":
            assert event.delta == "done"
            reply.set()
        else:
            live.append(event)
    kinds = "command reply call call result wait command result reply end"
    assert [event.kind for event in live] == kinds.split()
    assert (live[6].what, live[6].who, live[-1].status.answer) == ("approve", "finance", "done")
    for number, event in enumerate(live):
        assert await collected(run, event.cursor) == live[number + 1 :]
    await run.send("More")
    assert [event.kind for event in await collected(run, live[-1].cursor)] == ["command", "reply", "end"]
    with pytest.raises(PerdureError, match="not the cursor"):
        await collected(run, "yesterday")


async def test_the_events_of_a_terminated_run_end_once(stack):
    stack.model.replies(say("").held())
    await stack.serve()
    run = await stack.submit()
    await until(lambda: stack.model.requests)
    await (await handle(stack, run.id)).terminate()
    *_, last = await collected(run)
    assert (last.kind, last.status.status, await collected(run, last.cursor)) == ("end", "stopped", [])


async def test_serve_prints_nothing_and_logs_through_the_standard_logger(stack, capfd, caplog):
    structlog.reset_defaults()
    stack.model.replies("done")
    with caplog.at_level("INFO", "perdure"):
        await stack.serve()
        await stack.run()
    assert (capfd.readouterr().out, structlog.is_configured()) == ("", False)
    assert any(record.message.startswith("step run=") for record in caplog.records)
