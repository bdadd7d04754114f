"""What the API answers with, where `Client` has no type for it."""

from typing import Any

from pydantic import BaseModel

from perdure.protocol.effects import EffectRecord
from perdure.protocol.status import RunStatus
from perdure.protocol.transcript import ToolCall
from perdure.snapshots.restore import Undone
from perdure.store.audit import AuditRecord

_MEANINGS = {
    400: "The `Host` is not this server's",
    401: "There is no valid token",
    403: "The token may not do this, or the request came from another site's page",
    404: "There is nothing of that name",
    409: "It does not fit the present state, or someone else was first",
    413: "The body is too large",
    422: "The input is wrong",
    429: "There have been too many wrong tokens, or too many streams are open",
    503: "The store, Temporal or a worker that is needed cannot be reached",
}


class Failure(BaseModel):
    error: str
    """What happened, and what to do."""


class RunPage(BaseModel):
    runs: list[RunStatus]
    next: str | None
    """The `cursor` of the next page, if there is one."""


class EffectPage(BaseModel):
    effects: list[EffectRecord]
    next: str | None
    """The `cursor` of the next page, if there is one."""


class AuditPage(BaseModel):
    audit: list[AuditRecord]
    next: str | None
    """The `cursor` of the next page, if there is one."""


class Deleted(BaseModel):
    deleted: list[str]


class ForkStatus(RunStatus):
    """The new run's status, the original's calls with an effect after that step, and what `restore` did."""

    later_effects: list[ToolCall]
    undone: Undone | None


class NoResultYet(BaseModel):
    """The command was sent, and has no result yet. Send it again with this `id` to go on waiting."""

    id: str


def failures(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Failure, "description": _MEANINGS[status]} for status in statuses}


CHANGING = failures(403, 413)
"""What any route that changes something may also answer."""
