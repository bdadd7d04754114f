"""A store that was put back to an earlier time is noticed, and repeats no effect unasked."""

import sqlite3
from contextlib import closing

import pytest

from perdure import Agent, NotDelivered, serve, tool
from perdure.testing import call, until
from tests.helpers import finished, handle, ledger, pay, waiting_for


@pytest.mark.parametrize("then", ["a new worker", "a command", "terminate and resume"])
async def test_a_run_that_the_store_is_behind_on_waits_for_a_person(stack, then):
    ship = tool(name="ship", approval=True)(lambda: "shipped")
    stack.model.replies(call("ask_user", question="Pay?"), call("pay", cents=5), call("ship"), "done")
    agent = Agent(name=stack.name, folder=stack.folder, tools=["ask", pay, ship])
    path = stack.client.backend.store.database.files[0]
    with closing(sqlite3.connect(path, timeout=60)) as live, closing(sqlite3.connect(":memory:")) as backup:
        async with serve(agent):
            await waiting_for(run := await stack.submit(), "question")
            live.backup(backup)
            await run.resume("Yes")
            await waiting_for(run, "approval")
            await until(run.is_settled)
        backup.backup(live)
    if then == "a command":
        with pytest.raises(NotDelivered, match="store is behind"):
            await run.approve()
    if then == "terminate and resume":
        await (await handle(stack, run.id)).terminate()
        await run.resume()
    await stack.serve(agent)

    async def is_taken_over():
        saved = await run.last_saved()
        return saved.waiting_for == "takeover" and "store is behind" in saved.takeover.reason

    await until(is_taken_over)
    await run.resume("Yes")
    assert "may have been done already" in (await waiting_for(run, "approval")).detail
    await run.deny()
    await waiting_for(run, "approval")
    await run.approve()
    await finished(run)
    assert ledger(stack) == ["5"]
