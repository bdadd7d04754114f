"""Each change to the workflow's moves. A run takes one up only when every worker knows it."""

from enum import StrEnum


class Patch(StrEnum):
    """For `workflow.patched`. The values are in histories and in the store, so they never change."""

    VERDICTS = "verdicts"
    """Refusals are saved, repeats interrupt nothing, and a stop stands against a racing resume."""
    MARK_INTERRUPTED = "mark-interrupted"
    QUESTIONS_WAIT = "questions-wait"
    REFUSAL_IS_TOLD = "refusal-is-told"
    RETRY_GOES_ON = "retry-goes-on"
    SEALED_SIGNALS = "sealed-signals"
