import asyncio
import base64
import threading
import time
from itertools import pairwise

import pytest
from temporalio.client import WorkflowExecutionStatus, WorkflowFailureError
from temporalio.exceptions import ApplicationError

from perdure import ToolError, TryAgain, tool
from perdure.protocol.activities import BAD_INPUT
from perdure.testing import call, error, say, until
from perdure.workflows.start import parse_input
from tests.helpers import finished, handle, histories, ledger, page, pages, pay


async def test_a_run_feeds_results_back_and_ends_with_the_answer(stack):
    (stack.folder / "笔记.txt").write_text("预算是五千元")
    stack.model.replies(
        say("我看看。") + call("read_file", path="笔记.txt"), lambda request: f"答案：{request.results[0]}"
    )
    await stack.serve()
    status = await stack.run("预算是多少？")
    assert (status.status, status.answer, status.usage.steps) == ("completed", "答案：预算是五千元", 2)
    assert status.usage.input_tokens == sum(request.tokens for request in stack.model.requests)
    assert status.usage.usd is None


async def test_reads_run_together_and_writes_keep_their_order(stack):
    order, both = [], threading.Barrier(2, timeout=20)

    @tool(effect="read")
    def look(name: str) -> str:
        both.wait()
        order.append("look")
        return name

    @tool
    async def write(name: str, seconds: float) -> str:
        await asyncio.sleep(seconds)
        order.append(name)
        return name

    looks = call("look", name="a") + call("look", name="b")
    stack.model.replies(looks + call("write", name="x", seconds=0.3) + call("write", name="y", seconds=0), "done")
    await stack.serve(tools=[look, write])
    await stack.run()
    assert order == ["look", "look", "x", "y"]
    assert stack.model.requests[-1].results == ["a", "b", "x", "y"]


async def test_exceptions_and_empty_results_reach_the_model_at_once(engine):
    tries = []

    @tool(effect="read")
    def find(what: str) -> list:
        tries.append(what)
        if what == "exit":
            raise SystemExit(3)
        return [] if what == "nothing" else [1 / 0]

    engine.model.replies(call("find", what="nothing") + call("find", what="zero"), call("find", what="exit"), "done")
    await engine.serve(tools=[find])
    await engine.run()
    nothing, zero, exited = engine.model.requests[-1].results
    assert "Nothing was found" in nothing
    assert zero == "Error: ZeroDivisionError: division by zero"
    assert "SystemExit" in exited and "Try another way" in exited
    assert sorted(tries) == ["exit", "nothing", "zero"]


async def test_a_large_result_is_kept_whole_and_can_be_paged_and_searched(engine):
    @tool(effect="read")
    def dump() -> str:
        return "START " + "x" * 2_500_000 + " needle=42 " + "y" * 2_500_000 + " END"

    search, turn = (
        call("read_result", call="1.1", pattern=r"needle=\d+"),
        call("read_result", call="1.1", offset=2, limit=6),
    )
    engine.model.replies(call("dump"), search + turn, "done")
    await engine.serve(tools=[dump])
    assert (await engine.run()).status == "completed"
    shown, found, paged = engine.model.requests[-1].results
    assert shown.startswith("START") and shown.endswith("END") and "5,000,021" in shown and len(shown) < 5000
    assert "needle=42" in found
    assert paged.startswith("ART xx\n") and "offset=8" in paged


async def test_a_long_run_that_keeps_learning_continues_as_new_with_little_history_a_step(stack):
    stack.model.script = pages(49, size=2000)
    await stack.serve(tools=[page], timing={"continue_after_events": 200}, model={"context_window": 16_000})
    run = await stack.submit(steps=50)
    status = await finished(run)
    assert (status.status, status.usage.steps) == ("completed", 50)
    chain = await histories(stack, run.id)
    assert len(chain) >= 3
    assert sum(event.ByteSize() for history in chain for event in history.events) / 50 <= 4000


async def test_a_slow_sync_tool_heartbeats_by_itself(stack, monkeypatch):
    monkeypatch.setattr("perdure.protocol.state.Timing.last_resort", 3)
    attempts = []

    @tool(effect="read")
    def slow() -> str:
        attempts.append(1)
        time.sleep(4)
        return "slow"

    stack.model.replies(call("slow"), "done")
    await stack.serve(tools=[slow], timing={"heartbeat": 3})
    await stack.run()
    assert attempts == [1]


async def test_passing_faults_back_off_and_then_become_a_result(stack):
    times = []

    @tool(effect="read")
    def flaky() -> str:
        times.append(time.monotonic())
        raise ConnectionResetError("gone") if len(times) % 2 else TryAgain("busy")

    stack.model.replies(call("flaky"), "done")
    await stack.serve(tools=[flaky], timing={"retry": 0.1})
    await stack.run()
    gaps = [later - earlier for earlier, later in pairwise(times)]
    assert len(gaps) == 4 and all(gap >= least for gap, least in zip(gaps, (0.1, 0.2, 0.4, 0.8), strict=True))
    assert stack.model.requests[-1].results == ["Error: ConnectionResetError: gone"]


async def test_a_read_that_times_out_is_retried(stack):
    attempts = []

    @tool(effect="idempotent", timeout=0.2)
    async def sometimes() -> str:
        attempts.append(1)
        await asyncio.sleep(60 if len(attempts) == 1 else 0)
        return "at last"

    stack.model.replies(call("sometimes"), "done")
    await stack.serve(tools=[sometimes])
    await stack.run()
    assert (len(attempts), stack.model.requests[-1].results) == (2, ["at last"])


async def test_stop_closes_a_hanging_request_and_charges_it(stack):
    stack.model.replies(say("Let me think").held())
    await stack.serve()
    run = await stack.submit()
    await until(lambda: stack.model.requests)
    await run.stop()
    status = await finished(run)
    await until(lambda: stack.model.requests[0].hung_up_at)
    assert (status.status, status.exit_code, status.usage.steps) == ("stopped", 4, 0)
    assert status.usage.estimated and status.usage.input_tokens > 0


async def test_a_task_alone_is_a_complete_input_and_its_id_can_be_used_again(stack):
    stack.model.replies(lambda request: request.messages[1]["content"].upper())
    await stack.serve()
    temporal = (await stack.client.backend.connection()).client
    for task in ("first", "second"):
        result = await temporal.execute_workflow("AgentRun", {"task": task}, id=stack.name, task_queue=stack.name)
        assert result["answer"] == task.upper() and result["waiting_for"] is None
    assert sorted(status.answer for status in await stack.client.list()) == ["FIRST", "SECOND"]


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ([], "one JSON object"),
        ([b"\xff"], "one JSON object"),
        ([{"task": "a", "state": {"allowed": ["pay: "]}}], "state"),
        ([{"task": "a", "usd": 1}], "none is known for scripted"),
    ],
)
async def test_bad_input_fails_the_run_with_a_message(stack, given, said):
    await stack.serve()
    temporal = (await stack.client.backend.connection()).client
    with pytest.raises(WorkflowFailureError):
        await temporal.execute_workflow("AgentRun", args=given, id=stack.name, task_queue=stack.name)
    status = await stack.client.run(stack.name).status()
    assert status.status == "failed" and said in status.detail
    assert not stack.model.requests


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ([7], "one JSON object"),
        ([{"task": "a"}, "b"], "one JSON object"),
        ([{"task": " "}], "empty"),
        ([{"task": "a", "steps": -1}], "steps"),
        ([{"task": "a", "tools": ["terminal"]}], "tools"),
    ],
)
def test_any_other_bad_input_is_refused_in_the_same_way(given, said):
    with pytest.raises(ApplicationError, match=said) as refused:
        parse_input(tuple(given))
    assert (refused.value.type, refused.value.non_retryable) == (BAD_INPUT, True)


async def test_submitting_an_id_again_starts_nothing(stack):
    stack.model.replies(call("pay", cents=1), "done")
    await stack.serve(tools=[pay])
    runs = await asyncio.gather(*(stack.submit(id=stack.name) for _ in range(3)))
    assert sum(run.is_new for run in runs) == 1
    await finished(runs[0])
    assert (await stack.run("Something else", id=stack.name)).answer == "done"
    assert (ledger(stack), len(stack.model.requests)) == (["1"], 2)


async def test_a_failed_run_has_a_summary_and_shows_as_failed_in_temporal(stack):
    @tool
    def broken(n: int) -> str:
        raise ToolError("It is broken.")

    stack.model.script = lambda request: call("broken", n=request.turn)
    await stack.serve(tools=[broken])
    status = await stack.run()
    assert (status.status, status.exit_code, status.usage.steps) == ("failed", 1, 5)
    assert "every call failed" in status.detail.lower() and "It is broken." in status.answer
    assert (await (await handle(stack, status.id)).describe()).status == WorkflowExecutionStatus.FAILED


async def test_keys_reach_neither_history_nor_store_nor_commands(stack, monkeypatch):
    key = "very-secret-value-123"
    monkeypatch.setenv("OPENAI_API_KEY", key)
    monkeypatch.setenv("COPY_OF_IT", f"x{key}")
    (stack.folder / ".env").write_text(f"KEY={key}")
    steps = [call("terminal", command="env | base64 -w0 > env.txt; env"), call("read_file", path=".env")]
    stack.model.in_order(error(500, f"bad key {key}"), *steps, f"It is {key}")
    await stack.serve()
    run = await stack.submit()
    await finished(run)
    assert stack.model.requests[0].headers["authorization"] == f"Bearer {key}"
    assert key not in base64.b64decode((stack.folder / "env.txt").read_text()).decode()
    [history] = await histories(stack, run.id)
    assert all(key.encode() not in event.SerializeToString() for event in history.events)
    assert key not in str(list((await run.story()).export())) + stack.model.requests[-1].text


async def test_a_read_runs_once_an_attempt(stack):
    attempts = []

    @tool(effect="read")
    def look(context, how: str) -> str:
        attempts.append((how, context.attempt))
        if how == "faulty" and context.attempt == 1:
            raise TryAgain
        return how

    hows = ["first", "again", "faulty"]
    stack.model.replies(*(call("look", how=how) for how in hows), "done")
    await stack.serve(tools=[look])
    await stack.run()
    assert stack.model.requests[-1].results == hows
    assert attempts == [*((how, 1) for how in hows), ("faulty", 2)]
