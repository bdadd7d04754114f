"""What a person can do to a run at any time."""

import asyncio
from collections.abc import Awaitable
from typing import TypeVar

from fastapi import APIRouter, Response

from perdure.errors import NotDelivered, PerdureError
from perdure.protocol.commands import COMMANDS, Answer, Apply, CallTool, Send, Signal, TakeOver, Undo
from perdure.protocol.text import preview
from perdure.snapshots.history import Span

from . import fields
from .forms import Posted
from .rendering import path_of

T = TypeVar("T")
router = APIRouter(prefix="/runs/{run_id}")
_PATIENCE_SECONDS = 20


@router.post("/call")
async def call(run_id: str, form: Posted) -> Response:
    tools = (await form.client.overview.excerpt(run_id, 1)).tools
    if not (tool := next((each for each in tools if each.name == form["tool"]), None)):
        raise PerdureError("The agent has no such tool.")
    arguments = fields.read(fields.of_tool(tool), form.values, {})
    result = await _patiently(form.client.run(run_id).call(tool.name, arguments, **form.signed))
    if result and result.waits:
        return form.done("call_waits")
    if result and not result.ok:
        raise PerdureError(f"The tool did not succeed: {preview(result.text, 600)}")
    return form.done("call" if result else "underway")


@router.post("/undo")
async def undo(run_id: str, form: Posted) -> Response:
    run, span = form.client.run(run_id), Span(only=form["only"]) if form["only"] else Span(form.step())
    is_repeat = any(each.id == form.id for each in await run.commands())
    seen = "" if is_repeat else form["seen"]
    if seen and seen != (await form.client.overview.changes(run_id, span)).fingerprint:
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
    toast = "fork_in_part" if is_in_part else "fork_restored" if restore else "fork"
    return form.done(toast, at=path_of("runs", forked.run.id))


async def _patiently(work: Awaitable[T]) -> T | None:
    """These commands wait for their result, and a page cannot wait for ever. `None` means that it is under way."""
    try:
        return await asyncio.wait_for(work, _PATIENCE_SECONDS)
    except TimeoutError:
        return None


def _add_form(command: type[Signal]) -> None:
    async def give(run_id: str, form: Posted) -> Response:
        given = {name: form[name].rstrip() for name in command.asked_fields() if name in form.values}
        sent = await form.client.run(run_id).command(command, **given, **form.signed)
        # A halt mark holds the run whether or not a worker has heard, and a message is only read between steps.
        return form.done(command.kind, None if command in (TakeOver, Send) else sent)

    router.post(f"/{command.kind}")(give)


for _command in COMMANDS.values():
    if not (_command.is_internal or issubclass(_command, Answer | CallTool | Undo | Apply)):  # These have own routes.
        _add_form(_command)
