"""Checking signals against the store, beside the loop, so that a `stop` never waits for it."""

from temporalio import workflow

from perdure.protocol.activities import VouchInput
from perdure.protocol.commands import Signal
from perdure.protocol.patches import Patch
from perdure.protocol.state import RunState

from .dispatcher import start
from .rules.signals import ReceivedSignal

_UNSEALED = (
    "any user of this machine can reach the embedded server, so only `stop` and `takeover` count from Temporal's own "
    "tools. Use the `perdure` command"
)
_NO_TOKEN = "a signal from Temporal's own tools cannot have roles. Use the `perdure` command, with `PERDURE_TOKEN`"


def needs_vouching(state: RunState | None, signal: Signal) -> bool:
    if not signal.needs_seal or (state and _is_trusted(state, signal)):
        return False
    return signal.roles is not None or workflow.patched(Patch.SEALED_SIGNALS)


def _is_trusted(state: RunState, signal: Signal) -> bool:
    """Temporal's access control says who may send signals, and nothing of whose token they hold."""
    return state.rules.trusts_signals and signal.roles is None


async def keep_vouching(state: RunState, inbox: list[ReceivedSignal]) -> None:
    while True:
        await workflow.wait_condition(lambda: any(each.is_unchecked for each in inbox))
        received = next(each for each in inbox if each.is_unchecked)
        signal = received.signal
        job = VouchInput(uid=state.uid, signal_id=signal.id, seal=signal.seal, has_roles=signal.roles is not None)
        summary = f"check {signal.kind}"
        if not (_is_trusted(state, signal) or await start("vouch", job, bool, summary, state.rules.timing)):
            received.problem = _NO_TOKEN if job.has_roles else _UNSEALED
            signal.id = ""  # It must not use up the id of a true command.
        received.is_unchecked = False
