"""Schedules: when they fire next, and what became of their past firings."""

from fastapi import APIRouter, Request, Response

from ..access import ClientOf, Reader
from .forms import Posted
from .rendering import page

router = APIRouter(prefix="/schedules")


@router.get("")
async def show_all(request: Request, client: ClientOf, _: Reader) -> Response:
    return page(request, "schedules", schedules=await client.schedules.list())


@router.get("/{name}")
async def show(request: Request, name: str, client: ClientOf, _: Reader) -> Response:
    return page(request, "schedule", schedule=await client.schedules.get(name, limit=30))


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
    firing = await form.client.schedules.trigger(name)
    return form.done("queued" if not firing else "start" if firing.run else "skipped")
