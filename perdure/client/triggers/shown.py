"""A trigger and its deliveries, as the client gives them."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from perdure.protocol.budget import Amounts
from perdure.protocol.status import moment
from perdure.signing import Scheme
from perdure.store.deliveries import DeliveryRow, State

ID_CHARS = 12


class TriggerDelivery(BaseModel):
    """One request that passed a trigger's check of its signature."""

    id: str
    at: datetime
    event: str | None = None
    """GitHub's name for it."""
    state: State
    """`started` a run, was `sent` to one, was `filtered` out, has `failed`, or is `waiting`."""
    run: str | None = None
    cause: str | None = None
    """Why it has failed, or what holds it up."""


class Trigger(BaseModel):
    """A task that starts a run for each webhook that arrives."""

    name: str
    url: str
    """Only a path, unless `PERDURE_WEB_URL` is set."""
    agent: str
    task: str
    verify: Scheme
    secret_env: str
    when: str | None = None
    conversation: str | None = None
    trust: list[str] = []
    labels: dict[str, str] = {}
    budget: Amounts = {}
    rehearsal: bool = False
    """Whether the runs that it starts only note their effects."""
    paused: bool = False
    has_worker: bool = False
    waiting: int = 0
    failed: int = 0
    refusal: str | None = None
    """Why the last request that was not stored was refused."""
    refused_at: datetime | None = None
    deliveries: list[TriggerDelivery] = []
    """The latest, newest first."""


class TriggerTest(BaseModel):
    """What a body would lead to."""

    outcome: Literal["start", "send", "filtered", "failed"]
    run: str | None = None
    """That of its conversation."""
    task: str | None = None
    cause: str | None = None


def delivery_of(row: DeliveryRow) -> TriggerDelivery:
    facts = {name: getattr(row, name) or None for name in ("event", "run", "cause")}
    return TriggerDelivery(id=row.key[:ID_CHARS], at=moment(row.at), state=row.state, **facts)
