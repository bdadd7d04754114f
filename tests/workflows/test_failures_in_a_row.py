"""A tool's failures are counted in the order in which the model made the calls."""

import pytest

from perdure.protocol import prompts
from perdure.protocol.state import Call, RunState
from perdure.protocol.transcript import Result
from perdure.workflows.rules import steps
from tests.rules import end_call, pending, reply, results, send

TWICE = prompts.TRY_ANOTHER_WAY.format(tool="edit", times=2)


def edit(call_id, **fields):
    return Call(id=call_id, tool="edit", effect="once", **fields)


def refused(call_id):
    return edit(call_id, refusal="arguments", text="The arguments are wrong")


def end_first_call(state, ok):
    end_call(state, result=Result(outcome="done" if ok else "failed"))


def notes(state):
    return {call: result.note for call, result in results(state).items()}


def test_a_first_failure_is_not_called_the_second_because_a_later_call_was_refused():
    state = RunState.model_validate_json(pending(edit("1.1"), refused("1.2")).to_json())
    end_first_call(state, ok=False)
    assert notes(state) == {"1.1": "", "1.2": TWICE}


def test_a_success_ends_the_row_before_a_later_refusal_starts_another():
    state = pending(refused("1.1"))
    steps.close_step(state)
    reply(state, calls=[edit("2.1"), refused("2.2")])
    end_first_call(state, ok=True)
    assert notes(state) == {"1.1": "", "2.1": "", "2.2": ""}
    assert state.streaks.tool_failures == {"edit": 1}


@pytest.mark.parametrize(("kind", "fields"), [("deny", {}), ("stop", {}), ("steer", {"text": "No", "now": True})])
def test_a_call_that_a_person_kept_from_running_has_not_failed(kind, fields):
    state = pending(refused("1.1"), edit("1.2", state="approval", asks=[""]))
    send(state, kind, **fields)
    assert notes(state) == {"1.1": "", "1.2": ""}


def test_a_refusal_is_recorded_when_the_run_ends_with_an_earlier_call_unknown():
    state = pending(edit("1.1", state="unknown", doubted=True), refused("1.2"))
    send(state, "stop")
    assert list(notes(state)) == ["1.2"]
