import pytest

from perdure import Agent, PerdureError
from perdure.testing import call
from tests.helpers import ROOT, finished, ledger, waiting_for

PRICE = "price = { input = 1000, output = 1000 }"
BILLING = f"""
name = "billing"
description = "Pays"
tools = ["tools.py"]
model = {{ name = "strong", {PRICE} }}
guard.approve = ["pay"]
output_schema = {{ type = "object", required = ["paid"] }}
"""


def script(request):
    if request.body["model"] != "strong":
        return request.results[0] if request.results else call("delegate_task", task="Pay 5", agent="billing")
    return [call("pay", cents=5), "Paid!", '{"paid": 5}'][request.turn]


def write_team(stack):
    (stack.folder / "billing.toml").write_text(BILLING)
    tools = f"import sys; sys.path.append({str(ROOT)!r}); from tests.helpers import pay"
    stack.write_agent(f'tools = []\nmodel = {{ {PRICE} }}\ndelegate.agents = ["billing.toml"]', tools)
    stack.model.script = script


async def test_a_specialists_approval_shows_on_the_parent_survives_a_crash_and_its_cost_is_the_parents(stack):
    write_team(stack)
    worker = await stack.start_worker()
    status = await waiting_for(run := await stack.submit(usd=100), "approval")
    assert [pending.tool for pending in status.pending] == ["pay"]
    worker.kill()
    await run.approve()
    await stack.start_worker()
    status = await finished(run)
    assert (status.answer, ledger(stack)) == ('{"paid": 5}', ["5"])
    assert "- billing: Pays" in str(stack.model.requests[0].body["tools"])
    assert status.usage.input_tokens == sum(request.tokens for request in stack.model.requests)
    assert status.usage.usd == pytest.approx(status.usage.tokens / 1000)
    assert [event.status.agent async for event in run.events() if event.kind == "wait"] == ["billing"]


async def test_perdure_run_hosts_its_specialists_and_stop_ends_them(stack):
    write_team(stack)
    assert (await stack.command("run", "Go", "--id", stack.name)).returncode == 3
    assert (await stack.command("stop", stack.name)).returncode == 0
    assert [(status.agent, status.status) for status in await stack.client.list()] == [
        ("billing", "stopped"),
        (stack.name, "stopped"),
    ]


async def test_a_cycle_of_agents_is_bounded(stack):
    for own, other in (("ping", "pong"), ("pong", "ping")):
        agent = f'name = "{own}"\ntools = []\ndelegate = {{ agents = ["{other}.toml"], max_depth = 3 }}'
        (stack.folder / f"{own}.toml").write_text(agent)

    def script(request):
        if request.results or "delegate_task" not in request.tools:
            return "done"
        return call("delegate_task", task="Again", agent="pong" if "- pong" in str(request.body["tools"]) else "ping")

    stack.model.script = script
    await stack.serve(tools=[], delegate={"agents": ["ping.toml"], "max_depth": 3})
    await stack.run()
    assert [status.agent for status in await stack.client.list()] == ["ping", "pong", "ping", stack.name]


async def test_two_specialists_with_one_name_are_refused(stack):
    with pytest.raises(PerdureError, match="two agents are named default"):
        await stack.serve(delegate={"agents": [Agent(description="One"), Agent(description="Another")]})
