"""A person's word is never lost: it is applied, or its sender and the record are told why not."""

import asyncio
import os
import sqlite3
import threading
from contextlib import closing

import pytest
from structlog.testing import capture_logs

from perdure import NotDelivered, OutcomeUnknown, tool
from perdure.protocol.commands import TakeOver
from perdure.testing import call, say, until
from tests.helpers import ROOT, finished, handle, histories, ledger, notes, page, pages, pay, waiting_for

AGENT = 'tools = ["tools.py", "ask"]\n[guard]\napprove = ["pay"]'
TOOLS = f"import sys; sys.path.append({str(ROOT)!r}); from tests.helpers import pay"


async def race(*commands):
    """The commands' outcomes, and which of them were refused."""
    outcomes = await asyncio.gather(*commands, return_exceptions=True)
    assert not [each for each in outcomes if isinstance(each, Exception) and not isinstance(each, NotDelivered)]
    return outcomes, [isinstance(each, NotDelivered) for each in outcomes]


async def test_of_an_approval_and_a_denial_at_once_exactly_one_counts(stack):
    stack.model.replies(call("pay", cents=1), "done")
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    await waiting_for(run := await stack.submit(), "approval")
    _, refused = await race(run.approve("1.1"), run.deny("1.1"))
    await finished(run)
    assert (refused, ledger(stack)) in [([False, True], ["1"]), ([True, False], [])]
    assert sum(note.startswith("refused command") for note in await notes(run)) == 1


async def test_with_no_worker_the_second_answer_exits_2_and_is_told_who_was_first(stack):
    stack.write_agent(AGENT, TOOLS)
    stack.model.replies(call("pay", cents=1), "done")
    worker = await stack.start_worker()
    await waiting_for(run := await stack.submit(), "approval")
    worker.kill()
    os.environ["LOGNAME"] = "finance"
    assert (await stack.command("deny", run.id)).returncode == 0
    second = await stack.command("approve", run.id)
    assert (second.returncode, "finance denied 1.1 first" in second.stderr) == (2, True)
    await stack.start_worker()
    await finished(run)
    assert ledger(stack) == []
    assert [(sent.kind, sent.verdict) for sent in await run.commands()] == [("deny", "applied"), ("approve", "refused")]


async def test_an_answer_that_comes_after_the_run_has_moved_on_is_told_who_was_first(stack):
    stack.model.replies(call("pay", cents=1), "done")
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    await waiting_for(run := await stack.submit(), "approval")
    await run.approve(who="finance")
    await finished(run)
    with pytest.raises(NotDelivered, match=r"finance approved 1\.1 first"):
        await run.deny(who="audit")
    assert any(note.startswith("refused command by audit (claimed): deny") for note in await notes(run))


async def test_two_retries_of_one_unknown_call_run_it_once_more(stack):
    tries = []

    @tool
    def send() -> str:
        tries.append(1)
        raise OutcomeUnknown

    stack.model.replies(call("send"), "done")
    await stack.serve(tools=[send])
    await waiting_for(run := await stack.submit(), "unknown_effect")
    _, refused = await race(run.resolve(retry=True), run.resolve(retry=True))
    assert sorted(refused) == [False, True]
    await waiting_for(run, "unknown_effect")
    assert len(tries) == 2


async def test_a_question_takes_one_answer(stack):
    stack.model.replies(call("ask_user", question="Cash or credit?"), "done")
    await stack.serve()
    await waiting_for(run := await stack.submit(), "question")
    _, refused = await race(run.resume("By cash"), run.resume("By card"))
    await finished(run)
    assert sorted(refused) == [False, True]
    assert [answer not in stack.model.requests[-1].text for answer in ("By cash", "By card")] == refused


@pytest.mark.parametrize("through", ["client", "signals"])
async def test_a_resume_that_was_meant_for_a_takeover_does_not_undo_a_stop(stack, through):
    stack.model.replies(say("done").held())
    run = await stack.submit()
    await run.takeover()
    await run.stop()
    if through == "client":
        with pytest.raises(NotDelivered, match="ended the run first"):
            await stack.client.run(run.id).resume("I am done looking")
    else:
        await (await handle(stack, run.id)).signal("resume")
    await stack.serve()
    assert (await finished(run)).status == "stopped"
    assert stack.model.requests == []


async def test_whoever_stopped_a_run_can_resume_it_before_a_worker_has_heard(stack):
    stack.model.replies("done")
    run = await stack.submit()
    await run.stop()
    await run.resume("Go on after all")
    await stack.serve()
    assert (await finished(run)).answer == "done"


async def test_a_signal_that_the_workflow_refuses_is_in_the_record(stack):
    stack.model.replies(call("ask_user", question="?"))
    await stack.serve()
    await waiting_for(run := await stack.submit(), "question")
    workflow = await handle(stack, run.id)
    await workflow.signal("approve", {"who": "a script"})
    await workflow.signal("steer", {"id": "m-1", "txet": "typo"})

    async def refusals():
        return [note for note in await notes(run) if note.startswith("refused")][1:] and await run.commands()

    first, second = await until(refusals)
    assert (first.who, first.reason) == ("a script", "no such call is pending")
    assert (second.id, "txet" in second.reason) == ("m-1", True)


async def test_a_repeated_id_counts_once_after_many_others_a_continue_as_new_and_the_end(stack):
    stack.model.script = lambda request: "done" if "last" in request.text else call("ask_user", question="?")
    await stack.serve(timing={"continue_after_events": 20}, model={"context_window": 100_000})
    await waiting_for(run := await stack.submit(), "question")
    workflow = await handle(stack, run.id)
    for number in [*range(120), 0]:
        await workflow.signal("steer", {"id": f"note {number}", "text": f"<{number}>"})
    await run.resume("last", id="answer")
    await finished(run)
    assert stack.model.requests[-1].text.count("<0>") == 1
    assert len(await histories(stack, run.id)) > 1
    assert (await run.resume("last", id="answer")).verdict == "applied"
    assert ((await run.status()).status, len(stack.model.requests)) == ("completed", 2)


async def test_a_repeated_stop_interrupts_nothing(stack):
    reply = threading.Event()
    stack.model.replies(say("done").held(reply))
    await stack.serve()
    run = await stack.submit()
    await (await handle(stack, run.id)).signal("stop", {"id": "once"})
    await finished(run)
    before = len(stack.model.requests)
    await run.resume()
    await until(lambda: len(stack.model.requests) > before)
    await (await handle(stack, run.id)).signal("stop", {"id": "once"})
    await (await handle(stack, run.id)).query("status")
    reply.set()
    assert (await finished(run)).answer == "done"
    [history] = await histories(stack, run.id)
    assert not any(event.HasField("activity_task_cancel_requested_event_attributes") for event in history.events)


@pytest.mark.parametrize("signal_id", ["back\\slash", "two words", 'quo"te'])
async def test_a_takeover_with_any_id_can_be_lifted(stack, signal_id):
    reply = threading.Event()
    stack.model.replies(call("page", number=1).held(reply), "done")
    await stack.serve(tools=[page])
    run = await stack.submit()
    await until(lambda: stack.model.requests)
    await (await handle(stack, run.id)).signal("takeover", {"id": signal_id})
    await waiting_for(run, "takeover")
    reply.set()
    await run.resume()
    assert (await finished(run)).answer == "done"
    assert stack.client.backend.store.runs.find(run.id).halt is None


async def test_the_workers_key_is_masked_in_whatever_a_person_sends(stack):
    os.environ["SERVICE_KEY"] = key = "k3y-0f-th3-w0rk3r"
    stack.model.replies(call("ask_user", question="?"), call("ask_user", question="And?"), pages(0))
    with capture_logs() as logged:
        await stack.serve(tools=["ask", pay])
        await waiting_for(run := await stack.submit(f"Use {key}"), "question")
        await run.resume(f"It is {key}")
        await waiting_for(run, "question")
        assert not (await run.call("pay", {"cents": key})).ok
        await run.finish(f"It was {key}")
        await finished(run)
    with closing(sqlite3.connect(stack.client.backend.store.database.url.database)) as database:
        stored = "".join(map(str, database.execute("SELECT * FROM runs")))
    assert "It is [masked]" in stack.model.requests[-1].text
    assert key not in f"{stack.model.requests[-1].body}{logged}{stored}{list((await run.story()).export())}"


async def test_a_denial_is_not_swallowed_by_a_queued_approval_of_all_such_calls(stack):
    stack.write_agent(AGENT, TOOLS)
    stack.model.replies(call("pay", cents=1) + call("pay", cents=2), "done")
    worker = await stack.start_worker()
    await waiting_for(run := await stack.submit(), "approval")
    worker.kill()
    await run.approve("1.1", always=True, who="finance")
    with pytest.raises(NotDelivered, match="finance approved"):
        await run.deny("1.2")


async def test_a_queued_command_that_is_sent_again_stays_queued(stack):
    run = await stack.submit()
    await run.send("Hello", id="m")
    await stack.client.run(run.id).stop()
    assert (await run.send("Hello", id="m")).verdict == "queued"


async def test_a_command_that_a_termination_swallowed_is_refused_and_can_be_sent_again(stack):
    stack.write_agent(AGENT, TOOLS)
    stack.model.replies(call("pay", cents=1), "done")
    worker = await stack.start_worker()
    await waiting_for(run := await stack.submit(), "approval")
    worker.kill()
    await run.approve(id="yes")
    await (await handle(stack, run.id)).terminate()
    await run.resume()
    assert (await run.commands())[0].verdict == "refused"
    await stack.start_worker()
    await waiting_for(run, "approval")
    await run.approve(id="yes")
    await finished(run)
    assert ledger(stack) == ["1"]


@pytest.mark.parametrize("command", ["undo", "call", "resume"])
async def test_a_takeover_that_shows_can_be_acted_on_before_the_run_has_met_its_mark(stack, command):
    stack.model.replies(call("write_file", path="a", content="a"), say("done").held(reply := threading.Event()))
    await stack.serve(tools=["files", page])
    run, runs = await stack.submit(), stack.client.backend.store.runs
    await until(lambda: len(stack.model.requests) == 2)
    runs.halt([runs.find(run.id).uid], TakeOver(id="mark", who="Perdure"))
    status = await waiting_for(run, "takeover")
    match command:
        case "undo":
            await run.undo(0)
            assert not (stack.folder / "a").exists()
        case "call":
            assert (await run.call("page", {"number": 1})).ok
        case "resume":
            await run.resume("Go on.", seen=status.wait_id)
            reply.set()
            assert (await finished(run)).status == "completed"
