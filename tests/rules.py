"""A run as the pure rules see it. A test of a rule builds a state, feeds it, and reads `status_of`."""

from perdure.protocol.activities import AskResult, CallOutcome
from perdure.protocol.commands import COMMANDS
from perdure.protocol.signals import parse_signal
from perdure.protocol.state import Call, Rules, RunState
from perdure.protocol.transcript import Result
from perdure.workflows.rules import replies, signals, steps


def new_state(**rules):
    return RunState(id="r", uid="u", task="", rules=Rules(agent="a", **rules), budget={"steps": 9}, head="")


def pending(*calls, **rules):
    """A state in which the model has just made these calls, with the last step that its budget allows."""
    (state := new_state(**rules)).budget["steps"] = 1
    reply(state, calls=list(calls))
    return state


def payment(call_id="1.1", **fields):
    return Call(id=call_id, tool="pay", effect="once", **fields)


def send(state, kind, **fields):
    """A command, by its name. Raises `SignalRejected`."""
    signals.apply_signal(state, signals.ReceivedSignal(parse_signal(COMMANDS[kind], [fields])))


def reply(state, **asked):
    """What came of asking the model."""
    replies.take_reply(state, AskResult(**asked))


def end_call(state, **outcome):
    """What came of the first open call."""
    steps.take_outcome(state, state.calls[0], CallOutcome(**outcome))


def step(state, **outcome):
    """A reply with one call, and what came of that."""
    reply(state, calls=[payment(f"{state.step + 1}.1")])
    end_call(state, **outcome)
    steps.close_step(state)


def results(state):
    return {entry.call: entry for entry in state.unsaved if isinstance(entry, Result)}
