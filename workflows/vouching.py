"""Checking signals against the store, beside the loop, so that a `stop` never waits for it."""

from temporalio import workflow

from perdure.protocol.activities import VouchInput
from perdure.protocol.commands import Signal
from perdure.protocol.state import RunState

from .dispatcher import start
from .rules.signals import ReceivedSignal

_UNSEALED = (
    "any user of this machine can reach the embedded server, so only `stop` and `takeover` count from Temporal's own "
    "tools. Use the `perdure` command"
)


def needs_vouching(state: RunState | None, signal: Signal) -> bool:
    return signal.needs_seal and not (state and state.rules.trusts_signals) and workflow.patched("sealed-signals")


async def keep_vouching(state: RunState, inbox: list[ReceivedSignal]) -> None:
    while True:
        await workflow.wait_condition(lambda: any(each.is_unchecked for each in inbox))
        received = next(each for each in inbox if each.is_unchecked)
        signal = received.signal
        job = VouchInput(uid=state.uid, signal_id=signal.id, seal=signal.seal)
        if not (
            state.rules.trusts_signals or await start("vouch", job, bool, f"check {signal.kind}", state.rules.timing)
        ):
            received.problem, signal.id = _UNSEALED, ""  # It must not use up the id of a true command.
        received.is_unchecked = False
