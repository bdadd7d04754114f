"""Which card is which. What a person types belongs to a card, and an update never hands it to another."""

from perdure.protocol.status import RunStatus
from perdure.protocol.values import digest
from perdure.protocol.waits import Pending


def of_call(status: RunStatus, pending: Pending) -> str:
    """An approval keeps its card when an edit is refused, so that the edit can be mended."""
    wait_id = "" if pending.waiting_for == "approval" else pending.wait_id
    return digest(status.id, str(status.started_at), pending.call, pending.tool, pending.arguments, wait_id)


def of_halt(status: RunStatus) -> str:
    """For a wait or an ending that is about no call."""
    return digest(status.id, status.waiting_for or status.status, status.wait_id)
