"""Load only makes work queue, and rare heartbeats do not slow a stop."""

import asyncio
import threading
import time

import pytest
from temporalio.bridge.worker import Worker as BridgeWorker
from temporalio.client import WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from perdure.activities import adoption
from perdure.client import backend
from perdure.protocol.state import Timing
from perdure.testing import call, say, until
from tests.helpers import SPACE, finished, handle, is_gone, lose_attempts, pid_in

NEVER = {"heartbeat": 3600}


@pytest.mark.parametrize(("signal", "payload"), [("stop", "Enough"), ("steer", {"text": "Not that", "now": True})])
async def test_a_signal_from_temporals_own_tools_ends_a_request_between_heartbeats(stack, signal, payload):
    stack.model.in_order(say("").held(), "done")
    await stack.serve(timing=NEVER)
    run = await stack.submit()
    await until(lambda: stack.model.requests)
    await (await handle(stack, run.id)).signal(signal, payload)
    await until(lambda: stack.model.requests[0].hung_up_at)
    assert (await finished(run)).status == {"stop": "stopped", "steer": "completed"}[signal]


async def test_a_stop_ends_a_command_between_heartbeats(stack):
    stack.model.replies(call("terminal", command=f"echo $$ {SPACE} > pid; sleep 600", timeout=600))
    await stack.serve(timing=NEVER)
    run, file = await stack.submit(), stack.folder / "pid"
    pid = await pid_in(file)
    await (await handle(stack, run.id)).signal("stop")
    await finished(run)
    assert is_gone(pid)


async def test_a_request_that_was_taken_for_lost_is_not_repeated_while_its_retry_queues(stack, monkeypatch):
    monkeypatch.setattr(adoption, "_UNFINISHED_SECONDS", 0.05)
    go_on = threading.Event()
    stack.model.script = lambda _: say("done").held(go_on)
    await stack.serve(timing={"heartbeat": 1}, worker={"slots": 1})
    runs = [await stack.submit("first")]
    await until(lambda: stack.model.requests)
    runs += [await stack.submit(f"queued {number}") for number in range(2)]
    await lose_attempts(stack, runs[0].id)
    time.sleep(1.5)  # A worker that has been frozen asks Temporal whether its attempts still count.
    await asyncio.sleep(1)
    go_on.set()
    assert [(await finished(run)).answer for run in runs] == ["done"] * 3
    assert len(stack.model.requests) == 3


@pytest.fixture
def kept(monkeypatch):
    """Gives the names of the activities whose work the worker still holds."""
    holders, init = [], adoption.Adoptable.__init__
    monkeypatch.setattr(adoption.Adoptable, "__init__", lambda self: (holders.append(self), init(self))[1])
    return lambda: [
        work.info.activity_type for each in holders for works in each._by_execution.values() for work in works.values()
    ]


async def test_a_reply_that_temporal_never_got_is_kept_while_temporal_is_too_busy_to_be_asked(stack, monkeypatch):
    async def lose_the_first_reply(worker, completion):
        if b'"verdict":"answer"' in completion.result.completed.result.data and not lost:
            lost.append(completion)
            await until(lambda: len(asked) > 2)
            completion.result.will_complete_async.SetInParent()  # The attempt is left to time out.
        await complete(worker, completion)

    async def too_busy(workflow, **options):
        if asyncio.current_task().get_coro().__name__ != "_expire":
            return await describe(workflow, **options)
        asked.append(workflow.id)
        raise RPCError("too busy", RPCStatusCode.RESOURCE_EXHAUSTED, b"")

    lost, asked, complete, describe = [], [], BridgeWorker.complete_activity_task, WorkflowHandle.describe
    monkeypatch.setattr(BridgeWorker, "complete_activity_task", lose_the_first_reply)
    monkeypatch.setattr(WorkflowHandle, "describe", too_busy)
    monkeypatch.setattr(adoption, "_FINISHED_SECONDS", 0.05)
    monkeypatch.setattr(Timing, "last_resort", 1)
    stack.model.replies("done")
    await stack.serve(timing={"heartbeat": 1}, worker={"slots": 1})
    assert ((await stack.run()).answer, len(lost), len(stack.model.requests)) == ("done", 1, 1)


async def test_a_worker_lets_go_of_results_as_soon_as_the_run_has_moved_on(stack, monkeypatch, kept):
    monkeypatch.setattr(adoption, "_FINISHED_SECONDS", 3600)
    both = call("write_file", path="a.txt", content="a") + call("write_file", path="b.txt", content="b")
    stack.model.replies(both, say("").held())
    await stack.serve()
    await stack.submit()
    await until(lambda: len(stack.model.requests) == 2)
    assert kept() == ["ask_model"]


async def test_a_worker_lets_go_of_the_last_result_of_a_run_that_waits(stack, monkeypatch, kept):
    monkeypatch.setattr(adoption, "_FINISHED_SECONDS", 0.05)
    stack.model.replies(call("ask_user", question="Go on?"))
    await stack.serve(tools=["ask"])
    assert (await stack.run()).waiting_for == "question"
    await until(lambda: not kept())


async def test_a_waiter_with_no_long_poll_to_spare_sees_the_ending_in_the_store(stack, monkeypatch):
    monkeypatch.setattr(stack.client.backend, "_long_polls", asyncio.Semaphore(0))
    stack.model.replies("done")
    await stack.serve()
    assert (await stack.run()).answer == "done"


async def test_a_crowd_of_submits_queues_in_the_client_and_a_command_passes_it(stack, monkeypatch):
    async def held(client, store, row, signal):
        if not signal:
            starting.append(row.id)
            await go.wait()
        await start_workflow(client, store, row, signal)

    stack.model.replies("done", "again")
    await stack.serve()
    await finished(earlier := await stack.submit())
    starting, go, start_workflow = [], asyncio.Event(), backend.start_workflow
    monkeypatch.setattr(backend, "start_workflow", held)
    ids = [f"{stack.name}-{number}" for number in range(backend.MAX_STARTS + 2)]
    crowd = asyncio.gather(*(stack.submit(id=each) for each in ids))
    await until(lambda: all(map(stack.client.backend.store.runs.find, ids)))
    await earlier.resume("Once more.")
    assert (await finished(earlier)).answer == "again"
    assert len(starting) == backend.MAX_STARTS
    go.set()
    assert {(await finished(run)).answer for run in await crowd} == {"done"}
