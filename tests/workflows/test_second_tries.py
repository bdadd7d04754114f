"""A call that may have taken effect is not simply made again, and what runs is what a person approved."""

import asyncio
import json
import threading
import uuid
from functools import partial

import psutil
import pytest
from pydantic import BaseModel, Field

from perdure import Agent, NotDelivered, NotHappened, OutcomeUnknown, ToolContext, ToolError, WaitFor, serve, tool
from perdure.engine.calls.failures import is_own_word
from perdure.processes import birth_of
from perdure.testing import call, until
from tests.helpers import finished, ledger, notes, pay, waiting_for


def fail(how):
    try:
        if how in ("wrapped", "hidden", "said meanwhile"):
            raise TimeoutError
    except TimeoutError as error:
        if how == "hidden":
            raise ValueError("no receipt") from None
        raise (ToolError if how == "said meanwhile" else RuntimeError)("no receipt") from error
    assert how != "assert"
    if how == "library":
        json.loads("<html>")
    kinds = {"reset": ConnectionResetError, "runtime": RuntimeError, "value": ValueError, "key": KeyError}
    raise (kinds | {"said": ToolError, "not": NotHappened})[how]("no")


@pytest.mark.parametrize(
    "how",
    ["reset", "assert", "wrapped", "hidden", "runtime", "library", "value", "key", "said", "said meanwhile", "not"],
)
def test_only_a_refusal_of_the_tools_own_means_that_nothing_happened(how):
    with pytest.raises(Exception) as caught:
        fail(how)
    assert is_own_word(caught.value, tool(fail)) == (how in ("value", "key", "said", "said meanwhile", "not"))


def paying_then(how, **options):
    @tool(name="pay", **options)
    def paying(context: ToolContext, cents: int) -> str:
        paid = pay(context, cents)
        if how == "unknown" and len((context.workspace / "ledger").read_text().split()) == 1:
            raise OutcomeUnknown
        return fail(how) if cents == 5 and how != "unknown" else paid

    return paying


def until_it_works(request):
    return "done" if request.results[1:] else call("pay", cents=5 + len(request.results))


async def test_after_a_lost_reply_any_further_call_of_the_tool_asks_a_person(stack):
    stack.model.script = until_it_works
    await stack.serve(tools=[paying_then("reset")])
    status = await (run := await stack.submit()).wait(60)
    doubt = "call 1.1 may have taken effect already, in step 1, so this may do it twice"
    assert [each.reasons for each in status.pending] == [[doubt]]
    assert ledger(stack) == ["5"]
    await run.approve()
    await finished(run)
    assert ledger(stack) == ["5", "6"]


async def test_a_call_that_needs_approval_anyway_asks_once_and_names_the_doubt(engine):
    engine.model.script = until_it_works
    await engine.serve(tools=[paying_then("reset", approval=lambda cents: cents > 5)])
    status = await (run := await engine.submit()).wait(60)
    assert "1.1 may have taken effect" in status.detail
    await run.approve(arguments={"cents": 7})
    assert (await run.wait(60)).status == "completed"


@pytest.mark.parametrize("route", ["child", "script", "fork"])
async def test_no_relative_of_the_run_repeats_it_unasked(stack, route):
    ways = {"child": call("delegate_task", task="Again"), "script": call("execute_code", code="pay(6)"), "fork": "done"}

    def script(request):
        if "Again" in request.messages[-1]["content"]:
            return call("pay", cents=6)
        return ways[route] if request.results else call("pay", cents=5)

    stack.model.script = script
    await stack.serve(tools=[paying_then("reset"), "delegate", "code"])
    await (run := await stack.submit()).wait(60)
    await waiting_for((await run.fork(1, "Again")).run if route == "fork" else run, "approval")
    assert ledger(stack) == ["5"]


@pytest.mark.parametrize("found, paid", [("receipt 9", ["5"]), (NotHappened, ["5", "6"])])
async def test_reconcile_settles_an_error_too(engine, found, paid):
    paying = paying_then("reset")

    @paying.reconcile
    def find(cents):
        if found is NotHappened:
            raise found
        return found

    engine.model.script = lambda request: "done" if request.results == ["receipt 9"] else until_it_works(request)
    await engine.serve(tools=[paying])
    assert (await engine.run()).status == "completed"
    assert ledger(engine) == paid


@pytest.mark.parametrize("answer, then", [({"skip": True}, "waiting"), ({"happened": "paid"}, "completed")])
async def test_a_skipped_call_stays_in_doubt_and_a_confirmed_one_does_not(engine, answer, then):
    engine.model.script = until_it_works
    await engine.serve(tools=[paying_then("unknown")])
    await waiting_for(run := await engine.submit(), "unknown_effect")
    await run.resolve(**answer)
    assert (await run.wait(60)).status == then


def first_result(request):
    return request.results[0] if request.results else call("pay", cents=5)


@pytest.mark.parametrize("how", ["assert", "wrapped"])
async def test_a_bug_after_the_effect_does_not_free_its_key(stack, how):
    stack.model.script = first_result
    await stack.serve(tools=[paying_then(how, key=lambda cents: "order")])
    await finished(first := await stack.submit())
    assert "not known whether" in (await stack.run()).answer
    await first.delete()
    assert "not known whether" in (await stack.run()).answer
    assert ledger(stack) == ["5"]


async def test_a_keyed_call_whose_event_never_came_may_have_happened(stack):
    @tool(name="pay", key=lambda cents: "order")
    def start(cents: int) -> str:
        raise WaitFor("receipt", timeout=0.01)

    stack.model.script = first_result
    await stack.serve(tools=[start])
    await finished(await stack.submit())
    assert "not known whether" in (await stack.run()).answer


async def test_a_key_cannot_be_freed_while_a_second_try_runs(stack):
    tries, go_on = [], asyncio.Event()

    @tool(name="pay", key=lambda cents: "order")
    async def refund(cents: int) -> str:
        tries.append(cents)
        if len(tries) == 1:
            raise OutcomeUnknown
        await go_on.wait()
        return "paid"

    stack.model.script = first_result
    await stack.serve(tools=[refund])
    await waiting_for(run := await stack.submit(), "unknown_effect")
    await run.resolve(retry=True)
    await until(lambda: len(tries) == 2)
    try:
        with pytest.raises(NotDelivered, match="under way"):
            await stack.client.free_key("pay", "order")
    finally:
        go_on.set()


async def test_a_call_that_is_past_its_timeout_is_neither_tried_again_nor_freed_while_it_works(stack):
    tries, go_on = [], threading.Event()

    @tool(name="pay", key=lambda cents: "order", timeout=0.2)
    def slow(cents: int) -> str:
        tries.append(cents)
        go_on.wait(120)
        return "paid"

    async def was_refused():
        return tries[1:] or any("still at work" in note for note in await notes(run))

    stack.model.script = first_result
    await stack.serve(tools=[slow])
    await waiting_for(run := await stack.submit(), "unknown_effect")
    await until(lambda: tries)
    try:
        with pytest.raises(NotDelivered, match="under way"):
            await stack.client.free_key("pay", "order")
        await run.resolve(retry=True)
        await until(was_refused)
    finally:
        go_on.set()
    assert (await finished(run)).answer == "paid"
    assert tries == [5]


class Review(BaseModel):
    by: str
    blocking: bool = False


async def test_an_approval_shows_the_defaults_too(engine):
    @tool(approval=True)
    def open_pr(branch: str, reviews: list[Review], merge: bool = True, base: str | None = None) -> None: ...

    engine.model.replies(call("open_pr", branch="fix", reviews=[{"by": "bot"}]))
    await engine.serve(tools=[open_pr])
    [pending] = (await engine.run()).pending
    reviews = [{"by": "bot", "blocking": False}]
    assert pending.arguments == {"branch": "fix", "reviews": reviews, "merge": True, "base": None}


async def approved_after_a_deploy(engine, new, **answer):
    @tool(approval=True)
    def open_pr(branch: str) -> str: ...

    engine.model.replies(call("open_pr", branch="fix"), lambda request: request.results[0])
    await engine.serve(tools=[open_pr])
    await waiting_for(run := await engine.submit(), "approval")
    await engine.serve(tools=[tool(name="open_pr", approval=True)(new)])
    await run.approve(**answer)
    return run


@pytest.mark.parametrize("answer", [{}, {"arguments": {"branch": "fix"}}], ids=["plain", "edited"])
async def test_a_tool_that_gained_an_argument_asks_again(engine, answer):
    run = await approved_after_a_deploy(engine, lambda branch, merge=True: f"merged: {merge}", **answer)
    status = await run.wait(60)
    assert [each.arguments for each in status.pending] == [{"branch": "fix", "merge": True}]
    assert "has changed" in status.detail
    await run.approve()
    assert (await finished(run)).answer.startswith("merged: True")


async def test_a_tool_whose_partial_binds_a_new_value_asks_again(stack):
    def deployed(merge):
        return tool(name="open_pr", approval=True)(partial(lambda branch, merge: str(merge), merge=merge))

    stack.model.replies(call("open_pr", branch="fix"), "done")
    async with serve(Agent(name=stack.name, folder=stack.folder, tools=[deployed(False)])):
        await waiting_for(run := await stack.submit(), "approval")
        await until(run.is_settled)
    await stack.serve(tools=[deployed(True)])
    await run.approve()
    assert "has changed" in (await run.wait(60)).detail


async def test_a_default_from_a_factory_runs_as_it_was_shown(engine):
    @tool(approval=True)
    def open_pr(branch: str, ticket: str = Field(default_factory=lambda: uuid.uuid4().hex)) -> str:
        return ticket

    engine.model.replies(call("open_pr", branch="fix"), lambda request: request.results[0])
    await engine.serve(tools=[open_pr])
    [pending] = (await waiting_for(run := await engine.submit(), "approval")).pending
    await run.approve()
    assert (await finished(run)).answer == pending.arguments["ticket"]


async def test_a_generator_that_fails_after_an_item_is_in_doubt(engine):
    @tool(name="pay")
    def pay_all(context: ToolContext, cents: int):
        yield pay(context, cents)
        raise ValueError("no such order")

    engine.model.script = until_it_works
    await engine.serve(tools=[pay_all])
    await waiting_for(await engine.submit(), "approval")
    assert ledger(engine) == ["5"] and "after it had given" in engine.model.requests[-1].results[0]


async def test_a_call_that_no_longer_fits_its_tool_did_not_run(engine):
    run = await approved_after_a_deploy(engine, lambda head: "opened")
    assert (await finished(run)).answer.startswith("Error: Not run: the tool has changed")


async def test_a_repeated_read_runs_again(engine):
    balances = iter([10, 20])

    @tool(effect="read")
    def balance() -> int:
        return next(balances)

    engine.model.replies(call("balance"), call("balance"), lambda request: request.results[1])
    await engine.serve(tools=[balance])
    assert (await engine.run()).answer == "20"


def test_on_macos_a_corrected_clock_leaves_a_birth_as_it_was(monkeypatch):
    monkeypatch.setattr(psutil, "LINUX", False)
    monkeypatch.setattr(psutil, "OSX", True)
    before = birth_of(psutil.Process())
    corrected = psutil.Process().create_time() + 30
    monkeypatch.setattr(psutil.Process, "create_time", lambda _: corrected)
    assert birth_of(psutil.Process()) == before
