"""What a page showed. A form carries it back, so that an answer applies to that and to nothing else."""

from perdure.protocol.status import Pending, RunStatus
from perdure.protocol.values import digest


def of_call(status: RunStatus, pending: Pending) -> str:
    """A call's id is not enough: a run can be reset, or deleted and its id used again."""
    return digest(status.id, str(status.started_at), pending.model_dump(exclude={"reasons"}))


def of_halt(status: RunStatus) -> str:
    """For a wait or an ending that is about no call."""
    shown = {"id", "started_at", "status", "waiting_for", "needs_person", "budget"}
    return digest(status.model_dump(mode="json", include=shown), status.usage.steps)
