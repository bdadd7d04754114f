"""Answering a wait. Each answer is bound to what its page showed, and a late one is told who was first."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from perdure.client import Run
from perdure.errors import NotDelivered, PerdureError
from perdure.protocol.status import Pending
from perdure.store.commands import ANSWERS, ENDINGS, Command

from ..access import ClientOf, Reader
from . import fields, fingerprints, wording
from .forms import Form, Posted

router = APIRouter(prefix="/runs/{run_id}")
_CHANGED = "This has changed since your page showed it. Please look at it again."


@router.post("/approve")
async def approve(run_id: str, form: Posted) -> Response:
    return await _answer(run_id, form, "approve", lambda run, pending: run.approve(seen=pending, **form.signed))


@router.post("/edit")
async def edit(run_id: str, form: Posted) -> Response:
    async def send(run: Run, pending: Pending) -> Command:
        arguments = fields.read(fields.of_arguments(pending.arguments), form.values, pending.arguments)
        return await run.approve(seen=pending, arguments=arguments, **form.signed)

    return await _answer(run_id, form, "edit", send)


@router.post("/deny")
async def deny(run_id: str, form: Posted) -> Response:
    async def send(run: Run, pending: Pending) -> Command:
        return await run.deny(pending.call, reason=form["text"].strip(), **form.signed)

    return await _answer(run_id, form, "deny", send)


@router.post("/answer")
async def answer(run_id: str, form: Posted) -> Response:
    if not form["text"].strip():
        raise PerdureError("Write an answer first.")
    return await _answer(run_id, form, "answer", lambda run, _: run.resume(form["text"], **form.signed))


@router.post("/resolve")
async def resolve(run_id: str, form: Posted) -> Response:
    if (outcome := form["outcome"]) not in ("happened", "retry", "skip"):
        raise PerdureError("Say whether it went through.")

    async def send(run: Run, pending: Pending) -> Command:
        happened, retry, skip = form["text"] if outcome == "happened" else None, outcome == "retry", outcome == "skip"
        return await run.resolve(pending.call, happened=happened, retry=retry, skip=skip, **form.signed)

    return await _answer(run_id, form, "resolve", send)


@router.post("/resume")
async def resume(run_id: str, form: Posted) -> Response:
    run = form.client.run(run_id)
    if fingerprints.of_halt(await run.status()) != form["seen"]:
        return await _too_late(run, form, "resume")
    return form.done("resume", await run.resume(form["text"].strip(), **form.limits(), **form.signed))


@router.get("/answered")
async def answered(run_id: str, client: ClientOf, _: Reader, call: str = "") -> Response:
    """Who answered a wait that has just left a page. Empty if nobody did."""
    first = await _first_answer(client.run(run_id), call)
    return PlainTextResponse(f"Run {run_id}: {wording.was_first(first)}" if first else "")


async def _answer(run_id: str, form: Form, notice: str, send: Callable[[Run, Pending], Awaitable[Command]]) -> Response:
    status = await (run := form.client.run(run_id)).status()
    if not (pending := next((each for each in status.pending if each.call == form["call"]), None)):
        return await _too_late(run, form, notice)
    if fingerprints.of_call(status, pending) != form["seen"]:
        raise NotDelivered(_CHANGED)
    try:
        return form.done(notice, await send(run, pending))
    except NotDelivered:
        return await _too_late(run, form, notice)


async def _too_late(run: Run, form: Form, notice: str) -> Response:
    if (first := await _first_answer(run, form["call"])) and first.id == form.id:
        return form.done(notice, first)
    raise NotDelivered(f"{wording.was_first(first)} Your answer was not used." if first else _CHANGED)


async def _first_answer(run: Run, call: str) -> Command | None:
    """The latest answer to the call, or else the command that has just ended or moved the run."""
    taken = [each for each in await run.commands() if each.verdict != "refused"]
    answers = [each for each in taken if each.kind in ANSWERS and each.call == call]
    endings = [each for each in taken[-1:] if each.kind in ENDINGS]
    return next(iter(answers[-1:] + endings if call else endings + answers[-1:]), None)
