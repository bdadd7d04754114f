"""What follows from picking an application's next call."""

from perdure.protocol.activities import AskResult, Picked
from perdure.protocol.state import Ending, RunState

from . import steps


def take_pick(state: RunState, picked: Picked) -> None:
    match picked.verdict:
        case "nothing":
            return
        case "calls":
            steps.open_step(state, AskResult(calls=picked.calls))
        case "done":
            state.ending = Ending(status="completed", answer=picked.text)
        case "refused":
            state.ending = Ending(status="blocked", cause=picked.text)
        case "failed":
            state.ending = Ending(status="failed", cause=picked.text)
    state.specialist = picked.specialist
