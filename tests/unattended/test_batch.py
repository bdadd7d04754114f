"""A batch runs each row once, whatever is killed, stopped or given again."""

import csv
import io
import json
import re
import signal
import threading
from collections import Counter
from datetime import UTC, datetime

import pytest
from openpyxl import load_workbook

from perdure import Client, NotDelivered, NotFound, PerdureError
from perdure.engine.runtime import caps
from perdure.store.batch_rows import rows as batch_rows
from perdure.testing import call, error, say, until
from tests.helpers import handle, page, pay

TEMPLATE = "Check order {order}"
PRICED = {"name": "scripted", "price": {"input": 0, "output": 100_000}}


def order_of(request):
    return re.search(r"Check order (\S+)", request.text)[1]


def asked(stack):
    return Counter(map(order_of, stack.model.requests))


def orders(stack, count):
    (path := stack.folder / "orders.csv").write_text("order\n" + "".join(f"A{n}\n" for n in range(1, count + 1)))
    return path


async def start(stack, count, **options):
    return await stack.client.batches.start(orders(stack, count), TEMPLATE, id=stack.name, agent=stack.name, **options)


async def ended(stack):
    return await stack.client.batches.wait(stack.name, 120)


async def with_counts(stack, **counts):
    async def found():
        return (await stack.client.batches.get(stack.name)).counts == counts

    await until(found)


def stored_cells(stack):
    found = stack.client.backend.store.database.read(lambda db: db.execute(batch_rows.select()).all())
    return [json.loads(row.cells) for row in found if row.cells]


@pytest.fixture(autouse=True)
def answers(model):
    model.script = lambda request: f"{order_of(request)} is fine"


async def test_the_command_gives_each_rows_cells_status_and_answer_in_order_and_repeats_nothing(stack):
    (stack.folder / "in.csv").write_text("Order;Status\nA1;=1+1\n;\nbad;-5\nA3;Zoë\n")
    stack.model.script = lambda r: error(400, "no", code="content_filter") if "bad" in r.text else f"@{order_of(r)}"
    await stack.serve(model=PRICED)
    stack.write_agent()
    command = ["batch", "in.csv", TEMPLATE, "--id", stack.name, "--label", "team=a"]
    first = await stack.command(*command)
    assert first.returncode == 1, first.stderr
    found = list(csv.DictReader(io.StringIO(first.stdout)))
    assert [(row["Order"], row["Status"], row["answer"]) for row in found[::2]] == [
        ("A1", "'=1+1", "'@A1"),
        ("A3", "Zoë", "'@A3"),
    ]
    assert [row["run_status"] == "completed" for row in found] == [True, False, True]
    assert found[1]["Status"] == "-5"
    run = await stack.client.run(f"{stack.name}-3").status()
    assert run.labels == {"team": "a", "batch": stack.name}
    assert float(found[2]["usd"]) == run.usage.usd > 0

    before = asked(stack)
    await stack.command(*command, "-o", "out.xlsx")
    assert asked(stack) == before
    cell = load_workbook(stack.folder / "out.xlsx").active["B2"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    assert json.loads((await stack.command("status", stack.name, "--json")).stdout)["counts"]["completed"] == 2
    for other in ("resume", "show"):
        assert "is a batch" in (await stack.command(other, stack.name)).stderr
    assert "would replace the rows" in (await stack.command(*command, "-o", "in.csv")).stderr


async def test_each_row_runs_once_although_the_worker_and_the_command_are_killed(stack):
    tools = """
        from perdure import ToolContext, tool

        @tool
        def ship(context: ToolContext, order: str) -> str:
            "Ship an order."
            with (context.workspace / "ledger").open("a") as file:
                file.write(order + "\\n")
            return "shipped"
    """
    stack.write_agent('tools = ["tools.py"]\n[timing]\nheartbeat = 3', tools)
    go = threading.Event()
    stack.model.script = lambda r: (
        (say("done") if order_of(r) < "A3" else say("done").held(go)) if r.results else call("ship", order=order_of(r))
    )
    worker = await stack.start_worker()
    arguments = ["batch", str(orders(stack, 7)), TEMPLATE, "--id", stack.name, "--parallel", "2", "-o", "out.jsonl"]
    command = stack.start(*arguments)
    await until(lambda: asked(stack)["A3"] == asked(stack)["A4"] == 2)
    assert "A5" not in asked(stack)
    command.kill()
    worker.kill()
    go.set()
    worker = await stack.start_worker()
    assert (await stack.command(*arguments)).returncode == 0
    every = [f"A{n}" for n in range(1, 8)]
    assert sorted((stack.folder / "ledger").read_text().split()) == every
    assert [
        json.loads(line)["cells"]["order"] for line in (stack.folder / "out.jsonl").read_text().splitlines()
    ] == every
    worker.kill()
    await stack.client.run(f"{stack.name}-1").send("And the invoice?")
    assert (await stack.client.batches.get(stack.name)).status == "running"


async def test_a_row_that_waits_for_a_person_or_is_terminated_holds_no_slot(stack):
    def script(request):
        if order_of(request) == "A1" and not request.results:
            return call("pay", cents=1)
        return say("never").held() if order_of(request) == "A2" else "done"

    stack.model.script = script
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    await start(stack, 3, parallel=1)
    await until(lambda: "A2" in asked(stack))
    await (await handle(stack, f"{stack.name}-2")).terminate()
    await with_counts(stack, completed=1, stopped=1, waiting=1)
    batch = await ended(stack)
    assert (batch.status, batch.exit_code) == ("running", 3)
    assert [row.status for row in await stack.client.batches.results(stack.name)] == ["waiting", "stopped", "completed"]
    await stack.client.run(f"{stack.name}-1").approve()
    await with_counts(stack, completed=2, stopped=1)
    assert (await ended(stack)).status == "completed"


async def test_a_row_whose_child_waits_holds_no_slot(stack):
    def script(request):
        if "Check order A2" in request.text:
            return "done"
        return call("delegate_task", task="Pay it") if "Check order A1" in request.text else call("pay", cents=1)

    stack.model.script = script
    await stack.serve(tools=[pay, "delegate"], guard={"approve": ["pay"]})
    await start(stack, 2, parallel=1)
    assert (await ended(stack)).counts == {"completed": 1, "waiting": 1}
    await stack.client.batches.stop(stack.name)
    assert (await ended(stack)).counts == {"completed": 1, "stopped": 1}


@pytest.fixture
async def on_each_store(url, stack, monkeypatch):
    monkeypatch.setenv("PERDURE_STORE", url)
    async with await Client.connect() as stack.client:
        yield stack


async def test_stop_ends_the_rows_and_the_same_command_goes_on_with_those_that_it_cut(on_each_store):
    stack, go = on_each_store, threading.Event()
    stack.model.script = lambda r: r.results[0] if r.results else call("read_result", call="note.txt").held(go)
    await stack.serve()
    (note := stack.folder / "note.txt").write_text("Mind the gap")
    await start(stack, 5, parallel=2, attach=[note])
    await until(lambda: len(asked(stack)) == 2)
    await stack.client.run(f"{stack.name}-1").stop()
    await until(lambda: len(asked(stack)) == 3)
    with pytest.raises(NotDelivered, match="is open"):
        await stack.client.batches.delete(stack.name)
    assert (await stack.command("stop", stack.name, "--who", "ana")).returncode == 0
    batch = await ended(stack)
    assert (batch.status, batch.counts, batch.exit_code) == ("stopped", {"stopped": 3, "not_run": 2}, 4)
    assert "ana stopped" in (await stack.client.run(f"{stack.name}-2").status()).detail

    go.set()
    await start(stack, 5, attach=[note])
    assert (await ended(stack)).counts == {"completed": 4, "stopped": 1}
    assert asked(stack) == {"A1": 1, "A2": 3, "A3": 3, "A4": 2, "A5": 2}
    assert all("Mind the gap" in row.answer for row in await stack.client.batches.results(stack.name, after=1))
    assert len(await stack.client.batches.delete(stack.name)) == 5
    assert await stack.client.batches.list() == []


async def test_a_spent_total_ends_the_batch_and_a_higher_one_goes_on_from_there(on_each_store):
    stack = on_each_store
    stack.model.script = lambda request: "done" if request.results else call("page", number=1)
    await stack.serve(tools=[page], model=PRICED)
    await start(stack, 3, parallel=1, total_usd=0.01)
    batch = await ended(stack)
    assert (batch.status, batch.counts) == ("budget_exhausted", {"budget_exhausted": 1, "not_run": 2})
    assert (await stack.client.run(f"{stack.name}-1").status()).cap == "batch"
    assert [row.status for row in await stack.client.batches.results(stack.name, after=1)] == ["not_run"] * 2
    waited = await stack.command("wait", stack.name)
    assert (waited.returncode, "with a higher --total-usd" in waited.stderr) == (5, True)

    await start(stack, 3)
    assert (await ended(stack)).status == "budget_exhausted"
    assert asked(stack) == {"A1": 1}
    await start(stack, 3, total_usd=1000)
    batch = await ended(stack)
    assert (batch.counts, batch.exit_code) == ({"completed": 3}, 0)
    assert asked(stack) == {"A1": 2, "A2": 2, "A3": 2}
    assert batch.usd == pytest.approx(sum(row.usd for row in await stack.client.batches.results(stack.name)))


async def test_a_total_is_overshot_only_by_the_requests_in_flight_on_two_workers(stack):
    go = threading.Event()
    stack.model.script = lambda request: call("page", number=1).held(go)
    for _ in range(2):
        await stack.serve(tools=[page], model=PRICED)
    await start(stack, 9, parallel=3, total_usd=0.01)
    await until(lambda: len(asked(stack)) == 3)
    go.set()
    assert (await ended(stack)).counts == {"budget_exhausted": 3, "not_run": 6}
    assert len(stack.model.requests) == 3


async def test_a_row_at_the_daily_cap_keeps_its_slot_so_that_midnight_does_not_start_all_at_once(stack, monkeypatch):
    monkeypatch.setattr(caps, "now", lambda: datetime(2030, 1, 1, 12, tzinfo=UTC))
    await stack.serve(model=PRICED, budget={"usd_per_day": 0.01})
    await start(stack, 4, parallel=1)
    await with_counts(stack, completed=1, waiting=1, not_run=2)
    assert list(stack.client.backend.store.batches.rows.working(stack.name)) == [f"{stack.name}-2"]


async def test_an_answer_that_is_not_verified_shows_in_the_exit_code(stack):
    stack.model.script = lambda request: "page(number=1)" if order_of(request) == "A2" else "It is fine."
    await stack.serve(tools=[page], guard={"nudges": 1})
    await start(stack, 2)
    assert (await ended(stack)).unverified == 1
    assert (await stack.command("watch", stack.name)).returncode == 7
    assert [bool(row.detail) for row in await stack.client.batches.results(stack.name)] == [False, True]


async def test_a_name_that_is_no_column_is_reported_before_any_run_starts(stack):
    stack.write_agent()
    refused = await stack.command("batch", str(orders(stack, 2)), "Check {order} of {custmer}", "--id", stack.name)
    assert (refused.returncode, "no column for the template's {custmer}" in refused.stderr) == (2, True)
    assert (await stack.client.batches.list(), await stack.client.list()) == ([], [])


async def test_the_command_shows_progress_and_ctrl_c_leaves_the_batch_running(stack):
    stack.model.script = lambda request: say("done").held() if order_of(request) == "A2" else "done"
    await stack.serve()
    stack.write_agent()
    command = stack.start("batch", str(orders(stack, 3)), TEMPLATE, "--id=b", "--parallel=1")
    await until(lambda: "3 rows: 1 completed, 1 running, 1 not run" in command.log.read_text())
    command.process.send_signal(signal.SIGINT)
    await command.exited()
    assert "The batch goes on" in command.log.read_text()
    assert (await stack.client.batches.get("b")).status == "running"


async def test_stopping_all_runs_stops_the_batch_that_would_start_more(stack):
    stack.model.script = lambda request: say("never").held()
    await stack.serve()
    await start(stack, 3, parallel=1)
    await until(lambda: asked(stack))
    assert "no run" in (await stack.command("stop", "--all", "--yes", "--label", "team=b")).stderr
    assert (await stack.command("stop", "--all", "--yes")).returncode == 0
    assert (await ended(stack)).counts == {"stopped": 1, "not_run": 2}


async def test_a_batch_waits_for_a_worker_and_says_when_its_workflow_was_terminated(stack):
    await start(stack, 2)
    stored = stack.client.backend.store.batches.find(stack.name)
    await (await handle(stack, stored.workflow_id)).terminate()
    batch = await ended(stack)
    assert (batch.status, batch.counts) == ("stopped", {"not_run": 2})
    await start(stack, 2)
    await stack.serve()
    assert (await ended(stack)).counts == {"completed": 2}


async def test_a_row_gets_another_id_if_a_run_has_its_own(stack):
    await stack.serve()
    await stack.run("Check order mine", id=f"{stack.name}-1")
    await start(stack, 1)
    await ended(stack)
    assert [row.answer for row in await stack.client.batches.results(stack.name)] == ["A1 is fine"]


async def test_a_total_needs_a_price(stack):
    await stack.serve()
    await start(stack, 2, total_usd=1)
    assert "needs a price" in (await ended(stack)).detail
    stack.write_agent('[model]\nname = "unheard-of"')
    refused = await stack.command("batch", "orders.csv", TEMPLATE, "--id", "other", "--total-usd", "1")
    assert (refused.returncode, "needs a price" in refused.stderr) == (2, True)
    assert not stack.model.requests


async def test_another_batch_under_the_same_name_and_bad_options_are_refused(stack):
    await start(stack, 2)
    for change, message in [
        ({"count": 3}, "exists, with other rows"),
        ({"template": "Cancel {order}"}, "exists, with another template"),
        ({"agent": "other"}, "exists, with another agent"),
        ({"steps": 3}, "exists, with other limits"),
        ({"parallel": 0}, "from 1 to"),
        ({"total_usd": float("nan")}, "above 0"),
        ({"labels": {"batch": "x"}}, "another key"),
        ({"id": "a/b"}, "An id starts"),
    ]:
        options = {"id": stack.name, "agent": stack.name, "template": TEMPLATE} | change
        with pytest.raises(PerdureError, match=message):
            await stack.client.batches.start(orders(stack, options.pop("count", 2)), **options)


@pytest.mark.parametrize(("how", "url"), [("delete", "postgresql"), ("prune", "sqlite")], indirect=["url"])
async def test_deleted_runs_take_their_cells_along_and_are_not_paid_for_again(on_each_store, how):
    stack = on_each_store
    stack.model.script = lambda request: say("done").held() if order_of(request) == "A2" else "done"
    await stack.serve()
    await start(stack, 3, parallel=1)
    await until(lambda: "A2" in asked(stack))
    await stack.client.batches.stop(stack.name)
    await ended(stack)

    async def forget():
        await (stack.client.prune(0) if how == "prune" else stack.client.delete(labels={"batch": stack.name}))

    await forget()
    assert stored_cells(stack) == []
    await start(stack, 3)
    assert (await ended(stack)).counts == {"completed": 1, "deleted": 2}
    assert asked(stack) == {"A1": 1, "A2": 1, "A3": 1}
    await forget()
    with pytest.raises(PerdureError, match="its runs were deleted"):
        await start(stack, 3)
    assert (await stack.command("delete", stack.name, "--yes")).returncode == 0
    with pytest.raises(NotFound):
        await stack.client.batches.get(stack.name)


@pytest.mark.parametrize("status", [401, 400], ids=["a bad key", "rows that fail"])
async def test_a_batch_pauses_when_its_first_rows_all_fail_alike(stack, status):
    stack.model.script = lambda _: error(401) if status == 401 else call("no_such_tool")
    await stack.serve()
    await start(stack, 80)
    batch = await ended(stack)
    assert batch.status == "stopped" and "4 rows" in batch.detail
    assert batch.counts["not_run"] >= 60


async def test_an_answer_that_looks_like_a_verdict_is_only_data(stack):
    stack.model.script = lambda _: '{"verified": false}'
    await stack.serve(output_schema={"type": "object"})
    await start(stack, 1)
    assert (await ended(stack)).exit_code == 0


async def test_a_name_is_a_batch_or_a_run_and_never_both(stack):
    await stack.serve()
    await stack.client.batches.start(orders(stack, 1), TEMPLATE, id=f"{stack.name}-2", agent=stack.name)
    await start(stack, 2)
    await ended(stack)
    assert await stack.client.batches.is_batch(f"{stack.name}-2")
    with pytest.raises(PerdureError, match="A batch has the name"):
        await stack.submit(id=stack.name)


async def test_a_label_does_not_make_a_run_part_of_a_batch(stack):
    await stack.serve(model=PRICED)
    await start(stack, 2, total_usd=0.01, parallel=1)
    assert (await ended(stack)).status == "budget_exhausted"
    mine = await stack.run("Check order Z", labels={"batch": stack.name})
    assert mine.status == "completed"
    assert mine.id not in await stack.client.batches.delete(stack.name)
