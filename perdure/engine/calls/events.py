"""A call whose result is an outside event."""

import time

from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.state import Awaited, Call
from perdure.protocol.transcript import Happening
from perdure.store.runs import RunContext
from perdure.tools.results import Output

from ..runtime import AgentRuntime


def take_event(runtime: AgentRuntime, run: RunContext, call: Call, key: str, awaited: Awaited) -> CallOutcome:
    """The event as the call's result, or word that it is too late for one, or else the verdict to wait."""
    now = max(time.time(), run.order / 1000)  # The workflow's clock, which ended the wait, may be ahead of ours.
    if call.by_person:  # They are waiting for the result, and the run for them.
        awaited = Awaited(key=awaited.key, until=now)
    if call.effect == "once":  # It has started something, and only the event can say what came of that.
        runtime.store.claims.doubt(key)
    if event := runtime.store.events.take(run.uid, call.id, awaited):
        outcome = runtime.keep_output(
            run, call.id, Output(event.payload, is_json=True, progress_key=event.id, untrusted=True)
        )
        outcome.entry = Happening(what="event", who=event.who, text=awaited.key)
    elif awaited.until and awaited.until <= now:
        failure = Output.in_doubt if call.effect == "once" else Output.failure
        outcome = runtime.keep_output(run, call.id, failure(prompts.NO_EVENT.format(key=awaited.key)))
    else:
        outcome = CallOutcome(verdict="event")
    outcome.event = awaited
    return outcome
