"""What the ledger says of each kind of call."""

import os
from datetime import UTC, datetime

import pytest

from perdure import Agent, NotHappened, OutcomeUnknown, ToolError, WaitFor, tool
from perdure.engine.runtime.version import agent_version
from perdure.home import login_name
from perdure.masking import Secrets
from perdure.testing import call, until
from tests.helpers import finished, handle, page, pay, waiting_for

ASKING = {"tools": [pay, page], "guard": {"approve": ["pay"]}}


@tool(key=lambda how, **_: how)
def send(how: str, text: str = "") -> str:
    """Send."""
    if errors := {"refused": ToolError, "lost": OutcomeUnknown, "broken": ConnectionError}.get(how):
        raise errors(how)
    return "sent"


def facts(effects, *names):
    return [tuple(getattr(effect, name) for name in names) for effect in effects]


async def test_an_effect_has_the_arguments_that_ran_its_time_and_who_stood_behind_it(engine):
    engine.model.replies(call("page", number=1) + call("pay", cents=9000), "done")
    await engine.serve(**ASKING)
    run = await engine.submit(who="ada")
    assert await run.effects() == []
    before = datetime.now(UTC)
    await run.approve(arguments={"cents": "4500"}, who="bob")
    [effect] = await run.effects()
    assert (effect.run, effect.call, effect.tool, effect.arguments) == (run.id, "1.2", "pay", {"cents": 4500})
    assert (effect.outcome, effect.submitter, effect.approver) == ("happened", "ada", "bob")
    assert effect.reason == "the tool's settings ask for approval"
    assert before <= effect.at <= datetime.now(UTC)
    assert effect.agent_version == engine.client.backend.runtime.version


async def test_long_arguments_are_whole_and_the_submitter_is_the_login_by_default(engine):
    engine.model.replies(call("send", how="well", text="x" * 9000), "done")
    await engine.serve(tools=[send])
    [effect] = await (await engine.submit()).effects()
    assert (effect.arguments["text"], effect.submitter, effect.approver) == ("x" * 9000, login_name(), None)


async def test_each_outcome_is_told_apart_and_a_twin_or_a_refused_call_has_no_row(engine):
    twins = call("send", how="well") + call("send", how="well")
    later = [call("send", how=how) for how in ("well", "refused", "broken")]
    engine.model.replies(twins + call("send", wrong=1), *later, "done")
    await engine.serve(tools=[send])
    effects = await (await engine.submit()).effects()
    expected = [("1.1", "happened"), ("2.1", "duplicate"), ("3.1", "failed"), ("4.1", "unknown")]
    assert facts(effects, "call", "outcome") == expected


async def test_a_denial_has_the_deniers_words_and_a_denied_read_has_no_row(engine):
    engine.model.replies(call("pay", cents=1), call("page", number=1), "done")
    await engine.serve(tools=[pay, page], guard={"approve": ["pay", "page"]})
    run = await engine.submit()
    await run.deny(reason="Too much", who="bob")
    await run.deny()
    [effect] = await run.effects()
    assert (effect.outcome, effect.approver, effect.reason) == ("denied", "bob", "Too much")
    assert effect.agent_version == engine.client.backend.runtime.version


async def test_whoever_allowed_a_tool_for_the_rest_of_the_run_approved_its_later_calls(engine):
    engine.model.replies(call("pay", cents=1), call("pay", cents=2), "done")
    await engine.serve(**ASKING)
    await (run := await engine.submit()).approve(always=True, who="bob")
    assert facts(await run.effects(), "call", "approver") == [("1.1", "bob"), ("2.1", "bob")]


@pytest.mark.parametrize(("answer", "outcome"), [({"happened": "It did."}, "happened"), ({"skip": True}, "unknown")])
async def test_an_unknown_outcome_is_listed_while_it_waits_and_resolve_settles_it(engine, answer, outcome):
    engine.model.replies(call("send", how="lost"), "done")
    await engine.serve(tools=[send])
    run = await engine.submit()
    assert facts(await run.effects(), "outcome") == [("unknown",)]
    await run.resolve(**answer)
    assert facts(await run.effects(), "outcome") == [(outcome,)]


async def test_a_persons_call_a_scripts_call_and_an_undo_are_listed(engine):
    script = call("execute_code", code="page(1)\nwrite_file(path='a', content='x')")
    engine.model.replies(script, call("ask_user", question="More?"))
    await engine.serve(tools=[pay, page, "files", "code", "ask"])
    run = await engine.submit(who="ada")
    await run.call("page", {"number": 1}, who="bob")
    await run.call("pay", {"cents": "5"}, who="bob")
    await run.undo(0, who="eve")
    effects = await run.effects()
    expected = [("1.1.2", "write_file", "ada"), ("p2", "pay", "bob"), ("p3", "perdure.undo", "eve")]
    assert facts(effects, "call", "tool", "submitter") == expected
    assert effects[1].arguments == {"cents": 5}


async def test_a_fork_does_not_list_what_it_inherited(engine):
    engine.model.replies(call("pay", cents=1), "done", call("pay", cents=2), "done")
    await engine.serve(tools=[pay])
    run = await engine.submit()
    engine.model.script = lambda request: "done" if "paid 2" in request.results else call("pay", cents=2)
    fork = (await run.fork(1, "Once more.")).run
    assert facts(await engine.client.effects(), "run", "call") == [(fork.id, "2.1"), (run.id, "1.1")]
    assert facts(await run.effects(), "call") == [("1.1",)]


async def test_a_childs_effects_are_its_parents_too_and_go_when_that_is_deleted(stack):
    def script(request):
        is_child = request.messages[1]["content"].startswith("Pay")
        return "done" if request.results else call("pay", cents=3) if is_child else call("delegate_task", task="Pay")

    stack.model.script = script
    await stack.serve(tools=[pay, "delegate"])
    await finished(run := await stack.submit(who="ada", labels={"customer": "c-7"}))
    assert facts(await run.effects(), "run", "submitter") == [(f"{run.id}.1.1", "ada")]
    assert len(await stack.client.effects(labels={"customer": "c-7"})) == 1
    await run.delete()
    assert await stack.client.effects() == []


async def test_an_effect_of_a_run_that_was_terminated_is_listed_and_its_late_result_settles_it(stack):
    @tool
    async def slow() -> str:
        """Take long."""
        return await until(lambda: (stack.folder / "go").exists() and "done")

    async def outcomes(**filters):
        return [effect.outcome for effect in await stack.client.effects(**filters)]

    async def has_happened():
        return await outcomes() == ["happened"]

    stack.model.replies(call("slow"))
    await stack.serve(tools=[slow])
    run = await stack.submit()
    assert await until(outcomes) == ["unknown"]
    await (await handle(stack, run.id)).terminate()
    assert await until(lambda: outcomes(status="stopped")) == ["unknown"]
    assert await outcomes(status="running") == []
    (stack.folder / "go").touch()
    await until(has_happened)


async def test_an_edited_call_of_a_terminated_run_is_found_again_when_that_is_resumed(stack):
    @tool(approval=True)
    async def slow(cents: int) -> str:
        """Take long."""
        return await until(lambda: (stack.folder / "go").exists() and f"paid {cents}")

    stack.model.replies(call("slow", cents=9000), lambda request: request.results[0])
    await stack.serve(tools=[slow])
    await waiting_for(run := await stack.submit(), "approval")
    await run.approve(arguments={"cents": 4500})
    await until(run.effects)
    await (await handle(stack, run.id)).terminate()
    (stack.folder / "go").touch()
    await run.resume()
    assert "paid 4500" in (await finished(run)).answer
    assert facts(await run.effects(), "arguments", "outcome") == [({"cents": 4500}, "happened")]


async def test_a_call_whose_worker_was_killed_is_listed_with_no_worker_left(stack):
    stack.write_agent('tools = ["tools.py"]', "from tests.helpers import pay")
    stack.model.replies(call("pay", cents=7))
    worker = await stack.start_worker(kill_during="pay")
    run = await stack.submit()
    await worker.exited()
    assert facts(await run.effects(), "arguments", "outcome") == [({"cents": 7}, "unknown")]


async def test_a_call_that_is_tried_again_has_one_row_and_an_event_settles_it(stack):
    tries = []

    @tool
    def build() -> str:
        """Build."""
        tries.append(1)
        raise NotHappened("busy") if len(tries) == 1 else WaitFor(stack.name)

    async def awaits():
        return (await run.status()).waiting_for == "event"

    stack.model.replies(call("build"), "done")
    await stack.serve(tools=[build])
    run = await stack.submit()
    await until(awaits)
    assert facts(await run.effects(), "outcome") == [("unknown",)]
    await stack.client.event(stack.name, "built")
    await finished(run)
    assert facts(await run.effects(), "outcome") == [("happened",)]


async def test_a_call_that_nobody_approved_in_time_is_denied(stack):
    stack.model.replies(call("pay", cents=1), call("pay", cents=2), "done")
    await stack.serve(**ASKING)
    await finished(run := await stack.submit(wait_timeout=0))
    assert facts(await run.effects(), "outcome", "approver") == [("denied", None)] * 2
    await waiting_for(other := await stack.submit(), "approval")
    await other.stop()
    await finished(other)
    assert await other.effects() == []


async def test_a_rehearsal_lists_what_it_would_do_and_then_what_its_application_did(stack):
    stack.model.replies(call("write_file", path="a", content="x") + call("pay", cents=1), "done")
    await stack.serve(tools=[pay, "files"], guard={"approve": ["pay"]})
    await finished(run := await stack.submit(rehearse=True, who="ada"))
    await run.apply(who="bob")
    effects, always = await run.effects(), "the tool's settings ask for approval"
    assert facts(effects, "tool", "outcome", "submitter", "approver", "reason") == [
        ("write_file", "rehearsed", "ada", None, None),
        ("pay", "rehearsed", "ada", None, always),
        ("perdure.carry", "happened", "ada", "bob", None),
        ("pay", "happened", "ada", "bob", always),
    ]
    assert len({effect.agent_version for effect in effects} - {None}) == 1


def version(tools=(pay,), **settings):
    agent = Agent(**settings)
    return agent_version(agent, ["model"], tools, None, Secrets(agent.key_names(), []))


def test_the_version_follows_the_prompt_the_settings_and_the_tools():
    changed = version(instructions="Be kind."), version(guard={"approve": ["pay"]}), version(tools=[pay, page])
    assert len({version(), version(model={"rails": True}), *changed}) == 5


def test_the_version_knows_nothing_of_the_host_or_its_secrets(tmp_path):
    os.environ["HOOK"] = "https://example.com/secret"
    model = {"base_url": "https://ada:secret@example.com/v1", "api_key_env": "OTHER_KEY"}
    assert version(folder=tmp_path, workspace=tmp_path, model=model, notify=[{"url": "$HOOK"}]) == version()
