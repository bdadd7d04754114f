from perdure import tool
from perdure.testing import call, error
from tests.helpers import finished, notes


@tool(effect="read")
def balance() -> str:
    """The ledger's balance."""
    return "balance: 120"


@tool(effect="read")
def statement() -> str:
    """The bank's balance."""
    return "closing balance: 120"


async def test_reflection_happens_once_and_may_lead_back_to_work(engine):
    engine.model.replies("A guess.", call("balance"), "It is 120.")
    await engine.serve(tools=[balance], review="reflect")
    status = await engine.run()
    assert (status.answer, status.verified) == ("It is 120.", True)
    assert engine.model.requests[-1].text.count("Check your answer once") == 1


async def test_an_uncited_or_invented_answer_is_sent_back_and_a_sound_one_passes(stack):
    stack.model.replies(call("balance"), "It is 120.", "It is 120.", "It is 125 [1.1].", "It is 120 [1.1].")
    await stack.serve(tools=[balance], review="cited")
    status = await stack.run()
    assert (status.answer, status.verified, status.exit_code) == ("It is 120 [1.1].", True, 0)
    last = stack.model.requests[-1]
    assert last.results == ["[1.1] balance: 120"] and "cites no call" in last.text and "125 is not in" in last.text


async def test_an_answer_that_still_fails_is_never_a_plain_success(engine):
    engine.model.replies(call("balance"), "It is 999 [1.1].")
    await engine.serve(tools=[balance], review="cited")
    status = await engine.run()
    assert (status.status, status.verified, status.exit_code, status.usage.steps) == ("completed", False, 7, 5)
    assert "999 is not in" in status.detail
    unreviewed = await engine.run(steps=2)
    assert (unreviewed.answer, unreviewed.verified) == ("It is 999 [1.1].", False)


async def test_strict_review_starts_another_round_when_the_reviewer_disagrees(stack):
    turns = [call("balance"), "120 [1.1].", "120 [1.1].", call("statement"), "120 [1.1][4.1]."]

    def script(request):
        if request.tools:
            return turns[request.turn]
        return '{"ok": true}' if "closing balance" in request.text else '{"ok": false, "objection": "Ask the bank."}'

    stack.model.script = script
    await stack.serve(tools=[balance, statement], review="strict")
    status = await stack.run()
    assert (status.answer, status.verified) == (turns[-1], True) and "Ask the bank." in stack.model.requests[-2].text
    assert status.usage.input_tokens == sum(request.tokens for request in stack.model.requests)
    stack.model.script = lambda request: turns[request.turn] if request.tools else error(500)
    unchecked = await stack.run()
    assert unchecked.verified is False and "could not be asked" in unchecked.detail


async def test_a_users_own_check(engine):
    (engine.folder / "checks.py").write_text(
        "def polite(answer):\n    return None if 'please' in answer else 'Say please.'"
    )
    engine.model.replies("Pay.", "Pay, please.")
    await engine.serve(checks=["checks.py:polite"])
    status = await engine.run()
    assert (status.answer, status.verified) == ("Pay, please.", True) and "Say please." in engine.model.requests[1].text


async def test_a_plan_comes_first_stays_coarse_and_records_its_reasons(engine):
    def plan(reason, *statuses):
        return call(
            "update_plan", stages=[{"title": f"Stage {n}", "status": s} for n, s in enumerate(statuses)], reason=reason
        )

    steps = [call("balance"), plan("Too fine", *["pending"] * 5), plan("To begin", "active", "pending")]
    engine.model.replies(*steps, plan("Found it", "done", "skipped"), "done")
    await engine.serve(tools=[balance], plan_first=True, review="reflect")
    run = await engine.submit()
    assert [stage.status for stage in (await finished(run)).plan] == ["done", "skipped"]
    too_fine, begun, done = engine.model.requests[-1].results
    assert "too long" in too_fine and "against the goal" not in begun and "against the goal" in done
    assert [note.rpartition(": ")[2] for note in await notes(run) if note.startswith("plan")] == [
        "To begin",
        "Found it",
    ]
