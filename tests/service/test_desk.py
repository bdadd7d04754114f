"""The desk example: two customers, five turns each, every message sent twice, and a worker that is killed."""

import asyncio
import re
import sqlite3
import zlib
from contextlib import closing

import httpx2
from temporalio.service import RPCError

from examples.desk.app import app
from examples.desk.shop import Shop
from perdure.store.tables import audit
from perdure.testing import call, until
from tests.helpers import finished

HOMES = {"c-1": "Quince Lane", "c-2": "Walrus Road"}
ORDERS = {"c-1": "A-1", "c-2": "B-1"}


def script(request):
    last = request.messages[-1]
    if "refund" in request.tools:
        cents, order = re.search(r"(\d+) of (\S+)", request.messages[1]["content"]).groups()
        return last["content"] if request.results else call("refund", order=order, cents=int(cents))
    said = last["content"].rpartition("\n")[2]
    if last["role"] == "tool":
        return f"Done: {last['content']}"
    if said.startswith("I live"):
        return call("remember", text=said, preference=True)
    if said.startswith("Where"):
        return call("recall", query="live")
    return call("delegate_task", task=said, agent="billing") if said.startswith("Refund") else f"You said: {said}"


def all_stored(path):
    with closing(sqlite3.connect(path)) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        cells = [cell for name in tables for row in database.execute(f"SELECT * FROM {name}") for cell in row]
        cells += [zlib.decompress(body) for (body,) in database.execute("SELECT body FROM objects")]
    return repr(cells).lower()


async def test_each_refund_happens_once_nothing_crosses_and_a_customer_can_be_deleted(stack):
    stack.model.script, app.state.client = script, stack.client
    worker = await stack.start(module="examples.desk.worker").ready()
    http = httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://desk")

    async def turn(customer, number, chat="1"):
        texts = {1: f"I live on {HOMES[customer]}", 2: f"Refund 100 of {ORDERS[customer]}", 4: "Where do I live?"}
        message = {"id": f"m{number}", "text": texts.get(number, f"Turn {number} of {customer}")}
        sent = [http.post(f"/customers/{customer}/chats/{chat}", json=message) for _ in range(2)]
        return {reply.raise_for_status().json()["reply"] for reply in await asyncio.gather(*sent)}

    for number in range(5):
        turns, asked = asyncio.gather(*(turn(customer, number) for customer in HOMES)), len(stack.model.requests)
        if number == 2:
            await until(lambda: any("refund" in request.tools for request in stack.model.requests[asked:]))  # noqa: B023
            worker.kill()
            worker = await stack.start(module="examples.desk.worker").ready()
        replies = await turns
    assert [[home in reply for home in HOMES.values()] for [reply] in replies] == [[True, False], [False, True]]
    refunds = Shop(stack.folder / "shop.db").query("SELECT customer, number, cents FROM refunds ORDER BY 1")
    assert refunds == [("c-1", "A-1", 100), ("c-2", "B-1", 100)]
    await turn("c-2", 0, chat="2")
    assert "Walrus Road" in stack.model.requests[-1].messages[0]["content"]
    assert not any("Quince" in request.text and "Walrus" in request.text for request in stack.model.requests)
    assert max(request.text.count("Turn 3 of c-1") for request in stack.model.requests) == 2, "Said, and echoed."
    assert (await http.get("/customers/c-2/chats/2/events")).text.rpartition("event: ")[2].startswith("end")

    await finished(stack.client.run("c-1:1"))
    assert (await http.delete("/customers/c-1")).json()["deleted"][0] == "c-1:1"
    assert [line.run for line in await stack.client.audit() if line.what == "delete"][-1] == "c-1:1"
    stack.client.backend.store.database.change(audit.update().values(run="", who=""))  # Those two stay, by design.
    stored = all_stored(stack.client.backend.store.database.url.database)
    assert [word for word in ("quinc", "c-1:1", '"c-1"', "of c-1", "walrus") if word in stored] == ["walrus"]
    temporal = (await stack.client.backend.connection()).client

    async def has_no_history():
        try:
            return not await temporal.get_workflow_handle("c-1:1").describe()
        except RPCError:
            return True

    await until(has_no_history)
