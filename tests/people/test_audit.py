"""Who did what, across runs."""

import csv
import json
import os

import pytest

from perdure import Forbidden, PerdureError
from perdure.testing import call, until
from tests.helpers import finished, waiting_for
from tests.people.bank import FINANCE, Bank, person


@pytest.fixture
def quick_home(quick_home, url):
    os.environ["PERDURE_STORE"] = url


async def test_the_audit_tells_a_payments_story_and_outlives_its_run(stack, web):
    stack.model.replies(call("pay", invoice="A-17", cents=5), "done")
    await stack.serve(tools=[Bank().pay], tool={"pay": FINANCE})
    os.environ["PERDURE_TOKEN"] = await stack.client.tokens.add("bob", roles=["finance"])
    ada, bob = await stack.client.with_token(web.token), await stack.client.with_token(os.environ["PERDURE_TOKEN"])
    await waiting_for(run := await ada.submit("Pay Quince Ltd", agent=stack.name), "approval")
    with pytest.raises(Forbidden):
        await stack.client.run(run.id).approve(who="bob")
    await stack.command("approve", run.id, "--reason", "=Quince has delivered")
    await finished(run)
    await bob.free_key("pay", "A-17", reason="Quince sent it back")
    await stack.client.tokens.revoke("ada")

    def story(lines):
        return [
            (each["who"], each["verified"], each["what"], each["detail"], each["verdict"])
            for each in lines
            if each["run"]
        ]

    before = json.loads((await stack.command("audit", "--json")).stdout)
    assert story(before) == [
        ("bob", True, "free", "1.1 pay", None),
        ("bob", True, "approve", "1.1", "applied"),
        ("bob", False, "approve", "1.1", "refused"),
        ("ada", True, "start", stack.name, None),
    ]
    assert [each["detail"] for each in before if not each["run"]] == ["ada", "bob: role finance", "ada: no role"]
    rows = list(
        csv.DictReader((await stack.command("audit", "--csv", "--who", "bob", "--since", "1h")).stdout.splitlines())
    )
    assert [row["reason"][:22] for row in rows] == [
        "Quince sent it back",
        "'=Quince has delivered",
        "pay (1.1) still waits:",
    ]
    assert "bob (claimed)" in (await stack.command("audit")).stdout

    await stack.command("delete", run.id, "--yes")
    after = [line.model_dump(mode="json") for line in await stack.client.audit()]
    assert story(after) == [("bob", True, "delete", "effects: 1 of pay", None), *story(before)]
    assert [each["at"] for each in after[1:]] == [each["at"] for each in before] and "Quince" not in str(after)

    pages, cursor = [], {}
    async with web.visitor(os.environ["PERDURE_TOKEN"]) as http:
        while not pages or cursor["cursor"]:
            pages.append((await http.get("/api/v1/audit", params={"limit": 3} | cursor)).json())
            cursor = {"cursor": pages[-1]["next"]}
        assert (await http.get("/api/v1/audit?cursor=nonsense")).status_code == 422
    assert [line for each in pages for line in each["audit"]] == after


async def test_changes_to_schedules_and_batches_are_in_the_audit(stack):
    stack.model.replies("done")
    await stack.serve(tools=[])
    schedules = (ada := await person(stack, "ada")).schedules
    for _ in range(2):
        await schedules.add(stack.name, "Count", agent=stack.name, every="30d")
    await schedules.edit(stack.name, every="20d")
    for change in (schedules.pause, schedules.resume, schedules.trigger, schedules.remove):
        await change(stack.name)
    (rows := stack.folder / "rows.csv").write_text("a\n1\n")
    await ada.batches.start(rows, "Count {a}", id=stack.name, agent=stack.name)
    await ada.batches.wait(stack.name)
    await ada.batches.delete(stack.name)
    lines = (await stack.client.audit(who="ada"))[::-1]
    assert [line.what for line in lines if not line.run] == [
        *(f"schedule {deed}" for deed in ("add", "edit", "pause", "resume", "trigger", "remove")),
        *("batch start", "batch delete"),
    ]
    assert [line.what for line in lines if line.run] == ["start", "start", "delete"] and all(
        line.verified for line in lines
    )
    with pytest.raises(PerdureError, match="not a duration"):
        await ada.audit(since="lately")


async def test_a_command_has_one_true_line(stack):
    """A stop is passed on to children, a batch's stop to its rows, and only a worker can refuse a call by hand."""
    stack.model.replies(
        lambda request: (
            call("pay", invoice="A", cents=1)
            if "child" in request.messages[1]["content"]
            else call("delegate_task", task="child")
        )
    )
    await stack.serve(tools=[Bank().pay, "delegate"], tool={"pay": FINANCE})
    bob = await person(stack, "bob")
    await waiting_for(run := await stack.submit(), "approval")
    with pytest.raises(Forbidden):
        await bob.run(f"{run.id}.1.1").call("pay", {"invoice": "B", "cents": 1})
    await bob.run(run.id).stop()
    await finished(run)
    (rows := stack.folder / "rows.csv").write_text("a\nchild\n")
    await stack.client.batches.start(rows, "{a}", id=stack.name, agent=stack.name)
    await stack.client.batches.wait(stack.name)
    await bob.batches.stop(stack.name)
    await until(lambda: _has_ended(stack))
    assert [(line.what, line.verified, line.verdict) for line in await stack.client.audit(who="bob")] == [
        ("stop", True, "applied"),
        ("batch stop", True, None),
        ("stop", True, "applied"),
        ("call", True, "refused"),
    ]


async def _has_ended(stack):
    return (await stack.client.batches.get(stack.name)).finished
