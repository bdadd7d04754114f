"""A cap holds across runs and workers, and is overshot only by requests in flight."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from perdure import Agent, PerdureError
from perdure.engine.runtime import caps
from perdure.store.pools import batch_pool, day_pool
from perdure.testing import call, until
from tests.helpers import finished, handle, page, pages, waiting_for

DEAR = {"price": {"input": 0, "output": 1e6}}
"""Each token of a reply costs a dollar, so one request spends a cap of one."""


@pytest.fixture
def clock(monkeypatch):
    """It stands still, so no test meets a real midnight."""
    times = [datetime(2030, 1, 1, 12, tzinfo=UTC)]
    monkeypatch.setattr(caps, "now", lambda: times[-1])
    return times


async def capped(run):
    async def status():
        return found if (found := await run.status()).waiting_for == "cap" else None

    return await until(status)


async def test_runs_wait_at_the_daily_cap_and_go_on_by_themselves_the_next_day(stack, clock):
    stack.model.script = pages(1)
    await stack.serve(tools=[page], model=DEAR, budget={"usd_per_day": 1}, guard={"wait_timeout": 0})
    first = await stack.submit()
    status = await capped(first)
    assert (status.cap, status.needs_person, status.deadline) == ("day", False, None)
    assert abs(status.until - datetime.now(UTC) - timedelta(hours=12)) < timedelta(minutes=5)
    assert "$1.00 a day" in status.detail and "goes on by itself" in status.detail
    await capped(second := await stack.submit())
    assert len(stack.model.requests) == 1
    await second.stop()
    clock.append(clock[0].replace(hour=23, minute=59, second=59))
    await first.resume()
    await until(lambda: sum(e.what == "cap" for e in events_of(stack, first)) > 1)
    clock.append(clock[0] + timedelta(days=1))
    assert (await finished(first)).answer == "done"
    pools = stack.client.backend.store.pools
    days = [pools.get(day_pool(stack.name, time.date())).spent for time in (clock[0], clock[-1])]
    assert min(days) > 0 and sum(days) == pytest.approx((await first.status()).usage.usd)


def events_of(stack, run):
    store = stack.client.backend.store
    row = store.runs.find(run.id)
    return [entry for entry in store.objects.transcripts(row.family).entries(row.head) if entry.kind == "event"]


async def test_a_review_waits_for_the_cap_and_is_not_skipped(stack, clock):
    stack.model.in_order(call("page", number=1), *["It is page 1 [1.1]."] * 2, '{"ok": true}')
    await stack.serve(tools=[page], model=DEAR, review="strict", budget={"usd_per_day": 1})
    run = await stack.submit()
    for day in (1, 2, 3):
        await capped(run)
        assert len(stack.model.requests) == day
        clock.append(clock[0] + timedelta(days=day))
        await run.resume()
        await until(lambda: len(stack.model.requests) > day)  # noqa: B023
    assert (await finished(run)).verified


async def test_a_specialist_spends_from_its_leads_cap(stack, clock):
    stack.model.script = lambda _: call("delegate_task", task="Look", agent="reader")
    reader = Agent(name="reader", tools=[page], model=DEAR, folder=stack.folder)
    await stack.serve(tools=[], model=DEAR, budget={"usd_per_day": 1}, delegate={"agents": [reader]})
    assert (await capped(await stack.submit())).waiting_child
    assert len(stack.model.requests) == 1


async def test_a_batchs_total_ends_its_runs_with_no_closing_request_and_they_go_on_with_more(stack):
    stack.model.script, pools = pages(1), stack.client.backend.store.pools
    await stack.serve(tools=[page], model=DEAR)
    (rows := stack.folder / "rows.csv").write_text("n\n1\n")
    await stack.client.batches.start(rows, "Read {n}", id=stack.name, agent=stack.name, total_usd=1)
    await stack.client.batches.wait(stack.name, 60)
    status = await finished(run := stack.client.run(f"{stack.name}-1"))
    assert (status.status, status.cap, len(stack.model.requests)) == ("budget_exhausted", "batch", 1)
    pools.set_cap(batch_pool(stack.name), 1000)
    await run.resume()
    status = await finished(run)
    assert (status.answer, status.cap, pools.get(batch_pool(stack.name)).spent) == ("done", None, status.usage.usd)


async def test_a_cap_needs_a_price(engine):
    with pytest.raises(PerdureError, match="needs a price"):
        await engine.serve(budget={"usd_per_day": 1})


async def test_embeddings_count_towards_the_daily_cap_and_the_runs_cost(stack, clock):
    stack.model.replies("done")
    stack.model.embed = lambda texts: [[1.0] for _ in texts]
    free, embedder = {"price": {"input": 0, "output": 0}}, {"name": "embedder", "price": {"input": 1e6, "output": 0}}
    await stack.serve(tools=["memory"], model=free, embedding_model=embedder, budget={"usd_per_day": 1})
    status = await capped(await stack.submit())
    assert status.usage.usd >= 1


async def test_more_budget_is_no_answer_to_a_question(stack):
    stack.model.replies(call("ask_user", question="Which?"), lambda request: request.results[0])
    await stack.serve()
    await waiting_for(run := await stack.submit(), "question")
    assert (await run.resume(steps=5)).verdict != "refused"
    await waiting_for(run, "question")
    await run.resume("The red one")
    assert "The red one" in (await finished(run)).answer


async def test_resuming_all_that_wait_dismisses_no_question(stack):
    stack.model.replies(call("ask_user", question="Which?"), "done")
    await stack.serve()
    asking, ended = await stack.submit(), await stack.submit()
    await asyncio.gather(asking.wait(60), ended.wait(60))
    await (await handle(stack, ended.id)).terminate()
    await until(lambda: stack.client.resumable(status="stopped"))
    for status in ("waiting", "stopped"):
        assert (await stack.command("resume", "--all", "--status", status, "--yes")).returncode == 0
    assert [(await run.wait(60)).question for run in (asking, ended)] == ["Which?"] * 2
