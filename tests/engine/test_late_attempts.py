"""A frozen worker still receives tasks, and runs them when it thaws, however long after."""

import threading
from typing import get_type_hints

from temporalio.testing import ActivityEnvironment

from perdure import Agent
from perdure.activities import AgentActivities
from perdure.engine.runtime import AgentRuntime
from perdure.protocol.activities import OpenInput
from perdure.protocol.commands import TakeOver
from perdure.testing import call, until
from tests.helpers import finished, histories, ledger, page, pay, waiting_for


async def test_an_attempt_that_comes_after_the_run_has_moved_on_does_nothing(stack):
    settings = {"tools": [pay, page], "review": "strict", "context": {"keep_steps": 1}}
    store, reply = stack.client.backend.store, threading.Event()
    stack.model.replies(call("pay", cents=1).held(reply))
    await stack.serve(**settings)
    run = await stack.submit(steps=7)
    await until(lambda: stack.model.requests)
    row = store.runs.find(run.id)
    store.runs.halt([row.uid], TakeOver(id="mark"))  # So the payment is scheduled, and does not start.
    reply.set()
    await until(lambda: "mark" in store.runs.find(run.id).heard)
    await waiting_for(run, "takeover")
    steps = [call("page", number=n) for n in range(3)]
    stack.model.script = lambda r: '{"ok": true}' if not r.tools else steps.pop() if steps else "It is so [4.1]."
    await run.resume("I have paid it myself.")
    status, requests = await finished(run), len(stack.model.requests)

    [history] = await histories(stack, run.id)
    scheduled = [event.activity_task_scheduled_event_attributes for event in history.events]
    jobs = [(each.activity_type.name, each.input.payloads[0].data) for each in scheduled if each.input.payloads]
    jobs.append(("open_run", OpenInput(input=store.runs.input_of(row.uid), execution=row.execution, order=1).to_json()))
    assert {name for name, _ in jobs} >= {"ask_model", "run_call", "compact", "review", "save"}
    async with AgentRuntime.open(Agent(folder=stack.folder, **settings), store) as runtime:
        for name, data in jobs:
            activity = getattr(AgentActivities(runtime, searchable=False), name)
            await ActivityEnvironment().run(activity, get_type_hints(activity)["job"].model_validate_json(data))
    assert (ledger(stack), len(stack.model.requests), await run.status()) == ([], requests, status)
