"""What an operator watches."""

import re
from datetime import timedelta
from unittest.mock import Mock

import httpx2
import pytest

from perdure import OutcomeUnknown, serve, tool
from perdure.agent import Agent
from perdure.engine.notifications import courier
from perdure.hosting import metrics, sweeper
from perdure.hosting.room import Room
from perdure.hosting.server import free_port
from perdure.testing import call, say, until
from tests.helpers import ROOT, handle, waiting_for


@tool
def pay() -> str:
    raise OutcomeUnknown


@pytest.fixture
async def watched(stack, monkeypatch):
    """Serves an agent, and gives what reads a metric."""

    async def read(name, **labels):
        async with httpx2.AsyncClient(trust_env=False) as http:
            lines = (await http.get(f"http://{address}/metrics")).text.splitlines()
        wanted = [f"{name}{{", *(f'{key}="{value}"' for key, value in labels.items())]
        return next((float(line.split()[-1]) for line in lines if all(part in line for part in wanted)), None)

    async def reaches(name, test, **labels):
        async def is_there():
            return (value := await read(name, **labels)) is not None and test(value)

        await until(is_there)

    async def start(**settings):
        agent = Agent(name=stack.name, folder=stack.folder, timing={"heartbeat": 20, "drain": 0.01}, **settings)
        await stack._cleanup.enter_async_context(serve(agent, metrics_address=address))
        return reaches

    monkeypatch.setattr(sweeper, "_SWEEP_SECONDS", 0.2)
    address = f"127.0.0.1:{free_port()}"
    return start


async def test_waits_unknown_outcomes_and_spending(stack, watched):
    stack.model.replies(call("pay"), "done")
    reaches = await watched(tools=[pay], model={"price": {"input": 1000, "output": 0}}, budget={"usd_per_day": 50})
    for name in ("oldest_wait_seconds", "unknown_outcomes", "spent_today_usd", "notices_given_up_total"):
        await reaches(f"perdure_{name}", lambda value: value == 0, queue=stack.name)
    status = await waiting_for(run := await stack.submit(), "unknown_effect")
    await reaches("perdure_waiting_runs", lambda value: value == 1, waiting_for="unknown_effect")
    await reaches("perdure_oldest_wait_seconds", lambda value: 0 < value < 600)
    await reaches("perdure_unknown_outcomes", lambda value: value == 1)
    await reaches("perdure_spent_today_usd", lambda value: value == pytest.approx(status.usage.usd) and value > 0)
    await reaches("perdure_daily_cap_usd", lambda value: value == 50)
    await run.resolve(happened="It did.")
    for name in ("oldest_wait_seconds", "unknown_outcomes"):
        await reaches(f"perdure_{name}", lambda value: value == 0)


async def test_a_run_that_was_terminated_is_no_wait(stack, watched):
    stack.model.replies(call("ask_user", question="Go on?"))
    reaches = await watched(tools=["ask"])
    status = await stack.run()
    await reaches("perdure_oldest_wait_seconds", lambda value: value > 0)
    await (await handle(stack, status.id)).terminate()
    await reaches("perdure_oldest_wait_seconds", lambda value: value == 0)


async def test_queued_work(stack, watched):
    stack.model.replies(say("").held())
    reaches = await watched(worker={"slots": 1})
    for _ in range(3):
        await stack.submit()
    await reaches("perdure_queued_work", lambda value: value == 2, kind="activity")
    await reaches("perdure_oldest_queued_seconds", lambda value: value > 0, kind="activity")


async def test_notices_that_are_late_and_given_up(stack, watched, monkeypatch):
    monkeypatch.setattr(metrics, "_LATE", timedelta(0))
    stack.model.replies("done")
    reaches = await watched(notify=[{"url": f"http://127.0.0.1:{free_port()}/", "on": ["completed"]}])
    await stack.run()
    await reaches("perdure_late_notices", lambda value: value == 1)
    monkeypatch.setattr(courier, "MAX_NOTICE_ATTEMPTS", 1)
    await reaches("perdure_notices_given_up_total", lambda value: value == 1)
    await reaches("perdure_late_notices", lambda value: value == 0)


async def test_a_bug_in_one_part_of_a_round_is_logged_once_and_stops_no_other(watched, monkeypatch):
    monkeypatch.setattr(Room, "look", Mock(side_effect=KeyError("bug")))
    monkeypatch.setattr(sweeper, "logger", log := Mock())
    reaches = await watched()
    await reaches("perdure_failed_sweeps_total", lambda value: value > 2)
    await reaches("perdure_late_notices", lambda value: value == 0)
    log.error.assert_called_once_with("sweep failed", cause="KeyError: 'bug'", exc_info=True)


@pytest.mark.parametrize("file", ["deploy/alerts.yaml", "docs/operating/monitoring.md"])
def test_the_rules_and_the_manual_name_the_metrics_that_there_are(file):
    named = set(re.findall(r"perdure_\w+", (ROOT / file).read_text()))
    assert named == set(metrics.METRICS) if file.endswith(".md") else named <= set(metrics.METRICS)
