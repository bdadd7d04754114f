"""What follows from the one definition of each wait, command and option."""

from typing import get_args

import pytest
from temporalio.workflow import _Definition

from perdure.protocol.activities import ActivityResult
from perdure.protocol.commands import COMMANDS, Finish, Stop, TakeOver
from perdure.protocol.options import RunOptions
from perdure.protocol.signals import parse_signal
from perdure.protocol.state import RunInput
from perdure.protocol.status import RunStatus
from perdure.protocol.waits import WAITS, Reason
from perdure.web import api
from perdure.workflows.agent_run import AgentRun


def test_each_reason_has_its_kind_of_wait():
    assert set(WAITS) == set(get_args(Reason))


@pytest.mark.parametrize("kind", WAITS.values())
def test_a_wait_reads_only_fields_of_the_status_and_names_only_commands(kind):
    assert kind.model_fields.keys() <= RunStatus.model_fields.keys()
    assert set(kind.answered_by) <= COMMANDS.keys()


def test_each_command_is_a_signal_with_its_hint():
    signals = _Definition.must_from_class(AgentRun).signals
    assert {name: each.description for name, each in signals.items()} == {k: c.hint for k, c in COMMANDS.items()}


def test_each_command_that_people_send_has_a_route():
    routes = {route.name for route in api.commands.router.routes}
    assert routes == {"fork", "rehearsal", *COMMANDS} - {"release", "recheck"}


@pytest.mark.parametrize("halt", [Stop(id="1"), TakeOver(id="2", who="ada"), Finish(text="Mine")])
def test_a_halt_mark_comes_back_as_the_command_that_it_was(halt):
    assert ActivityResult.model_validate_json(ActivityResult(halt=halt).to_json()).halt == halt


@pytest.mark.parametrize(
    ("kind", "payload", "fields"),
    [
        ("deny", {"reason": "No"}, {"text": "No"}),
        ("deny", "3.1", {"call": "3.1"}),
        ("approve", {"args": {"cents": 1}}, {"arguments": {"cents": 1}}),
        ("resolve", "skip", {"skip": True}),
    ],
)
def test_a_signal_takes_second_names_and_bare_strings(kind, payload, fields):
    assert parse_signal(COMMANDS[kind], [payload]) == COMMANDS[kind](**fields)


@pytest.mark.parametrize(
    ("kind", "payload", "why"),
    [("stop", {"steps": 1}, "stop does not take steps"), ("deny", {"text": "a", "reason": "b"}, "mean the same")],
)
def test_a_signal_with_a_wrong_field_is_told_which(kind, payload, why):
    with pytest.raises(ValueError, match=why):
        parse_signal(COMMANDS[kind], [payload])


def test_each_option_but_the_files_is_a_field_of_the_input():
    assert RunOptions.__optional_keys__ - RunInput.model_fields.keys() == {"attach"}
