"""Triggers, and what became of their deliveries."""

from fastapi import APIRouter, Request, Response

from ..access import ClientOf, Reader
from .forms import Posted
from .rendering import page

router = APIRouter(prefix="/triggers")


@router.get("")
async def show_all(request: Request, client: ClientOf, _: Reader) -> Response:
    return page(request, "triggers", triggers=await client.triggers.list())


@router.get("/{name}")
async def show(request: Request, name: str, client: ClientOf, _: Reader) -> Response:
    trigger = await client.triggers.get(name)
    runs = await client.overview.statuses({each.run for each in trigger.deliveries if each.run})
    return page(request, "trigger", trigger=trigger, runs=runs)


@router.post("/{name}/pause")
async def pause(name: str, form: Posted) -> Response:
    await form.client.triggers.pause(name)
    return form.done("hold")


@router.post("/{name}/resume")
async def resume(name: str, form: Posted) -> Response:
    await form.client.triggers.resume(name)
    return form.done("unhold")


@router.post("/{name}/retry")
async def retry(name: str, form: Posted) -> Response:
    tried = await form.client.triggers.retry(name, form["delivery"] or None)
    return form.done("retry" if all(each.state == "waiting" for each in tried) else "retry_in_part")
