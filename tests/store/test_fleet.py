import asyncio
import threading
import time

import pytest

from perdure import Client, PerdureError, tool
from perdure.testing import Stack, call, until
from tests.helpers import finished, waiting_for


async def test_a_store_outage_pauses_a_run_and_whoever_waits_for_it_and_loses_nothing(postgres, stack, monkeypatch):
    monkeypatch.setenv("PERDURE_STORE", postgres.new_database())
    paid, paying, is_down = [], threading.Event(), threading.Event()

    @tool
    def pay() -> str:
        paying.set()
        is_down.wait(60)
        paid.append(1)
        return "paid"

    stack.model.replies(call("pay"), lambda request: request.results[0])
    await stack.serve(tools=[pay], timing={"heartbeat": 2})
    async with await Client.connect() as client:
        run = await client.submit("Pay", agent=stack.name)
        began, waiting = time.monotonic(), asyncio.create_task(run.wait())
        await until(paying.is_set)
        await asyncio.to_thread(postgres.kill)
        try:
            is_down.set()
            await asyncio.sleep(6)  # Longer than the lease, and than the overhead that each activity is charged.
        finally:
            await asyncio.to_thread(postgres.start)
        status = await waiting
        assert (status.answer, paid, len(stack.model.requests)) == ("paid", [1], 2)
        assert status.usage.seconds < time.monotonic() - began - 2


async def test_a_worker_with_another_store_says_so_and_leaves_the_run_for_the_right_one(stack, monkeypatch):
    stack.model.replies("done")
    run = await stack.submit()
    stack.write_agent()
    with monkeypatch.context() as patch:
        patch.setenv("PERDURE_STORE", f"sqlite:///{stack.folder}/other.db")
        wrong = await stack.start_worker()

    async def says_so():
        return "not in the store of the worker" in (await run.status()).detail

    await until(says_so)
    assert "other.db" in wrong.log.read_text()
    wrong.process.terminate()
    await stack.serve()
    assert (await finished(run)).answer == "done"


async def test_a_command_with_another_store_changes_nothing_and_its_stray_run_can_be_stopped(stack, monkeypatch):
    stack.model.replies(call("ask_user", question="?"), "done")
    await stack.serve(timing={"continue_after_events": 20})
    await waiting_for(run := await stack.submit(), "question")
    monkeypatch.setenv("PERDURE_STORE", f"sqlite:///{stack.folder}/other.db")
    async with Stack(stack.folder, stack.model) as wrong:
        with pytest.raises(PerdureError, match=r"belongs to another store than .*other\.db"):
            await wrong.client.run(run.id).stop()
        await run.resume("Yes")
        await finished(run)
        stray = await wrong.submit(agent=stack.name, id=run.id)
        assert (await run.status()).answer == "done"
        with pytest.raises(PerdureError, match="belongs to another store"):
            await run.resume("More")
        await stray.stop()
        assert (await finished(stray)).status == "stopped"
