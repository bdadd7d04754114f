"""A run whose payment did not happen must not look like one that paid."""

import csv
import json

import pytest

from perdure.testing import call, until
from tests.helpers import finished, handle, waiting_for
from tests.people.bank import Bank
from tests.unattended.receiver import Receiver


def pay(invoice="A-17", cents=5):
    return call("pay", invoice=invoice, cents=cents)


CASES = {
    "paid": ([pay()], [], ""),
    "paid before": ([pay(), pay(cents=6)], [], ""),
    "declined": ([pay()], ["declined"], ", 1 failed"),
    "declined, and then paid": ([pay(), pay()], ["declined"], ""),
    "declined, and another paid": ([pay(), pay("B-02")], ["declined"], ", 1 failed"),
    "malformed": ([pay(cents="five")], [], ", 1 refused"),
    "malformed, and then mended": ([pay(cents="five"), pay()], [], ""),
    "malformed, and another paid": ([pay(cents="five"), pay("B-02")], [], ", 1 refused"),
    "in doubt": ([pay()], ["unknown"], ", 1 unknown"),
    "in a script": ([call("execute_code", code="pay('A-17', 5)")], ["declined"], ", 1 failed"),
    "in a child": ([call("delegate_task", task="Pay"), pay(), "Paid."], ["declined"], ", 1 failed"),
    "an edit that fails": ([call("edit_file", path="none.txt", old="a", new="b")], [], ""),
}


@pytest.mark.parametrize("case", CASES)
async def test_what_counts_as_not_done(engine, case):
    replies, troubles, caveats = CASES[case]
    (bank := Bank()).troubles = list(troubles)
    engine.model.in_order(*replies, "All is paid.")
    guard = {"on_unknown_effect": "tell_model", "nudges": 0}
    await engine.serve(tools=[bank.pay, "code", "delegate", "files"], guard=guard)
    status = await engine.run()
    assert (status.status, status.caveats, status.went_wrong) == ("completed", caveats, bool(caveats))


async def test_a_later_turn_does_not_hide_a_denial_unless_it_pays(engine):
    engine.model.in_order(pay(), "Paid.", "You are welcome.", pay(), "Paid.")
    await engine.serve(tools=[Bank().pay], guard={"approve": ["pay"]})
    await (run := await engine.submit()).deny()
    await run.send("Thanks")
    assert (await run.status()).detail == "Not all was done: pay (1.1) was denied."
    await run.send("Pay it after all")
    await run.approve()
    assert ((status := await run.status()).not_done, status.detail) == ([], "")


async def test_a_denial_shows_in_lists_results_and_notices(stack, visit):
    stack.model.replies(lambda request: pay(request.messages[1]["content"].split()[1]), "It is paid.")
    (rows := stack.folder / "rows.csv").write_text("invoice\nA-17\nB-02\n")
    with Receiver() as hook:
        await stack.serve(tools=[Bank().pay], guard={"approve": ["pay"]}, notify=[{"url": hook.url}])
        await stack.client.batches.start(rows, "Pay {invoice}", id=stack.name, agent=stack.name)
        await stack.client.batches.wait(stack.name)
        paid, denied = (stack.client.run(f"{stack.name}-{number}") for number in (1, 2))
        for run, answer in ((paid, paid.approve), (denied, denied.deny)):
            await waiting_for(run, "approval")
            await answer()
            await finished(run)
        await until(lambda: len(hook.taken("completed")) == 2)
    told = sorted(body["text"].partition("\n")[0] for body in hook.taken("completed"))
    assert told == [f"{paid.id}: completed", f"{denied.id}: completed, 1 denied"]
    assert (await (await handle(stack, denied.id)).result())["not_done"][0]["outcome"] == "denied"
    assert [each.id for each in await stack.client.list(went_wrong=True)] == [denied.id]
    assert (await stack.command("list")).stdout.count("completed, 1 denied") == 1
    listed = csv.DictReader((await stack.command("list", "--csv")).stdout.splitlines())
    assert {row["id"]: bool(row["not_done"]) for row in listed} == {paid.id: False, denied.id: True}
    assert "1 with something not done" in (await stack.command("status", stack.name)).stdout
    for name in ("out.csv", "out.jsonl"):
        await stack.client.batches.write(stack.name, stack.folder / name)
    results = csv.DictReader((stack.folder / "out.csv").read_text().splitlines())
    assert [row["status"] for row in results] == ["completed", "completed, 1 denied"]
    assert [len(json.loads(line)["not_done"]) for line in (stack.folder / "out.jsonl").read_text().splitlines()] == [
        0,
        1,
    ]
    for path, words in (
        ("/runs", "Ended, 1 denied"),
        (f"/runs/{denied.id}", "was denied"),
        ("/batches", "1 of 2 went wrong"),
    ):
        assert words in (await visit(path)).text


async def test_a_fork_keeps_what_a_child_before_it_did_not_do(engine):
    (bank := Bank()).troubles = ["declined"]
    engine.model.in_order(call("delegate_task", task="Pay"), pay(), "Paid.")
    await engine.serve(tools=[bank.pay, "delegate"])
    assert (await (await (await engine.submit()).fork(1)).run.status()).caveats == ", 1 failed"
