import asyncio
import threading

from perdure import Client, tool
from perdure.testing import call, until
from tests.helpers import finished


async def test_a_store_outage_pauses_a_run_and_loses_nothing(postgres, stack, monkeypatch):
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
        await until(paying.is_set)
        await asyncio.to_thread(postgres.kill)
        try:
            is_down.set()
            await asyncio.sleep(3)  # Longer than the lease.
        finally:
            await asyncio.to_thread(postgres.start)
        assert ((await run.wait()).answer, paid, len(stack.model.requests)) == ("paid", [1], 2)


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
