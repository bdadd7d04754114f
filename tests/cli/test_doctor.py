import pytest

from perdure.agent import load_agent
from perdure.cli.doctor import _examine_model
from perdure.testing import call, error
from tests.helpers import DIMS_THE_LAMP


async def trial(stack, *replies, settings=""):
    stack.model.in_order("OK", *replies)
    agent = load_agent(stack.write_agent(f'[model]\nname = "m"\nbase_url = "{stack.model.url}"\n{settings}'))
    model, calls = await _examine_model(agent, agent.model)
    assert (model.ok, calls.name) == (True, "Tool calls")
    return calls


@pytest.mark.parametrize(
    "reply, said",
    [
        ("I have dimmed it.", 'it only said "I have dimmed it."'),
        ("", "its reply was empty"),
        (call("set_lamp", room="kitchen", level="low"), "level"),
        (call("set_lamp", level="L1_dim"), "room"),
        (call("dim", room="kitchen"), 'it called "dim"'),
        (error(400, "m does not support tools"), "does not support tools"),
    ],
)
async def test_a_model_that_makes_no_right_call_is_named_with_what_it_did(stack, reply, said):
    check = await trial(stack, reply)
    assert not check.ok and said in check.detail and "chat template" in check.detail


async def test_one_slip_is_forgiven_and_only_the_schema_has_the_choices(stack):
    assert (await trial(stack, "Sure.", DIMS_THE_LAMP)).ok
    assert "L1_dim" not in stack.model.requests[-1].text


async def test_a_model_without_function_calling_passes_by_the_text_api(stack):
    written = '{"tool": "set_lamp", "arguments": {"room": "kitchen", "level": "L1_dim"}}'
    assert (await trial(stack, written, settings='api = "text"')).ok


async def test_an_outage_is_not_blamed_on_the_template(stack):
    check = await trial(stack, error(503))
    assert not check.ok and "template" not in check.detail


async def test_the_command_fails_for_it_unless_the_agent_has_no_tools(stack):
    stack.model.replies("OK")
    stack.write_agent("")
    tried = await stack.command("doctor")
    assert tried.returncode == 2 and "✗ Tool calls" in tried.stdout
    stack.write_agent("tools = []")
    assert (await stack.command("doctor")).returncode == 0
