"""A run that is reset, terminated or signalled behind the client's back."""

import threading

import pytest
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from perdure import OutcomeUnknown, tool
from perdure.store.runs import Runs
from perdure.testing import call, say, until
from tests.helpers import finished, handle, histories, ledger, pay, waiting_for


async def reset(stack, run, *, after=None):
    """To the first workflow task or, with `after`, to the one that follows that activity."""
    [history] = await histories(stack, run.id)
    scheduled = {e.activity_task_scheduled_event_attributes.activity_type.name: e for e in reversed(history.events)}
    tasks = [e.event_id for e in history.events if e.HasField("workflow_task_completed_event_attributes")]
    request = ResetWorkflowExecutionRequest(
        namespace="default",
        workflow_execution={"workflow_id": run.id},
        workflow_task_finish_event_id=next(task for task in tasks if not after or task > scheduled[after].event_id),
        reset_reapply_exclude_types=["RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL"],
        request_id=run.id,
    )
    await (await stack.client.backend.connection()).client.workflow_service.reset_workflow_execution(request)


async def test_a_result_that_was_recorded_is_used_after_a_reset(stack):
    stack.model.replies(call("pay", cents=5), "done")
    await stack.serve(tools=[pay])
    await finished(run := await stack.submit())
    await reset(stack, run)
    await until(lambda: len(stack.model.requests) == 4)
    assert (await finished(run)).answer == "done" and ledger(stack) == ["5"]
    assert stack.model.requests[-1].results == ["paid 5"]


async def test_after_a_reset_a_child_with_another_task_does_not_get_the_old_answer(stack):
    fruit = ["pears", "apples"]

    def script(request):
        if "delegate_task" not in request.tools:
            return f"about {request.messages[1]['content']}"
        return request.results[0] if request.results else call("delegate_task", task=fruit.pop())

    stack.model.script = script
    await stack.serve(tools=["delegate"])
    run = await stack.submit()
    assert (await finished(run)).answer == "about apples"
    await reset(stack, run)
    await until(lambda: not fruit)
    assert (await finished(run)).answer == "about pears"


async def test_a_run_that_is_reset_into_a_wait_says_so_and_can_be_answered(stack):
    stack.model.replies(call("pay", cents=5), "done")
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    await waiting_for(run := await stack.submit(), "approval")
    await run.deny()
    await finished(run)
    await reset(stack, run, after="save")
    assert (await run.wait(60)).waiting_for == "approval"
    await run.approve()
    assert (await finished(run)).answer == "done" and ledger(stack) == ["5"]


@pytest.mark.parametrize("how", ["cancel", "terminate"])
async def test_a_run_that_is_ended_in_temporal_says_so_and_can_go_on(stack, how):
    stack.model.in_order(call("pay", cents=1), say("").held(), "done")
    await stack.serve(tools=[pay])
    run = await stack.submit()
    await until(lambda: len(stack.model.requests) == 2)
    await getattr(await handle(stack, run.id), how)()
    assert (await finished(run)).status == "stopped"
    await run.resume()
    status = await run.wait()
    assert (status.answer, status.usage.steps, stack.model.requests[-1].results) == ("done", 2, ["paid 1"])


@pytest.mark.parametrize("is_known", [True, False])
async def test_a_call_under_way_at_a_termination_is_settled_from_its_claim(stack, is_known):
    sent, go_on = [], threading.Event()

    @tool
    def send() -> str:
        sent.append(1)
        if go_on.wait(60) and is_known:
            return "sent"
        raise OutcomeUnknown

    stack.model.replies(call("send") + call("pay", cents=1), "done")
    await stack.serve(tools=[send, pay])
    run = await stack.submit()
    await until(lambda: sent)
    await (await handle(stack, run.id)).terminate()
    go_on.set()
    await run.resume()
    if not is_known:
        await waiting_for(run, "unknown_effect")
        await run.resolve(happened="sent")
    await finished(run)
    assert stack.model.requests[-1].results[0].startswith("sent") and (sent, ledger(stack)) == ([1], [])


async def test_an_ending_that_a_signal_overtakes_does_not_stay_in_the_store(stack, monkeypatch):
    saved, signalled, save = threading.Event(), threading.Event(), Runs.save

    def save_and_linger(runs, at, state, status, *rest):
        run = save(runs, at, state, status, *rest)
        if status.finished:
            saved.set()
            signalled.wait(60)
        return run

    monkeypatch.setattr(Runs, "save", save_and_linger)
    stack.model.replies("first", say("").held())
    await stack.serve()
    run = await stack.submit()
    await until(saved.is_set)
    await (await handle(stack, run.id)).signal("steer", "One more thing")
    signalled.set()
    await until(lambda: len(stack.model.requests) == 2)
    assert [(status.status, status.answer) for status in await stack.client.list()] == [("running", None)]
