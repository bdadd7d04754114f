"""No wait lasts longer than its deadline, and time never approves."""

import pytest

from perdure import NotDelivered
from perdure.protocol.activities import ReviewResult
from perdure.protocol.state import Call, Hold
from perdure.protocol.transcript import Result
from perdure.testing import call, error, until
from perdure.workflows.rules import deadlines, replies
from perdure.workflows.rules.moves import AskModel, next_move
from perdure.workflows.rules.status import status_of
from tests.helpers import finished, ledger, notes, pay, waiting_for
from tests.rules import end_call, new_state, reply, send, step
from tests.unattended.receiver import Receiver

ASKING = {"tools": [pay, "ask"], "guard": {"approve": ["pay"]}}


def waiting(since=1000, **rules):
    state = new_state(**rules)
    state.calls, state.occasion, state.since = [Call(id="1.1", tool="pay", state="approval")], "approval 1.1", since
    state.now = since
    return state


async def test_with_a_timeout_of_zero_nobody_is_asked_and_the_model_goes_on(stack):
    stack.model.replies(call("pay", cents=5), call("ask_user", question="Which?"), lambda request: str(request.results))
    await stack.serve(**ASKING)
    run = await stack.submit(wait_timeout=0)
    status = await run.wait(60)
    assert (status.status, ledger(stack)) == ("completed", [])
    assert "Nobody answered within 0 seconds" in status.answer and "No answer came" in status.answer
    assert [event async for event in run.events() if event.kind == "wait"] == []


async def test_a_deadline_that_passes_with_no_worker_denies_and_a_late_approval_is_refused(stack):
    stack.model.replies(call("pay", cents=5), call("pay", cents=6), "done")
    stack.write_agent('tools = ["tools.py"]\nguard = { approve = ["pay"] }', "from tests.helpers import pay")
    worker = await stack.start_worker()
    run = await stack.submit(wait_timeout=2)
    first = await anext(event async for event in run.events() if event.kind == "wait")
    worker.kill()
    assert (first.status.deadline - first.status.waiting_since).total_seconds() == pytest.approx(2, abs=0.01)
    assert "The deadline is" in first.status.detail
    await stack.start_worker()
    assert ((await finished(run)).answer, ledger(stack)) == ("done", [])
    assert sum("deadline" in note for note in await notes(run)) == 2
    with pytest.raises(NotDelivered):
        await run.approve("1.1")


async def test_an_answer_in_time_counts_and_the_flag_overrides_the_agent(stack):
    stack.model.replies(call("pay", cents=5), "done")
    await stack.serve(tools=[pay], guard={"approve": ["pay"], "wait_timeout": 0})
    run = await stack.submit(wait_timeout="1h")
    await waiting_for(run, "approval")
    await run.takeover()
    assert (await waiting_for(run, "takeover")).deadline is None
    await run.resume()
    await waiting_for(run, "approval")
    await run.approve()
    assert ((await finished(run)).answer, ledger(stack)) == ("done", ["5"])


async def test_a_child_has_its_parents_deadline(stack):
    def script(request):
        is_child = "Pay" in request.messages[1]["content"]
        return (
            request.results[0]
            if request.results
            else call("pay", cents=5)
            if is_child
            else call("delegate_task", task="Pay")
        )

    stack.model.script = script
    await stack.serve(tools=[pay, "delegate"], guard={"approve": ["pay"]})
    assert "Nobody answered" in (await stack.run(wait_timeout=0)).answer


async def test_an_outage_ends_the_run_at_its_deadline_and_resume_asks_the_model_again(stack):
    stack.model.replies(error(401))
    await stack.serve()
    status = await finished(run := await stack.submit(wait_timeout=0.5))
    assert (status.status, "the wait for provider passed its deadline" in status.cause) == ("stopped", True)
    asked = len(stack.model.requests)
    await run.resume()
    await finished(run)
    assert len(stack.model.requests) > asked


WAITS = {
    "stall": lambda state: step(state, result=Result()),
    "budget": lambda state: state.budget.update(steps=0),
    "unknown_effect": lambda state: step(state, verdict="unknown"),
    "provider": lambda state: reply(state, verdict="unavailable", text="refused", denied=True),
}


@pytest.mark.parametrize("reason", WAITS)
def test_other_waits_end_the_run_and_resume_returns_to_them(reason):
    (state := new_state(stall_steps=1, on_exhausted="wait", wait_timeout=0)).now = 1000
    WAITS[reason](state)
    for _ in range(2):
        assert deadlines.is_overdue(state)
        deadlines.expire(state)
        assert status_of(state).status == "stopped"
        assert f"the wait for {reason} passed its deadline" in status_of(state).cause
        send(state, "resume")
        assert (next_move(state) == AskModel()) == (reason == "provider")
        if reason == "provider":
            WAITS[reason](state)
        if reason == "unknown_effect":  # Its claim is looked at again.
            end_call(state, verdict="unknown")


def test_advice_moves_a_run_on_whose_stall_had_passed_its_deadline():
    WAITS["stall"](state := new_state(stall_steps=1, wait_timeout=0))
    deadlines.expire(state)
    send(state, "resume", text="Just answer")
    assert next_move(state) == AskModel()
    reply(state, verdict="answer", text="done")
    replies.take_review(state, ReviewResult(verdict="accept"))
    assert status_of(state).answer == "done"


def test_an_outage_is_one_wait_however_often_the_model_is_tried():
    state = waiting(wait_timeout=60)
    state.calls, state.hold, state.route.down_since = [], Hold(reason="provider", may_pass=True), 950
    assert status_of(state).deadline.timestamp() == 1010


def test_reminders_keep_their_rhythm_and_missed_ones_count_as_one():
    state = waiting(remind_every=60, wait_timeout=400, notifies=True)
    assert (deadlines.due_reminder(state), deadlines.next_alarm(state, "approval")) == (None, 1060)
    state.now = 1250
    assert deadlines.due_reminder(state) == 4
    state.reminded_at = state.now
    assert (deadlines.due_reminder(state), deadlines.next_alarm(state, "approval")) == (None, 1300)
    state.reminded_at = state.now = 1360
    assert deadlines.next_alarm(state, "approval") == 1400
    assert deadlines.next_alarm(waiting(remind_every=60), "approval") is None  # Nobody would hear.


async def test_run_without_a_terminal_stays_until_the_deadline(stack):
    stack.model.replies(call("ask_user", question="Which?"), lambda request: request.results[0])
    stack.write_agent()
    done = await stack.command("run", "Go", "--wait-timeout", "3s")
    assert (done.returncode, done.stdout[:31]) == (0, "No answer came within 3 seconds")
    refused = await stack.command("submit", "Go", "--wait-timeout", "soon")
    assert refused.returncode == 2 and "not a duration" in refused.stderr


async def test_a_wait_is_announced_again_until_it_is_answered(stack):
    stack.model.replies(call("pay", cents=5), "done")
    with Receiver() as hook:
        await stack.serve(tools=[pay], guard={"approve": ["pay"], "remind_every": 0.5}, notify=[{"url": hook.url}])
        run = await stack.submit()
        await until(lambda: len({post.id for post in hook.posts}) >= 3)
        await run.approve()
        assert (await finished(run)).answer == "done"
