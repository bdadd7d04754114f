"""An outside event becomes the result of the calls that wait for it."""

import asyncio
import json
import time
from unittest.mock import Mock

import pytest

from perdure import PerdureError, ToolContext, WaitFor, tool
from perdure.hosting import sweeper
from perdure.protocol.limits import MAX_EVENT_DAYS
from perdure.protocol.state import Awaited
from perdure.store.database import StoreUnavailable
from perdure.store.events import Events
from perdure.testing import call, until
from tests.helpers import finished, handle, ledger, notes, pay


@tool(effect="read")
def await_build(build: str, timeout: float | None = None) -> dict:
    """Wait for a build."""
    raise WaitFor(f"ci:{build}", timeout)


@tool
def deploy(context: ToolContext) -> dict:
    """Start a deploy, and wait for its end."""
    pay(context, 1)
    raise WaitFor("deployed")


def then_echo(*calls):
    return lambda request: (
        calls[len(request.results)] if len(request.results) < len(calls) else " ".join(request.results)
    )


async def awaiting(run):
    async def status():
        found = await run.status()
        return found if found.waiting_for == "event" and found.event_key else None

    return await until(status)


async def test_an_event_goes_to_each_waiting_run_as_a_tools_words(stack):
    stack.model.script = then_echo(call("await_build", build="7"))
    await stack.serve(tools=[await_build], guard={"wait_timeout": 0})
    runs = [await stack.submit() for _ in range(2)]
    for run in runs:
        status = await awaiting(run)
        assert (status.event_key, status.needs_person, status.deadline) == ("ci:7", False, None)
    delivered = await stack.client.event("ci:7", {"passed": True}, who="ci")
    assert delivered.runs == sorted(run.id for run in runs)
    for run in runs:
        assert json.loads((await finished(run)).answer) == {"passed": True}
        assert any("ci" in note and "ci:7" in note for note in await notes(run))
    assert stack.model.requests[-1].messages[-1]["role"] == "tool"
    await awaiting(await stack.submit())  # It is used up.


async def test_early_events_are_kept_in_order_each_is_taken_once_and_a_repeat_counts_once(stack):
    stack.model.script = then_echo(*[call("await_build", build="7")] * 3)
    sent = [await stack.client.event("ci:7", number, id=f"e{number}") for number in (1, 1, 2)]
    assert [(each.runs, each.is_repeat) for each in sent] == [([], False), ([], True), ([], False)]
    await stack.serve(tools=[await_build])
    await awaiting(run := await stack.submit())
    assert (await stack.client.event("ci:7", 1, id="e1")).is_repeat
    await stack.client.event("ci:7", 3)
    assert (await finished(run)).answer == "1 2 3"


async def test_a_timeout_tells_the_model_and_a_later_event_is_kept(stack):
    stack.model.script = then_echo(call("await_build", build="7", timeout=0.5))
    await stack.serve(tools=[await_build])
    assert "did not come in time" in (await stack.run()).answer
    assert (await stack.client.event("ci:7", "late")).runs == []
    stack.model.script = then_echo(call("await_build", build="7"))
    assert (await stack.run()).answer == '"late"'


async def test_an_effect_before_the_wait_happens_once_although_the_worker_and_the_sender_die(stack):
    stack.model.script = then_echo(call("deploy"))
    stack.write_agent('tools = ["tools.py"]', "from tests.unattended.test_outside_events import deploy")
    worker = await stack.start_worker()
    await awaiting(run := await stack.submit())
    worker.kill()
    stack.client.backend.store.events.deliver("deployed", '"ok"', "ci", None)  # And no signal follows.
    await stack.start_worker()
    assert ((await finished(run)).answer, ledger(stack)) == ('"ok"', ["1"])


async def test_a_worker_goes_on_passing_events_on_after_a_round_that_failed(stack, monkeypatch):
    unwoken, faults = Events.unwoken, [StoreUnavailable("disk I/O error")]

    def failing_once(events):
        if faults:
            raise faults.pop()
        return unwoken(events)

    monkeypatch.setattr(Events, "unwoken", failing_once)
    monkeypatch.setattr(sweeper, "_SWEEP_SECONDS", 0.2)
    monkeypatch.setattr(sweeper, "logger", log := Mock())
    stack.model.script = then_echo(call("await_build", build="7"))
    await stack.serve(tools=[await_build])
    await awaiting(run := await stack.submit())
    stack.client.backend.store.events.deliver("ci:7", '"ok"', "ci", None)  # And no signal follows.
    assert ((await finished(run)).answer, faults) == ('"ok"', [])
    log.error.assert_called_once_with("sweep failed", cause="StoreUnavailable: disk I/O error", exc_info=False)


@pytest.mark.parametrize("ending", ["stop", "terminate"])
async def test_a_run_that_has_ended_uses_no_event_up(stack, ending):
    stack.model.script = then_echo(call("await_build", build="7"))
    await stack.serve(tools=[await_build])
    await awaiting(run := await stack.submit())
    await (run.stop() if ending == "stop" else (await handle(stack, run.id)).terminate())
    await finished(run)
    await stack.client.event("ci:7", "kept")
    assert (await stack.run()).answer == '"kept"'


async def test_a_persons_call_does_not_wait(stack):
    stack.model.script = then_echo(call("await_build", build="7"))
    await stack.serve(tools=[await_build])
    await awaiting(run := await stack.submit())
    assert "did not come" in (await run.call("await_build", {"build": "8"})).text
    await stack.client.event("ci:7", 1)
    assert (await finished(run)).answer == "1"


async def test_the_command_delivers_and_bad_input_is_refused(stack):
    done = await stack.command("event", "ci:7", '{"passed": true}', "--json")
    assert json.loads(done.stdout) == {"key": "ci:7", "runs": [], "is_repeat": False} and "is kept" in done.stderr
    assert "must be JSON" in (await stack.command("event", "ci:7", "passed")).stderr
    for key, payload in [("", 1), ("a\n", 1), ("k" * 201, 1), ("k", "x" * 64_000), ("k", float("nan")), ("k", object)]:
        with pytest.raises(PerdureError, match="Nothing was delivered"):
            await stack.client.event(key, payload)
    with pytest.raises(ValueError, match="timeout"):
        WaitFor("k", "soon")


async def test_an_event_and_its_call_never_miss_each_other_and_an_old_one_is_dropped(store, monkeypatch):
    events = store.events
    for number in range(30):
        awaited = Awaited(key=f"k{number}")
        taken, _ = await asyncio.gather(
            asyncio.to_thread(events.take, "u", str(number), awaited),
            asyncio.to_thread(events.deliver, awaited.key, "1", "", None),
        )
        assert not events.take("other", str(number), awaited)
        assert events.take("u", str(number), awaited) == (taken or events.take("u", str(number), awaited)) is not None
    events.deliver("old", "1", "", None)
    later = time.time() + MAX_EVENT_DAYS * 86400 + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert not events.take("u", "old", Awaited(key="old"))
