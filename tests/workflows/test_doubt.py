"""An effect is neither repeated nor cut halfway, and an error that leaves it in doubt says so."""

import asyncio
import threading
from datetime import timedelta

import httpx2
import pytest
from temporalio.common import RetryPolicy

from perdure import ToolError, tool
from perdure.engine import open_run
from perdure.protocol.prompts import MAY_HAVE_HAPPENED, PARTLY_DONE, UNANSWERED
from perdure.store.claims import Claims
from perdure.testing import call, say, until
from tests.helpers import finished, ledger, page, pay

SLOW_PAY = """
    import time
    from pathlib import Path
    from perdure import tool

    @tool
    def pay() -> str:
        Path("paying").touch()
        while Path("hold").exists():
            time.sleep(0.02)
        return "paid"
"""


async def start_with_retries(stack, task, timeout):
    temporal = (await stack.client.backend.connection()).client
    return await temporal.start_workflow(
        "AgentRun",
        {"task": task},
        id=stack.name,
        task_queue=stack.name,
        run_timeout=timedelta(seconds=timeout),
        retry_policy=RetryPolicy(initial_interval=timedelta(seconds=0.1), backoff_coefficient=1),
    )


async def test_only_the_tools_own_word_rules_its_effect_out(engine):
    @tool
    def send(fault: str) -> str:
        if fault == "gateway":
            httpx2.Response(504, request=httpx2.Request("POST", "http://bank.invalid")).raise_for_status()
        if fault == "bug":
            return {}["receipt"]
        raise {"said": ToolError, "raised": ValueError}[fault]("No such order.")

    engine.model.replies(
        sum((call("send", fault=each) for each in ("gateway", "bug", "said", "raised")), say("")), "ok"
    )
    await engine.serve(tools=[send], guard={"on_unknown_effect": "tell_model"})
    await engine.run()
    assert [MAY_HAVE_HAPPENED in each for each in engine.model.requests[-1].results] == [True, True, False, False]


async def test_a_script_that_fails_after_a_call_says_that_the_call_stands(engine):
    engine.model.replies(call("execute_code", code="pay(5)\n1 / 0"), "done")
    await engine.serve(tools=[pay, "code"])
    await engine.run()
    assert PARTLY_DONE in engine.model.requests[-1].results[0]


@pytest.mark.parametrize("events", [2000, 20], ids=["in one history", "after continue-as-new"])
async def test_a_callers_retry_goes_on_from_the_stored_state(stack, events):
    def script(request):
        if request.turn < 3:
            return call("page", number=request.turn)
        # A model that is asked again words its call anew, so that no claim covers it.
        return call("pay", cents=len(stack.model.requests)) if request.turn == 3 else call("ask_user", question="?")

    stack.model.script = script
    await stack.serve(tools=[page, pay, "ask"], timing={"continue_after_events": events})
    workflow = await start_with_retries(stack, "Pay", timeout=4)
    run, runs = stack.client.run(stack.name), stack.client.backend.store.runs

    async def has_been_retried_while_waiting():
        described = await workflow.describe()
        row = runs.find(run.id)
        return row and row.status.waiting_for and row.updated_at < described.start_time.timestamp() and row

    try:
        before = await until(has_been_retried_while_waiting)
        await until(lambda: (row := runs.find(run.id)).order > before.order and row.status.waiting_for)
        assert len(ledger(stack)) == 1
    finally:
        await workflow.terminate()


async def test_a_call_of_an_ended_workflow_cannot_start_once_the_next_has_looked_for_it(stack, monkeypatch):
    is_held_up, has_looked, has_asked = threading.Event(), threading.Event(), threading.Event()
    acquire, look = Claims.acquire, open_run._calls_under_way

    def acquire_late(*given, **options):
        is_held_up.set()
        has_looked.wait(60)
        claim = acquire(*given, **options)
        has_asked.set()
        return claim

    def look_just_before(*given):
        calls = look(*given)
        has_looked.set()
        has_asked.wait(60)
        return calls

    monkeypatch.setattr(Claims, "acquire", acquire_late)
    monkeypatch.setattr(open_run, "_calls_under_way", look_just_before)
    stack.model.script = lambda request: "done" if set(request.results) - {UNANSWERED} else call("pay", cents=5)
    await stack.serve(tools=[pay])
    run = await stack.submit()
    await until(is_held_up.is_set)
    await (await stack.client.backend.connection()).client.get_workflow_handle(run.id).terminate()
    await run.resume()
    assert ((await finished(run)).answer, len(ledger(stack))) == ("done", 1)


async def test_a_read_that_a_callers_timeout_cuts_off_is_reported_to_the_model(stack):
    @tool(effect="read")
    async def look() -> None:
        await asyncio.Event().wait()

    stack.model.script = lambda request: request.results[0] if request.results else call("look")
    await stack.serve(tools=[look])
    workflow = await start_with_retries(stack, "Look", timeout=3)
    assert (await workflow.result())["answer"] == UNANSWERED


async def test_an_idempotent_write_that_is_past_its_timeout_lands_before_the_next(stack):
    written, go_on = [], threading.Event()

    @tool(effect="idempotent", timeout=0.1)
    def put(context, value: str) -> None:
        if value == "old" and context.attempt == 1:
            context.stopped.wait(60)
            go_on.wait(2)  # Time enough for a retry and the next write to overtake it, if they could.
        written.append(value)

    stack.model.replies(call("put", value="old"), call("put", value="new"), "done")
    await stack.serve(tools=[put])
    await stack.run()
    go_on.set()
    await until(lambda: len(written) >= 3)
    assert written[-1] == "new"


async def test_a_failed_renewal_never_ends_a_call(stack, monkeypatch):
    failures = []

    def fail(*_):
        failures.append(1)
        raise RuntimeError("no renewal")

    @tool
    async def transfer() -> str:
        await until(lambda: len(failures) > 1)
        return "debited and credited"

    monkeypatch.setattr(Claims, "renew", fail)
    stack.model.replies(call("transfer"), lambda request: request.results[0])
    await stack.serve(tools=[transfer])
    assert (await stack.run()).answer == "debited and credited"


@pytest.mark.parametrize("signals", [1, 2])
async def test_sigterm_lets_a_once_call_outlast_the_drain_unless_a_second_one_comes(stack, signals):
    stack.write_agent('tools = ["tools.py"]\n[timing]\nheartbeat = 2', SLOW_PAY)
    (stack.folder / "quick.py").write_text(
        "from perdure.protocol.state import Timing\n"
        "Timing.model_fields['drain'].default = 0.1\n"
        "Timing.model_rebuild(force=True)\n"
        "from perdure.cli import main\n"
        "main()"
    )
    (stack.folder / "hold").touch()
    stack.model.replies(call("pay"), lambda request: request.results[0])
    worker = await stack.spawn("quick.py", "worker").ready()
    run = await stack.submit()
    await until((stack.folder / "paying").exists)
    worker.process.terminate()
    await until(lambda: "Letting pay finish" in worker.log.read_text() or worker.process.poll() is not None)
    if signals == 2:
        worker.process.terminate()
        await worker.exited()
    (stack.folder / "hold").unlink()
    await worker.exited()
    await stack.start_worker()
    status = await run.wait(60)
    assert (status.answer or status.waiting_for) == ("paid" if signals == 1 else "unknown_effect")


async def test_a_call_whose_tool_was_removed_is_settled_from_its_claim(stack):
    stack.write_agent('tools = ["tools.py"]\n[timing]\nheartbeat = 2', SLOW_PAY)
    (stack.folder / "hold").touch()
    stack.model.replies(call("pay"), "done")
    worker = await stack.start_worker()
    run = await stack.submit()
    await until((stack.folder / "paying").exists)
    worker.kill()
    await run.stop()
    await stack.serve(tools=[page], timing={"heartbeat": 2})
    assert "not known whether pay" in (await finished(run)).detail
