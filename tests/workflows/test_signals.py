import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from perdure import NotDelivered, OutcomeUnknown, PerdureError, tool
from perdure.hosting.programs import TEMPORAL, program
from perdure.hosting.server import free_port
from perdure.protocol.commands import Stop
from perdure.testing import call, say, until
from tests.helpers import (
    SPACE,
    finished,
    handle,
    histories,
    is_gone,
    ledger,
    notes,
    page,
    pages,
    pay,
    pid_in,
    waiting_for,
)


async def test_a_takeover_lets_a_running_call_finish_and_starts_nothing_else(stack):
    started, go_on = threading.Event(), threading.Event()

    @tool
    def slow() -> str:
        started.set()
        return str(go_on.wait(30))

    stack.model.replies(call("slow") + call("pay", cents=1), "done")
    await stack.serve(tools=[slow, pay])
    run = await stack.submit()
    await until(started.is_set)
    await run.takeover()
    assert (await run.status()).waiting_for == "takeover"
    go_on.set()

    async def slow_has_its_result():
        return (await run.story()).steps[1].calls[0].text == "True"

    await until(slow_has_its_result)
    assert (ledger(stack), len(stack.model.requests)) == ([], 1)
    await run.resume()
    assert (await run.wait()).answer == "done"
    assert ledger(stack) == ["1"]


async def test_the_model_is_told_what_the_person_did_and_its_stale_calls_do_not_run(stack):
    reply = threading.Event()
    stack.model.replies(call("pay", cents=900).held(reply), "done")
    await stack.serve(tools=[pay, "ask"])
    run = await stack.submit()
    await until(lambda: stack.model.requests)
    with pytest.raises(NotDelivered, match="takeover"):
        await run.call("pay", {"cents": 1})
    await run.takeover()
    reply.set()

    async def reply_has_arrived():
        return (await run.status()).usage.steps

    await until(reply_has_arrived)
    assert not (await run.call("pay", {"cents": "lots"})).ok
    assert not (await run.call("ask_user", {"question": "?"})).ok
    assert (await run.call("pay", {"cents": 500})).text == "paid 500"
    await run.resume("I paid 500 myself.")
    await finished(run)
    told = stack.model.requests[-1]
    assert ledger(stack) == ["500"] and "Not run" in told.results[0]
    assert "paid 500" in told.text and told.text.endswith("I paid 500 myself.")
    assert any(note.startswith("takeover by ") for note in await notes(run))
    assert str((await run.story()).steps[1].timeline[0]).startswith("takeover")
    assert [bool(each.who) for each in (await run.story()).steps[1].calls] == [False, True, True, True]


async def test_a_person_can_finish_with_their_own_answer(stack):
    stack.model.replies(say("").held())
    await stack.serve()
    run = await stack.submit()
    await run.takeover()
    await run.finish("It is 42.")
    status = await finished(run)
    assert (status.status, status.answer) == ("completed", "It is 42.")
    for command in (run.stop(), run.takeover(), run.steer("x"), run.approve(), run.resume()):
        with pytest.raises(NotDelivered, match="Not delivered"):
            await command


async def test_a_message_that_arrives_with_the_final_answer_is_not_lost(stack):
    reply = threading.Event()
    stack.model.replies(say("first").held(reply), "second")
    await stack.serve()
    run = await stack.submit()
    await until(lambda: stack.model.requests)
    await run.steer("one")
    await run.steer("two")
    reply.set()
    assert (await run.wait()).answer == "second"
    assert stack.model.requests[-1].messages[-1]["content"] == "one\n\ntwo"


async def test_no_message_is_lost_at_continue_as_new(stack):
    def script(request):
        return "done" if "message 39." in request.text else call("page", number=request.turn)

    stack.model.script = script
    await stack.serve(tools=[page], timing={"continue_after_events": 20}, model={"context_window": 200_000})
    run = await stack.submit(steps=1000)
    for number in range(40):
        await run.steer(f"message {number}.")
        if number % 5 == 4:  # Five messages and a step make more history than one execution may have.
            await until(lambda: any(f"message {number}." in each.text for each in stack.model.requests[-1:]))  # noqa: B023
    await finished(run)
    said = [line for line in stack.model.requests[-1].text.splitlines() if line.startswith("message")]
    assert said == [f"message {number}." for number in range(40)]
    assert len(await histories(stack, run.id)) > 2


async def test_a_flood_of_large_messages_is_taken_in_parts(stack):
    stack.model.replies("done")
    run = await stack.submit()
    for number in range(40):
        await (await handle(stack, run.id)).signal("steer", f"{number}:" + "x" * 63_000)
    await stack.serve(model={"context_window": 2_000_000})
    await finished(run)
    assert stack.model.requests[-1].text.count("x" * 63_000) == 40


@pytest.mark.parametrize("slow", [say("").held(), call("terminal", command="touch began; sleep 100")])
async def test_steer_now_interrupts_the_step(stack, slow):
    stack.model.in_order(slow, "done")
    await stack.serve()
    run = await stack.submit()
    await until(lambda: (stack.folder / "began").exists() if slow.calls else stack.model.requests)
    await run.steer("Never mind.", now=True)
    assert (await run.wait()).answer == "done"
    assert stack.model.requests[-1].text.endswith("Never mind.")


async def test_stop_ends_a_commands_whole_process_group(stack):
    stack.model.replies(call("terminal", command=f"sleep 100 & echo $! {SPACE} > pid; echo begun; wait"), "done")
    await stack.serve()
    run = await stack.submit()
    pid = await pid_in(stack.folder / "pid")
    await run.stop()
    assert (await finished(run)).status == "stopped"
    await until(lambda: is_gone(pid))
    await run.resume()
    await finished(run)
    assert "begun" in stack.model.requests[-1].results[0] and "A person ended" in stack.model.requests[-1].results[0]


async def test_a_question_waits_for_its_answer(stack):
    stack.model.replies(call("ask_user", question="Cash or credit?"), "done")
    await stack.serve()
    run = await stack.submit()
    assert "Cash or credit?" in (await waiting_for(run, "question")).detail
    await run.resume("Credit")
    await finished(run)
    assert stack.model.requests[-1].results == ["Credit"]


async def test_sleep_is_a_timer_that_a_message_cuts_short(stack):
    stack.model.replies(call("sleep", seconds=0.1), call("sleep", seconds=86400), "done")
    await stack.serve(tools=["sleep"])
    run = await stack.submit()

    async def sleeps_long():
        status = await run.status()
        return status.usage.steps == 2 and "Sleeping until" in status.detail

    await until(sleeps_long)
    await run.steer("Wake up")
    await finished(run)
    assert stack.model.requests[-1].results == ["Slept.", "Woken early by a message."]


async def test_approvals_are_answered_in_any_order_and_run_in_the_models(stack):
    stack.model.replies(call("pay", cents=1) + call("pay", cents=2) + call("pay", cents=3), "done")
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    run = await stack.submit()
    status = await waiting_for(run, "approval")
    assert [(each.call, each.arguments) for each in status.pending] == [(f"1.{n}", {"cents": n}) for n in (1, 2, 3)]
    assert status.detail.startswith(f"pay needs approval: perdure approve {run.id} 1.1")
    for untimely in (run.approve(), run.approve("9.9"), run.resume()):
        with pytest.raises(NotDelivered):
            await untimely
    await run.approve("1.3", arguments={"cents": "plenty"})
    assert "edit was refused" in (await waiting_for(run, "approval")).detail
    await run.approve("1.3", arguments={"cents": 30})
    await run.deny("1.2", reason="Too much")
    assert ledger(stack) == []
    await run.approve("1.1")
    await finished(run)
    _, denied, edited = stack.model.requests[-1].results
    assert ledger(stack) == ["1", "30"] and "Too much" in denied and "changed the arguments" in edited


async def test_an_approval_covers_one_call_unless_it_is_for_always(engine):
    @tool(approval=lambda cents, **_: cents > 5000)
    def refund(cents: int, note: str = "") -> str:
        return f"refunded {cents}"

    long = "n" * 10_000
    engine.model.replies(*(call("refund", cents=c, note=long) for c in (10, 9000, 9000, 9001)), "done")
    await engine.serve(tools=[refund], model={"context_window": 100_000})
    run = await engine.submit()
    [pending] = (await waiting_for(run, "approval")).pending
    assert (pending.call, pending.arguments["note"]) == ("2.1", long)
    await run.approve()
    assert (await run.wait()).pending[0].call == "3.1"
    await run.approve(always=True)
    assert (await run.wait()).answer == "done"


async def test_an_approval_sent_before_the_call_existed_approves_nothing(stack):
    reply = threading.Event()
    stack.model.replies(call("pay", cents=1).held(reply), "done")
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    run = await stack.submit()
    await until(lambda: stack.model.requests)
    await (await handle(stack, run.id)).signal("approve")
    reply.set()
    await waiting_for(run, "approval")
    assert ledger(stack) == []


async def test_a_completed_run_takes_a_follow_up(stack):
    stack.model.replies("first", "second")
    await stack.serve()
    run = await stack.submit()
    await finished(run)
    await run.resume("And then?")
    status = await run.wait()
    assert (status.answer, status.usage.steps) == ("second", 2)
    assert [message["content"] for message in stack.model.requests[-1].messages[1:]] == [
        "Do the task.",
        "first",
        "And then?",
    ]


async def test_a_fork_goes_on_from_an_earlier_step_and_lists_later_effects(stack):
    def script(request):
        if request.text.endswith("Pay less."):
            return call("pay", cents=5)
        return [call("page", number=1), call("pay", cents=900), say("done")][request.turn]

    stack.model.script = script
    await stack.serve(tools=[page, pay])
    run = await stack.submit()
    await finished(run)
    with pytest.raises(PerdureError, match="has 3 steps"):
        await run.fork(4)
    forked = await run.fork(1, "Pay less.")
    assert [(effect.id, effect.arguments) for effect in forked.later_effects] == [("2.1", {"cents": 900})]
    assert (await finished(forked.run)).usage.steps == 2
    assert ledger(stack) == ["900", "5"] and "paid 900" not in stack.model.requests[-1].results
    assert (await run.status()).usage.steps == 3
    await finished((await run.fork(1)).run)
    assert ledger(stack) == ["900", "5", "900"]


async def test_a_fork_does_not_list_calls_that_never_ran(engine):
    engine.model.replies(call("pay", cents="lots") + call("pay", cents=1) + call("pay", cents=2), "done")
    await engine.serve(tools=[pay], guard={"approve": ["pay"]})
    await waiting_for(run := await engine.submit(), "approval")
    await run.deny("1.2")
    await run.approve("1.3")
    await finished(run)
    assert [effect.id for effect in (await run.fork(0)).later_effects] == ["1.3"]
    taken = await run.fork(0, id=run.id)
    assert (taken.run.is_new, taken.later_effects) == (False, [])
    with pytest.raises(PerdureError, match="over the limit of 64,000"):
        await run.fork(0, "x" * 64_001)


async def test_every_signal_works_from_temporals_own_cli_and_bad_ones_do_no_harm(stack, temporal_server):
    @tool
    def unsure() -> str:
        raise OutcomeUnknown

    async def signal(run, name, *inputs):
        argv = ["workflow", "signal", "--address", temporal_server.address, "-w", run.id, "--name", name]
        argv += [part for each in inputs for part in ("--input", json.dumps(each))]
        process = await asyncio.create_subprocess_exec(await asyncio.to_thread(program, *TEMPORAL), *argv)
        assert await process.wait() == 0

    steps = [call("pay", cents=1) + call("pay", cents=2), call("unsure"), call("ask_user", question="?")]
    stack.model.replies(*steps, say("").held())
    await stack.serve(tools=[pay, unsure, "ask"], guard={"approve": ["pay"]})
    run = await stack.submit()
    await waiting_for(run, "approval")
    workflow = await handle(stack, run.id)
    for name in ("stop", "takeover", "resume", "steer", "approve", "deny", "resolve", "finish", "call", "nonsense"):
        for payloads in ([7], ["a", "b"], [{"bogus": 1}], [[1]], [b"\x00"], [{"text": 5, "call": 5}], ["x" * 70_000]):
            await workflow.signal(name, args=payloads)
    for untimely in ("resume", "approve", "deny", "resolve", "steer", "finish"):
        await workflow.signal(untimely)
    assert len((await workflow.query("status"))["pending"]) == 2
    await signal(run, "deny", {"call": "1.2", "reason": "No"})
    await signal(run, "steer", "A note")
    await signal(run, "approve")
    await waiting_for(run, "unknown_effect")
    await signal(run, "approve", "1.1")
    await signal(run, "resolve", {"happened": "It did"})
    await waiting_for(run, "question")
    await signal(run, "resume", "Yes")
    await until(lambda: len(stack.model.requests) == 4)
    await signal(run, "takeover")
    await signal(run, "takeover")
    await waiting_for(run, "takeover")
    await signal(run, "finish", "Mine")
    assert (await finished(run)).answer == "Mine" and ledger(stack) == ["1"]
    assert "A note" in stack.model.requests[-1].text and "It did" in stack.model.requests[-1].text
    other = await stack.submit()
    await signal(other, "stop")
    assert (await finished(other)).status == "stopped"


async def test_a_halt_mark_counts_even_if_its_signal_never_comes(stack):
    stack.model.script = pages(1000)
    await stack.serve(tools=[page])
    run = await stack.submit(steps=1000)
    runs = stack.client.backend.store.runs
    runs.halt([runs.find(run.id).uid], Stop(id="lost"))
    assert (await finished(run)).status == "stopped"


@pytest.mark.parametrize("events", [25, 2000], ids=["at continue-as-new", "in one history"])
async def test_a_webhook_hears_of_each_wait_once(stack, events):
    posts = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, args=(0.02,), daemon=True).start()
        # With two reads first, the save before the first wait is what makes the history long.
        reads = call("page", number=1) + call("page", number=2)
        stack.model.replies(reads + call("pay", cents=1), call("ask_user", question="?"), "done")
        url, timing = f"http://127.0.0.1:{hook.server_port}", {"continue_after_events": events}
        await stack.serve(
            tools=[page, pay, "ask"],
            guard={"approve": ["pay"]},
            notify=[{"url": url, "on": ["waiting"]}],
            timing=timing,
        )
        run = await stack.submit()
        await until(lambda: posts)
        await run.steer("Still waiting")
        await run.approve()
        await until(lambda: len(posts) > 1)
        hook.shutdown()
    assert [post["waiting_for"] for post in posts] == ["approval", "question"]
    assert f"perdure approve {run.id} 1.3" in posts[0]["detail"]


async def test_a_dead_webhook_does_not_hold_up_the_run(stack):
    stack.model.replies(call("ask_user", question="?"), "done")
    await stack.serve(notify=[{"url": f"http://127.0.0.1:{free_port()}"}])
    run = await stack.submit()
    await waiting_for(run, "question")
    await run.resume("Yes")
    await finished(run)
    [history] = await histories(stack, run.id)
    assert not any(event.HasField("activity_task_failed_event_attributes") for event in history.events)
