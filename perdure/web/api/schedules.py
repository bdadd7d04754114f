"""Schedules."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Query, Response

from perdure.client.schedules import Firing, Schedule
from perdure.errors import NotFound
from perdure.protocol.limits import MAX_PAGE_RUNS

from ..access import ClientOf
from .bodies import NewSchedule, WithId
from .replies import CHANGING, Deleted, failures

router = APIRouter(prefix="/schedules", tags=["schedules"])
_CHANGING_ONE = CHANGING | failures(404)


@router.get("")
async def list_schedules(client: ClientOf) -> Sequence[Schedule]:
    """List schedules by name, each with its last few firings."""
    return await client.schedules.list()


@router.post("", status_code=201, responses=CHANGING | {200: {"model": Schedule, "description": "It is there already"}})
async def add_schedule(body: NewSchedule, client: ClientOf, response: Response) -> Schedule:
    """Start a run at set times. A different schedule of the same name is not replaced."""
    with suppress(NotFound):
        await client.schedules.get(body.name, limit=1)
        response.status_code = 200
    return await client.schedules.add(**dict(body))


@router.get("/{name}", responses=failures(404))
async def show_schedule(
    name: str, client: ClientOf, limit: Annotated[int, Query(ge=1, le=MAX_PAGE_RUNS)] = 50
) -> Schedule:
    """Give a schedule, with its next firings and its last `limit` ones."""
    return await client.schedules.get(name, limit=limit)


@router.delete("/{name}", responses=_CHANGING_ONE)
async def remove_schedule(name: str, client: ClientOf) -> Deleted:
    """Delete a schedule. Its runs stay."""
    await client.schedules.remove(name)
    return Deleted(deleted=[name])


@router.post("/{name}/pause", responses=_CHANGING_ONE)
async def pause_schedule(name: str, client: ClientOf) -> Schedule:
    """Fire no more until `resume`."""
    return await client.schedules.pause(name)


@router.post("/{name}/resume", responses=_CHANGING_ONE)
async def resume_schedule(name: str, client: ClientOf) -> Schedule:
    """Fire again, from the next time on."""
    return await client.schedules.resume(name)


@router.post("/{name}/trigger", responses=_CHANGING_ONE)
async def trigger_schedule(
    name: str, client: ClientOf, body: Annotated[WithId, Body(default_factory=WithId)]
) -> Firing | None:
    """Fire now. Gives null if no worker has dealt with it yet, and then one will."""
    return await client.schedules.trigger(name, id=body.id)
