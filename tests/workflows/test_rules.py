"""The pure rules, with no Temporal."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perdure.protocol.activities import CallOutcome
from perdure.protocol.state import Call
from perdure.protocol.transcript import Result
from perdure.workflows.rules import signals, steps
from perdure.workflows.rules.moves import Exhaust, RunCalls, Wait, next_move
from perdure.workflows.rules.status import details_page, status_of
from tests.rules import payment, pending, send


@pytest.mark.parametrize(("kind", "fields"), [("steer", {"text": "Do not pay"}), ("call", {"tool": "pay"})])
def test_a_call_from_before_a_person_stepped_in_does_not_run(kind, fields):
    state = pending(payment())
    for each, given_fields in (("takeover", {}), (kind, fields), ("resume", {})):
        send(state, each, **given_fields)
    assert "1.1" not in [call.id for call in state.calls]


def test_a_person_can_look_while_their_own_call_is_unknown():
    state = pending(payment("p1", state="unknown", doubted=True), look := Call(id="p2", tool="read_file"))
    assert next_move(state) == RunCalls([look])


def test_finish_overrides_an_ending_that_is_still_being_summed_up():
    steps.end(state := pending(), "budget_exhausted", "spent")
    send(state, "finish", text="Mine")
    assert (status_of(state).status, status_of(state).answer) == ("completed", "Mine")


def test_a_signal_counts_once():
    state = pending(on_exhausted="wait")
    for _ in range(2):
        send(state, "resume", id="same", steps=5)
    assert state.budget == {"steps": 6}


SIGNALS = [
    *((kind, {}) for kind in ("stop", "takeover", "resume", "approve", "deny", "release")),
    *((kind, {"text": "words"}) for kind in ("resume", "steer", "finish")),
    ("steer", {"text": "words", "now": True}),
    ("approve", {"call": "1.2", "always": True}),
    ("resolve", {"retry": True}),
    ("resolve", {"skip": True}),
    ("call", {"tool": "pay"}),
]
OUTCOMES = [
    CallOutcome(result=Result(text="x")),
    *(CallOutcome(verdict=v, text="x") for v in ("unknown", "question", "sleep")),
]


@settings(max_examples=500, derandomize=True, deadline=None, database=None)
@given(st.lists(st.sampled_from([*SIGNALS, *OUTCOMES]), max_size=12), st.sampled_from(["wait", "finish"]))
def test_in_any_order_of_events_a_status_can_be_told_and_each_call_is_answered_once(events, on_exhausted):
    state = pending(payment(), payment("1.2", state="approval", asks=[""]), on_exhausted=on_exhausted)
    for event in events:
        move = next_move(state)
        if event in SIGNALS:
            with suppress(signals.SignalRejected):
                send(state, event[0], **event[1])
        elif isinstance(move, RunCalls):
            assert not state.taken_over or move.batch[0].by_person
            steps.take_outcome(state, move.batch[0], event)
        elif isinstance(move, Exhaust):
            steps.end(state, "budget_exhausted", "spent")
        for call in state.calls_in("unvetted"):
            call.state = "ready"
        steps.close_step(state)
        status, move = status_of(state), next_move(state)
        assert details_page(status) and (not (isinstance(move, Wait) and move.reason) or "perdure " in status.detail)
        accounted = [entry.call for entry in state.unsaved if isinstance(entry, Result)] + [c.id for c in state.calls]
        assert sorted(call for call in accounted if call[0] != "p") == ["1.1", "1.2"]
