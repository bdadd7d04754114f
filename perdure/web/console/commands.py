"""What a person can do to a run at any time."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from fastapi import APIRouter, Response

from perdure.errors import NotDelivered, PerdureError

from . import fields
from .forms import Posted
from .rendering import path_of

T = TypeVar("T")
router = APIRouter(prefix="/runs/{run_id}")
_PATIENCE_SECONDS = 20


@router.post("/send")
async def send(run_id: str, form: Posted) -> Response:
    if not form["text"].strip():
        raise PerdureError("Write a message first.")
    await form.client.run(run_id).send(form["text"], **form.signed)
    return form.done("send")


@router.post("/stop")
async def stop(run_id: str, form: Posted) -> Response:
    return form.done("stop", await form.client.run(run_id).stop(form["text"].strip(), **form.signed))


@router.post("/takeover")
async def takeover(run_id: str, form: Posted) -> Response:
    await form.client.run(run_id).takeover(**form.signed)
    return form.done("takeover")  # Its halt mark holds the run, whether or not a worker has heard.


@router.post("/finish")
async def finish(run_id: str, form: Posted) -> Response:
    return form.done("finish", await form.client.run(run_id).finish(form["text"], **form.signed))


@router.post("/call")
async def call(run_id: str, form: Posted) -> Response:
    tools = (await form.client.overview.excerpt(run_id, 1)).tools
    if not (tool := next((each for each in tools if each.name == form["tool"]), None)):
        raise PerdureError("The agent has no such tool.")
    arguments = fields.read(fields.of_schema(tool.parameters), form.values, {})
    result = await _patiently(form.client.run(run_id).call(tool.name, arguments, **form.signed))
    return form.done("underway" if not result else "call" if result.ok else "call_failed")


@router.post("/undo")
async def undo(run_id: str, form: Posted) -> Response:
    if not (undone := await _patiently(form.client.run(run_id).undo(form.step(), **form.signed))):
        return form.done("underway")
    return form.done("undo_in_part" if undone.kept else "undo" if undone.restored or undone.deleted else "undo_nothing")


@router.post("/fork")
async def fork(run_id: str, form: Posted) -> Response:
    run, step = form.client.run(run_id), form.step()
    forking = run.fork(step, form["text"].strip(), id=form.new_run_id, restore=bool(form["restore"]), who=form.who)
    if not (forked := await (_patiently(forking) if form["restore"] else forking)):
        raise NotDelivered("The files are still being put back, so no fork was made. Try again when that is done.")
    return form.done("fork", at=path_of("runs", forked.run.id))


async def _patiently(work: Awaitable[T]) -> T | None:
    """These commands wait for their result, and a page cannot wait for ever. `None` means that it is under way."""
    try:
        return await asyncio.wait_for(work, _PATIENCE_SECONDS)
    except TimeoutError:
        return None
