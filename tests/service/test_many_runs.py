import csv
import io
import json

import pytest

from perdure import NotDelivered, PerdureError
from perdure.protocol.state import RunInput
from perdure.protocol.status import RunStatus
from perdure.store.filters import RunFilter
from perdure.store.memories import Shelf
from perdure.testing import call, error, say, until
from tests.helpers import a_run, finished, handle, waiting_for

REPLIES = {"ok": "=SUM(1)", "ask": call("ask_user", question="?"), "hang": say("").held(), "down": error(401)}


async def start(stack, **tasks):
    stack.model.script = lambda request: REPLIES[request.messages[1]["content"]]
    await stack.serve(model={"price": {"input": 1000, "output": 1000}}, timing={"outage": 600})
    return {
        name: await stack.submit(task, id=f"{stack.name}-{name}", labels={"customer": name[0]})
        for name, task in tasks.items()
    }


def names(statuses):
    return [status.id.rpartition("-")[2] for status in statuses]


def test_both_stores_page_by_each_filter(store):
    for number in range(6):
        status = RunStatus(id=str(number), agent=f"agent {number % 2}", status="failed" if number < 3 else "running")
        given = RunInput(task="t", uid=f"u{number}", labels={"third": str(number % 3), "all": "yes"})
        store.runs.create(status, "queue", given)

    def ids(limit=None, before=None, **wanted):
        return "".join(row.id for row in store.runs.page(RunFilter(**wanted), limit, before))

    assert (ids(2), ids(2, store.runs.find("4"))) == ("54", "32")
    assert (ids(agent="agent 1"), ids(status="failed"), ids(status="waiting")) == ("531", "210", "")
    assert ids(labels={"all": "yes", "third": "1"}, status="running") == "4"
    assert ids(labels={"all": "yes"}, since=store.runs.find("4").created_at) == "54"
    for name in "aA":
        store.memories.add(Shelf("a", f"customer={name}"), "fact", "Ann lives here", a_run(store))
    store.memories.forget_labelled({"customer": "a"})
    assert [memory.scope for memory in store.memories.by_words(Shelf("a", "customer=A"), "Ann", 5)] == ["customer=A"]
    assert len(store.memories.latest("a")) == 1


async def test_a_list_has_true_states_times_and_a_total(stack):
    runs = await start(stack, a1="ok", a2="ask", b1="hang", b2="hang")
    done, waiting = await finished(runs["a1"]), await waiting_for(runs["a2"], "question")
    assert done.started_at <= done.ended_at
    assert (waiting.ended_at, waiting.waiting_since >= waiting.started_at) == (None, True)
    await until(lambda: len(stack.model.requests) == 4)
    await runs["b1"].takeover()
    await (await handle(stack, runs["b2"].id)).terminate()
    assert names(await stack.client.list(status="waiting")) == ["b1", "a2"]
    assert names(await until(lambda: stack.client.list(status="stopped"))) == ["b2"]
    assert await stack.client.list(status="running") == []
    listed = await stack.command("list", "--label", "customer=a", "--since", "1h")
    assert listed.stdout.splitlines()[-1].startswith("Total for 2 runs")
    assert f"{done.usage.usd + waiting.usage.usd:.2f}"[:-1] in listed.stdout.splitlines()[-1]
    [row] = csv.DictReader(io.StringIO((await stack.command("list", "--csv", "--status", "completed")).stdout))
    assert (row["label:customer"], row["answer"]) == ("a", "'=SUM(1)")


async def test_many_runs_are_resumed_and_stopped_only_when_that_is_confirmed(stack):
    runs = await start(stack, a1="down", a2="ask", b1="ask")
    for name, reason in (("a1", "provider"), ("a2", "question"), ("b1", "question")):
        await waiting_for(runs[name], reason)
    unconfirmed = await stack.command("stop", "--all", "--label", "customer=a")
    assert (unconfirmed.returncode, "This will stop 2 runs" in unconfirmed.stderr) == (2, True)
    resumed = await stack.command("resume", "--all", "--yes", "--json")
    assert json.loads(resumed.stdout)["delivered"] == [runs["a1"].id], "A question is not answered in bulk."
    await stack.command("stop", "--all", "--label", "customer=a", "--yes")
    assert [(await finished(runs[name])).status for name in ("a1", "a2")] == ["stopped"] * 2
    assert (await runs["b1"].status()).waiting_for == "question"


async def test_delete_takes_a_run_with_its_forks_and_refuses_open_runs_and_no_filter(stack):
    runs = await start(stack, a1="ok", a2="ask", b1="ok")
    await waiting_for(runs["a2"], "question")
    await finished(runs["a1"])
    await finished(runs["b1"])
    await finished(fork := (await runs["b1"].fork(0)).run)
    with pytest.raises(NotDelivered, match="is open"):
        await stack.client.delete(labels={"customer": "a"})
    with pytest.raises(PerdureError, match="goes only with that"):
        await fork.delete()
    assert (await stack.command("delete", "--yes")).returncode == 2
    assert (await stack.command("delete", runs["b1"].id, "--yes")).stdout.split() == [runs["b1"].id, fork.id]
    assert names(await stack.client.list()) == ["a2", "a1"]
