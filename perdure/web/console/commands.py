"""What a person can do to a run at any time."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from fastapi import APIRouter, Response

from perdure.errors import NotDelivered, PerdureError
from perdure.protocol.text import preview
from perdure.snapshots.history import Span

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
    await form.client.run(run_id).takeover(form["text"].strip(), **form.signed)
    return form.done("takeover")  # Its halt mark holds the run, whether or not a worker has heard.


@router.post("/finish")
async def finish(run_id: str, form: Posted) -> Response:
    return form.done("finish", await form.client.run(run_id).finish(form["text"], **form.signed))


@router.post("/call")
async def call(run_id: str, form: Posted) -> Response:
    tools = (await form.client.overview.excerpt(run_id, 1)).tools
    if not (tool := next((each for each in tools if each.name == form["tool"]), None)):
        raise PerdureError("The agent has no such tool.")
    arguments = fields.read(fields.of_tool(tool), form.values, {})
    result = await _patiently(form.client.run(run_id).call(tool.name, arguments, **form.signed))
    if result and not result.ok:
        raise PerdureError(f"The tool did not succeed: {preview(result.text, 600)}")
    return form.done("call" if result else "underway")


@router.post("/undo")
async def undo(run_id: str, form: Posted) -> Response:
    run, span = form.client.run(run_id), Span(only=form["only"]) if form["only"] else Span(form.step())
    is_repeat = any(each.id == form.id for each in await run.commands())
    if (
        form["seen"]
        and not is_repeat
        and form["seen"] != (await form.client.overview.changes(run_id, span)).fingerprint
    ):
        raise PerdureError("The changes are no longer those that your page showed. Please look at them again.")
    if not (undone := await _patiently(run.undo(span.to, only=span.only or None, **form.signed))):
        return form.done("underway")
    return form.done("undo_in_part" if undone.kept else "undo" if undone.restored or undone.deleted else "undo_nothing")


@router.post("/fork")
async def fork(run_id: str, form: Posted) -> Response:
    run, step, restore = form.client.run(run_id), form.step(), bool(form["restore"])
    forking = run.fork(step, form["text"].strip(), id=form.new_run_id, restore=restore, who=form.who)
    if not (forked := await (_patiently(forking) if restore else forking)):
        raise NotDelivered("The files are still being put back, so no fork was made. Try again when that is done.")
    is_in_part = forked.undone and forked.undone.kept
    notice = "fork_in_part" if is_in_part else "fork_restored" if restore else "fork"
    return form.done(notice, at=path_of("runs", forked.run.id))


async def _patiently(work: Awaitable[T]) -> T | None:
    """These commands wait for their result, and a page cannot wait for ever. `None` means that it is under way."""
    try:
        return await asyncio.wait_for(work, _PATIENCE_SECONDS)
    except TimeoutError:
        return None
