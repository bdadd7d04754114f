"""An effect with a key happens once across all runs."""

import asyncio
import json

import pytest

from perdure import NotDelivered, OutcomeUnknown, PerdureError, ToolContext, ToolError, tool
from perdure.testing import Stack, call, until
from tests.helpers import finished, ledger, notes, pay, waiting_for


@tool(key=lambda order, **_: f"refund:{order}")
async def refund(context: ToolContext, order: str, cents: int = 5, then: str = "") -> str:
    """Refund an order."""
    if then == "refuse":
        raise ToolError("That is too much.")
    paid = pay(context, cents)
    if then == "hang":
        await until((context.workspace / "go").exists, 150)
    if then == "doubt":
        raise OutcomeUnknown
    if then == "break":
        json.loads("<html>504</html>")
    return paid


AGENT = 'tools = ["tools.py"]', "from tests.unattended.test_keys import refund"


def as_told(request):
    """The task is the call's arguments, and the answer its result."""
    task = next(message["content"] for message in request.messages if message["role"] == "user")
    return request.results[0] if request.results else call("refund", **json.JSONDecoder().raw_decode(task)[0])


def task(order="A", **arguments):
    return json.dumps({"order": order, **arguments})


@pytest.fixture
async def shop(stack):
    stack.model.script = as_told
    await stack.serve(tools=[refund])
    return stack


@pytest.fixture
async def till(engine):
    """The same, with no Temporal."""
    engine.model.script = as_told
    await engine.serve(tools=[refund])
    return engine


async def test_ten_runs_on_two_workers_race_for_one_key(url, stack, monkeypatch):
    monkeypatch.setenv("PERDURE_STORE", url)
    stack.model.script = as_told
    async with Stack(stack.folder, stack.model) as own:
        own.write_agent(AGENT[0] + "\ntiming = { heartbeat = 60 }", AGENT[1])
        await asyncio.gather(own.start_worker(), own.start_worker())
        runs = await asyncio.gather(*(own.submit(task(then="hang")) for _ in range(10)))
        await until(lambda: ledger(stack) and len(stack.model.requests) >= 10)
        with pytest.raises(NotDelivered, match="under way"):
            await own.client.free_key("refund", "refund:A")
        (stack.folder / "go").touch()
        answers = [(await finished(run)).answer for run in runs]
    assert ledger(stack) == ["5"] and answers.count("paid 5") == 1
    assert sum("already done on" in answer and answer.endswith("paid 5") for answer in answers) == 9


async def test_a_later_run_and_a_fork_are_told_and_another_key_is_free(till):
    first = await till.submit(task(cents=7))
    await finished(first)
    assert '"cents": 7' in (await till.run(task(cents=9))).answer
    assert "already done" in (await finished((await first.fork(0)).run)).answer
    await till.run(task("B"))
    assert ledger(till) == ["7", "5"]


async def test_another_scope_learns_nothing_of_the_first_call(engine):
    engine.model.script = as_told
    await engine.serve(tools=[refund], memory={"scope": "customer"})
    answers = [(await engine.run(task(cents=4711), labels={"customer": name})).answer for name in "aba"]
    assert ["4711" in answer for answer in answers] == [True, False, True] and ledger(engine) == ["4711"]


async def test_a_call_that_certainly_did_not_happen_frees_its_key_and_one_that_may_have_does_not(till):
    await till.run(task(then="refuse"))
    await till.run(task(then="break"))
    assert "not known whether" in (await till.run(task())).answer
    assert ledger(till) == ["5"]


async def test_an_unknown_outcome_blocks_until_a_person_settles_it(till):
    await waiting_for(first := await till.submit(task(then="doubt")), "unknown_effect")
    assert "not known whether" in (await till.run(task())).answer
    await first.resolve(happened="receipt 9")
    await finished(first)
    answer = (await till.run(task())).answer
    assert "already done" in answer and "receipt 9" in answer and ledger(till) == ["5"]


async def test_a_key_whose_worker_was_killed_is_not_taken_by_another_run(stack):
    stack.model.script = as_told
    stack.write_agent(AGENT[0] + "\ntiming = { heartbeat = 1 }", AGENT[1])
    worker = await stack.start_worker(kill_during="refund")
    first = await stack.submit(task())
    await worker.exited()
    second = await stack.submit(task())
    await stack.start_worker()
    await waiting_for(first, "unknown_effect")
    assert "not known whether" in (await finished(second)).answer and ledger(stack) == ["5"]


async def test_a_deleted_run_leaves_a_hash_that_still_blocks(shop):
    for arguments in (task("secret-order"), task("B", then="refuse")):
        await finished(run := await shop.submit(arguments))
        await run.delete()
    database = shop.client.backend.store.database
    [row] = database.read(lambda db: db.exec_driver_sql("SELECT * FROM effect_keys").all())
    assert "secret" not in row[0] and not any(row[1:])
    assert (await shop.run(task("secret-order"))).answer == "This was already done, so it was not done again."
    assert (await shop.run(task("B"))).answer == "paid 5"


async def test_a_person_frees_a_key_on_the_record(shop):
    await finished(first := await shop.submit(task()))
    done = await shop.command("free", "refund", "refund:A", "--reason", "it bounced", "--who", "finance")
    assert done.returncode == 0, done.stderr
    await finished(second := await shop.submit(task()))
    await shop.run(task())
    assert ledger(shop) == ["5", "5"]
    for run in (first, second):
        assert any("finance" in note and "it bounced" in note for note in await notes(run))
    with pytest.raises(PerdureError, match="No call of refund has the key A"):
        await shop.client.free_key("refund", "A")


@pytest.mark.parametrize("key", [lambda cents: None, lambda other: "x"])
async def test_a_call_whose_key_cannot_be_made_does_not_run(engine, key):
    engine.model.replies(call("pay", cents=5), lambda request: request.results[0])
    await engine.serve(tools=[tool(key=key)(pay)])
    assert "could not make its key" in (await engine.run()).answer and ledger(engine) == []


async def test_a_key_needs_the_effect_once(engine):
    with pytest.raises(ValueError, match="key needs"):
        tool(effect="read", key=str)
    with pytest.raises(PerdureError, match="has a key"):
        await engine.serve(tools=[refund], tool={"refund": {"effect": "idempotent"}})
