"""From a workflow's input to a run's state."""

from contextlib import suppress
from typing import Any

from temporalio import workflow
from temporalio.exceptions import ActivityError, ApplicationError

from perdure.protocol.activities import BAD_INPUT, OpenInput
from perdure.protocol.commands import Stop
from perdure.protocol.patches import Patch
from perdure.protocol.state import RunInput, RunState, Timing
from perdure.protocol.values import explain

from . import notification
from .dispatcher import order_at, start, start_locally
from .rules.signals import ReceivedSignal

_PATIENCE_SECONDS = 3


async def open_run(given: tuple[Any, ...], inbox: list[ReceivedSignal]) -> RunState | None:
    """Gives `None` if the run is stopped while no worker can open it, as when they all have another store."""
    try:
        return await _open(given, inbox)
    except ApplicationError as error:
        if workflow.patched(Patch.REFUSAL_IS_TOLD):
            await notification.send_refusal(error.message)
        raise


async def _open(given: tuple[Any, ...], inbox: list[ReceivedSignal]) -> RunState | None:
    info = workflow.info()
    job = OpenInput(input=parse_input(given), execution=info.first_execution_run_id, order=order_at(workflow.time()))
    job.parent_id = info.parent.workflow_id if info.parent else ""
    job.is_retry, job.is_cron = info.attempt > 1, bool(info.cron_schedule)
    if state := await start_locally("open_run", job, RunState, "open the run"):
        return state
    opening = start("open_run", job, RunState, "open the run", Timing())
    await workflow.wait_condition(
        lambda: opening.done() or any(isinstance(r.signal, Stop) and not r.problem for r in inbox)
    )
    if not opening.done():
        with suppress(TimeoutError):
            await workflow.wait_condition(opening.done, timeout=_PATIENCE_SECONDS, timeout_summary="before the stop")
    try:
        return opening.result() if opening.done() else None
    except ActivityError as error:
        raise error.cause or error from None


def parse_input(given: tuple[Any, ...]) -> RunInput:
    try:
        if len(given) != 1 or not isinstance(given[0], dict | str):
            raise ValueError('it must be one JSON object, such as {"task": "…"}')
        return RunInput.model_validate({"task": given[0]} if isinstance(given[0], str) else given[0])
    except ValueError as error:
        message = f"The run's input is wrong: {explain(error)}."
        raise ApplicationError(message, type=BAD_INPUT, non_retryable=True) from None
