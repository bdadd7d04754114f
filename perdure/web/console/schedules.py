"""Schedules: when they fire next, and what became of their past firings."""

from fastapi import APIRouter, Request, Response

from perdure.client import Client
from perdure.client.schedules import Schedule
from perdure.protocol.status import RunStatus

from ..access import ClientOf, Reader
from .forms import Posted
from .rendering import page

router = APIRouter(prefix="/schedules")


@router.get("")
async def show_all(request: Request, client: ClientOf, _: Reader) -> Response:
    schedules = await client.schedules.list()
    return page(request, "schedules", schedules=schedules, runs=await _runs_of(client, *schedules))


@router.get("/{name}")
async def show(request: Request, name: str, client: ClientOf, _: Reader) -> Response:
    schedule = await client.schedules.get(name, limit=30)
    return page(request, "schedule", schedule=schedule, runs=await _runs_of(client, schedule))


@router.post("/{name}/pause")
async def pause(name: str, form: Posted) -> Response:
    await form.client.schedules.pause(name)
    return form.done("pause")


@router.post("/{name}/resume")
async def resume(name: str, form: Posted) -> Response:
    await form.client.schedules.resume(name)
    return form.done("unpause")


@router.post("/{name}/trigger")
async def trigger(name: str, form: Posted) -> Response:
    firing = await form.client.schedules.trigger(name, id=form.id)
    return form.done("queued" if not firing else "start" if firing.run else "skipped")


async def _runs_of(client: Client, *schedules: Schedule) -> dict[str, RunStatus]:
    return await client.overview.statuses([each.run for schedule in schedules for each in schedule.firings if each.run])
