"""Triggers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from perdure.client.triggers import Trigger, TriggerDelivery
from perdure.errors import NotFound
from perdure.protocol.limits import MAX_PAGE_RUNS

from ..access import ClientOf
from .bodies import NewTrigger, Retried
from .replies import CHANGING, Deleted, failures

router = APIRouter(prefix="/triggers", tags=["triggers"])
_CHANGING_ONE = CHANGING | failures(404)


@router.get("")
async def list_triggers(client: ClientOf) -> Sequence[Trigger]:
    """List triggers by name, each with its last few deliveries."""
    return await client.triggers.list()


@router.post("", status_code=201, responses=CHANGING | {200: {"model": Trigger, "description": "It is there already"}})
async def add_trigger(body: NewTrigger, client: ClientOf, response: Response) -> Trigger:
    """Start a run for each signed webhook. A different trigger of the same name is not replaced."""
    with suppress(NotFound):
        await client.triggers.get(body.name, limit=1)
        response.status_code = 200
    return await client.triggers.add(**dict(body))


@router.get("/{name}", responses=failures(404))
async def show_trigger(
    name: str, client: ClientOf, limit: Annotated[int, Query(ge=1, le=MAX_PAGE_RUNS)] = 50
) -> Trigger:
    """Give a trigger, with its last `limit` deliveries."""
    return await client.triggers.get(name, limit=limit)


@router.delete("/{name}", responses=_CHANGING_ONE)
async def remove_trigger(name: str, client: ClientOf) -> Deleted:
    """Delete a trigger and its deliveries. Its runs stay."""
    await client.triggers.remove(name)
    return Deleted(deleted=[name])


@router.post("/{name}/pause", responses=_CHANGING_ONE)
async def pause_trigger(name: str, client: ClientOf) -> Trigger:
    """Keep what is delivered until `resume`."""
    return await client.triggers.pause(name)


@router.post("/{name}/resume", responses=_CHANGING_ONE)
async def resume_trigger(name: str, client: ClientOf) -> Trigger:
    """Go on, with the deliveries that have waited."""
    return await client.triggers.resume(name)


@router.post("/{name}/retry", responses=_CHANGING_ONE)
async def retry_deliveries(
    name: str, client: ClientOf, body: Annotated[Retried, Body(default_factory=Retried)]
) -> Sequence[TriggerDelivery]:
    """Try one delivery again, or all that have failed."""
    return await client.triggers.retry(name, body.delivery)
