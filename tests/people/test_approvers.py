"""What `approvers` means beyond who gets in, which `test_doors.py` has."""

from functools import partial

import pytest

from perdure import Agent, Forbidden, OutcomeUnknown, PerdureError, serve, tool
from perdure.protocol.people import Sender, may_not_approve
from perdure.testing import call, until
from tests.helpers import finished, handle, waiting_for
from tests.people.bank import FINANCE, Bank, as_seen_by, person
from tests.unattended.receiver import Receiver


@pytest.fixture
def bank():
    return Bank()


def pay(invoice="A-17", cents=5):
    return call("pay", invoice=invoice, cents=cents)


@pytest.mark.parametrize("claimed", ["ada", "Ada", " ADA ", "ａｄａ"])
def test_a_claimed_name_bars_the_token_of_that_name_in_any_spelling(claimed):
    assert "had a hand" in may_not_approve(Sender(who="ada", roles=["finance"]), ["finance"], [claimed])
    assert not may_not_approve(Sender(who="bob", roles=["finance"]), ["legal", "finance"], [claimed])


async def test_always_counts_for_one_call_and_the_reason_is_on_the_record(engine, bank):
    engine.model.replies(pay(), pay("B-02", 7), "done")
    await engine.serve(tools=[bank.pay], tool={"pay": FINANCE})
    bob = as_seen_by(await person(engine, "bob", "finance"), run := await engine.submit(who="ada"))
    await bob.approve(always=True, reason="It is on the order")
    assert (bank.paid, (await run.status()).pending[0].barred) == ([5], ["ada"])
    await bob.approve()
    assert [(each.submitter_verified, each.approver_verified, each.reason) for each in await run.effects()] == [
        (False, True, "It is on the order"),
        (False, True, "it is for the role finance to approve"),
    ]
    notes = [str(note) for step in (await run.story()).steps for note in step.notes]
    assert notes[:2] == ["task by ada (claimed): Do the task.", "approve by bob: 1.1 pay: It is on the order"]


async def test_without_approvers_a_tool_is_told_that_names_are_only_claimed(engine, bank):
    engine.model.replies(pay(), "done")
    await engine.serve(tools=[bank.pay], guard={"approve": ["pay"]})
    await (await engine.submit(who="ada")).approve(who="finance")
    [told] = bank.contexts
    assert (told.submitter, told.submitter_verified, told.approver, told.approver_verified) == (
        "ada",
        False,
        "finance",
        False,
    )


async def test_a_token_cannot_claim_another_name(engine):
    with pytest.raises(Forbidden, match="cannot act as finance"):
        await (await person(engine, "ada")).submit("Pay", agent=engine.name, who="finance")


async def test_an_edit_that_is_refused_keeps_the_earlier_one(engine, bank):
    engine.model.replies(pay(), lambda request: request.results[0])
    await engine.serve(tools=[bank.pay], tool={"pay": FINANCE})
    run = await engine.submit()
    bob, eve = [as_seen_by(await person(engine, name, "finance"), run) for name in ("bob", "eve")]
    await bob.approve(arguments={"invoice": "A-17", "cents": 4})
    await eve.approve(arguments={"invoice": "A-17", "cents": "many"})
    await eve.approve()
    assert bank.paid == [4] and "bob changed the arguments" in (await run.status()).answer


@pytest.mark.parametrize("name", ["pay", "Pay"])
async def test_a_call_by_hand_without_the_role_is_in_the_ledger_as_denied(engine, bank, name):
    engine.model.replies(pay(), "done")
    await engine.serve(tools=[bank.pay], tool={"pay": FINANCE})
    run = await engine.submit()
    with pytest.raises(Forbidden, match="the token of mallory does not have it"):
        await as_seen_by(await person(engine, "mallory"), run).call(name, {"invoice": "X", "cents": 99_900_000})
    assert [each.verdict for each in await run.commands()] == ["refused"]
    [tried] = await run.effects()
    assert (tried.outcome, tried.submitter, tried.approver, bank.paid) == ("denied", "mallory", None, [])


async def test_approvers_that_a_deploy_adds_hold_for_a_call_that_was_waiting(engine, bank):
    engine.model.replies(pay(), "done")
    await engine.serve(tools=[bank.pay], guard={"approve": ["pay"]})
    run = await engine.submit(who="ada")
    await engine.serve(tools=[bank.pay], tool={"pay": FINANCE})
    await as_seen_by(await person(engine, "ada", "finance"), run).approve()
    assert (bank.paid, (await run.status()).pending[0].barred) == ([], ["ada"])
    await as_seen_by(await person(engine, "bob", "finance"), run).approve()
    assert bank.paid == [5]


async def test_a_rehearsal_only_notes_a_file_tool_that_has_approvers(engine):
    engine.model.replies(call("write_file", path="rates.txt", content="9"), "done")
    await engine.serve(tools=["files"], tool={"write_file": FINANCE})
    [listed] = (await engine.client.rehearsal((await engine.submit(rehearse=True)).id)).effects
    assert (listed.approvers, listed.diff) == (["finance"], None)


async def test_a_run_of_a_tool_with_approvers_and_a_limit_can_be_replayed(engine, bank):
    engine.model.replies(pay(), "done")
    await engine.serve(tools=[bank.pay], tool={"pay": FINANCE | {"limit": {"cents": 5, "per": "day"}}})
    await as_seen_by(await person(engine, "bob", "finance"), run := await engine.submit()).approve()
    assert ((await engine.client.replay(run.id, agent=engine.agent)).passed, bank.paid) == (True, [5])


async def test_a_key_needs_the_role_also_after_its_run_is_deleted(stack, bank):
    stack.model.replies(pay(), "done")
    await stack.serve(tools=[bank.pay], tool={"pay": FINANCE})
    await waiting_for(run := await stack.submit(), "approval")
    await (bob := await person(stack, "bob", "finance")).run(run.id).approve()
    await finished(run)
    await run.delete()
    with pytest.raises(Forbidden, match="no token was given"):
        await stack.client.free_key("pay", "A-17")
    await bob.free_key("pay", "A-17")


async def test_the_second_approver_is_told_of_an_edit(stack, bank):
    stack.model.replies(pay(), "done")
    with Receiver() as hook:
        await stack.serve(tools=[bank.pay], tool={"pay": FINANCE}, notify=[{"url": hook.url}])
        await waiting_for(run := await stack.submit(), "approval")
        await until(lambda: hook.taken("waiting"))
        await (await person(stack, "bob", "finance")).run(run.id).approve(arguments={"invoice": "A-17", "cents": 4})
        await until(lambda: "bob changed its arguments" in str(hook.taken("waiting")))


async def test_temporals_own_tools_cannot_make_a_name_verified(stack, bank):
    stack.model.replies(pay(), "done")
    await stack.serve(tools=[bank.pay], tool={"pay": FINANCE})
    temporal, given = (
        (await stack.client.backend.connection()).client,
        {"task": "Pay", "who": "ada", "is_verified": True},
    )
    await temporal.start_workflow("AgentRun", given, id=stack.name, task_queue=stack.name)
    await waiting_for(run := stack.client.run(stack.name), "approval")
    await (await handle(stack, run.id)).signal("stop", {"who": "bob", "roles": ["finance"]})
    status = await finished(run)
    assert (status.submitter, status.submitter_verified) == ("ada", False)
    assert [(line.who, line.verified) for line in await stack.client.audit()] == [("bob", False), ("ada", False)]
    assert not any(note.is_verified for step in (await run.story()).steps for note in step.notes)


async def test_a_stop_with_a_token_is_shown_as_verified(stack, bank):
    stack.model.replies(pay())
    await stack.serve(tools=[bank.pay], tool={"pay": FINANCE})
    await waiting_for(run := await stack.submit(), "approval")
    await (await person(stack, "bob")).run(run.id).stop()
    await finished(run)
    assert "stop by bob" in [str(note) for step in (await run.story()).steps for note in step.notes]
    assert [(each.what, each.verified) async for each in run.events() if each.kind == "command"] == [
        ("task", False),
        ("stop", True),
    ]


async def test_a_client_whose_token_is_revoked_changes_nothing_more(stack, bank):
    stack.model.replies(pay())
    await stack.serve(tools=[bank.pay], tool={"pay": FINANCE})
    await waiting_for(run := await stack.submit(), "approval")
    bob = await person(stack, "bob", "finance")
    await stack.client.tokens.revoke("bob")
    schedule = partial(bob.schedules.add, "s", "Pay", every="1d")
    for change in (
        bob.run(run.id).approve,
        bob.run(run.id).delete,
        partial(bob.submit, "Pay"),
        partial(bob.tokens.add, "b"),
        schedule,
    ):
        with pytest.raises(Forbidden, match="revoked"):
            await change()


async def test_an_approval_whose_token_is_revoked_before_the_call_starts_does_not_count(engine, bank):
    engine.model.replies(pay("A", 1) + pay("B", 2), "done")
    await engine.serve(tools=[bank.pay], tool={"pay": FINANCE})
    run = await engine.submit()
    thief, bob = [as_seen_by(await person(engine, name, "finance"), run) for name in ("thief", "bob")]
    await thief.approve("1.2")
    await engine.client.tokens.revoke("thief")
    await bob.approve("1.1")
    assert bank.paid == [1] and "thief approved it has been revoked" in (await run.status()).detail


async def test_an_edit_in_an_application_stands_through_later_waits_and_bars_its_author(stack, bank):
    stack.model.replies(pay(cents=900), "done")
    async with serve(Agent(name=stack.name, tools=[bank.pay], folder=stack.folder)):
        await finished(rehearsal := await stack.submit(rehearse=True))
    await stack.serve(tools=[bank.pay], tool={"pay": FINANCE})
    bob, eve, ann = [await person(stack, name, "finance") for name in ("bob", "eve", "ann")]
    run = stack.client.run((await stack.client.apply(rehearsal.id)).application)
    await bob.run(run.id).approve(arguments={"invoice": "A-17", "cents": 4})
    await waiting_for(run, "approval")
    await rehearsal.send("Eve has a word in this.", who="eve")
    await finished(rehearsal)
    await eve.run(run.id).approve()
    await until(lambda: _bars(run, "eve"))
    bank.troubles = ["unknown"]
    await ann.run(run.id).approve()
    await waiting_for(run, "unknown_effect")
    with pytest.raises(Forbidden, match="bob had a hand"):
        await bob.run(run.id).resolve(retry=True)
    await ann.run(run.id).resolve(retry=True)
    await finished(run)
    assert bank.paid == [4]


async def _bars(run, name):
    status = await run.status()
    return status.needs_person and name in status.pending[0].barred


async def test_the_approver_of_a_call_by_hand_hears_of_a_doubt(engine):
    @tool(approvers=["finance"])
    def wire() -> None:
        raise OutcomeUnknown

    engine.model.replies(call("wire"))
    await engine.serve(tools=[wire])
    bob = as_seen_by(await person(engine, "bob", "finance"), await engine.submit())
    await bob.approve()
    proposed = await bob.call("wire")
    assert proposed.waits and "call 1.1 may have taken effect already" in proposed.text


async def test_a_specialists_settings_do_not_weaken_the_leads_tool(engine):
    @tool(approvers=["cfo"])
    def wire() -> None: ...

    lax = Agent(name="lax", tools=[wire], tool={"wire": {"approvers": ["clerk"]}}, folder=engine.folder)
    engine.model.replies(call("wire"))
    await engine.serve(tools=[wire], delegate={"agents": [lax]})
    assert (await engine.run()).pending[0].approvers == ["cfo"]


async def test_a_status_and_its_effects_have_the_agents_version(engine, bank):
    versions = []
    engine.model.replies(lambda _: pay(str(len(versions))), "done")
    for settings in ({}, {}, {"instructions": "Be careful."}, {"tool": {"pay": {"limit": {"calls": 9, "per": "day"}}}}):
        await engine.serve(tools=[bank.pay], **settings)
        run = await engine.submit()
        versions.append((await run.status()).agent_version)
        assert [each.agent_version for each in await run.effects()] == versions[-1:]
    assert versions[0] == versions[1] and len(set(versions)) == 3


@pytest.mark.parametrize("approvers", [[], ["two words"], "finance"])
def test_approvers_that_name_no_role_are_refused(approvers):
    with pytest.raises((ValueError, PerdureError), match="approvers"):
        Agent(tool={"pay": {"approvers": approvers}})


async def test_the_decorator_takes_approvers_and_a_limit(engine):
    @tool(approvers=["finance"], limit={"calls": 0, "per": "run"})
    def wire() -> None: ...

    engine.model.replies(call("wire"))
    await engine.serve(tools=[wire])
    await as_seen_by(await person(engine, "bob", "finance"), run := await engine.submit()).approve()
    assert (await run.status()).waiting_for == "limit"
