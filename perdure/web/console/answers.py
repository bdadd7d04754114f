"""Answering a wait. Each answer is bound to what its page showed, and a late one is told who was first."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from perdure.client import Client, Run
from perdure.errors import PerdureError, Refused
from perdure.protocol.commands import ANSWERS, ENDINGS
from perdure.protocol.waits import Pending
from perdure.store.commands import Command

from ..access import ClientOf, Reader
from . import fields, wording
from .forms import Form, Posted

router = APIRouter(prefix="/runs/{run_id}")
_CHANGED = "This has changed since your page showed it. Please look at it again."
_RECENT_STEPS = 25

Send = Callable[[Run, Pending], Awaitable[Command]]


@router.post("/approve")
async def approve(run_id: str, form: Posted) -> Response:
    """With whatever the form's fields hold, so that there is one button and it runs what is on the screen."""

    async def send(run: Run, pending: Pending) -> Command:
        shown = fields.of_call(pending, (await form.client.overview.excerpt(run_id, 1)).tools)
        changes = fields.read(shown, form.values, pending.arguments)
        arguments = pending.arguments | changes if changes else None
        sent = await run.approve(seen=pending, arguments=arguments, reason=form["text"].strip(), **form.signed)
        return await _unless_edit_refused(run, sent, form.who) if changes else sent

    return await _answer(run_id, form, "approve", send)


@router.post("/deny")
async def deny(run_id: str, form: Posted) -> Response:
    async def send(run: Run, pending: Pending) -> Command:
        return await run.deny(seen=pending, reason=form["text"].strip(), **form.signed)

    return await _answer(run_id, form, "deny", send)


@router.post("/answer")
async def answer(run_id: str, form: Posted) -> Response:
    if not form["text"].strip():
        raise PerdureError("Write an answer first.")
    return await _answer(run_id, form, "answer", lambda run, seen: run.resume(form["text"], seen=seen, **form.signed))


@router.post("/resolve")
async def resolve(run_id: str, form: Posted) -> Response:
    if (outcome := form["outcome"]) not in ("happened", "retry", "skip"):
        raise PerdureError("Say whether it went through.")

    async def send(run: Run, pending: Pending) -> Command:
        happened, retry, skip = form["text"] if outcome == "happened" else None, outcome == "retry", outcome == "skip"
        return await run.resolve(seen=pending, happened=happened, retry=retry, skip=skip, **form.signed)

    return await _answer(run_id, form, "resolve", send)


@router.post("/resume")
async def resume(run_id: str, form: Posted) -> Response:
    run = form.client.run(run_id)
    toast = {"provider": "try_model", "limit": "try_limit"}.get(form["waiting_for"], "resume")
    try:
        sent = await run.resume(form["text"].strip(), seen=form["seen"], **form.limits(), **form.signed)
    except Refused:
        status = await run.status()
        if status.wait_id == form["seen"] and (status.needs_person or status.finished):
            raise
        raise await _too_late(run, form) from None
    return form.done(toast, sent)


@router.get("/answered")
async def answered(run_id: str, client: ClientOf, _: Reader, call: str = "") -> Response:
    """What became of a wait that has just left a page. Empty if there is nothing to tell."""
    return PlainTextResponse(wording.about(run_id, await _what_became_of(client, client.run(run_id), call)))


async def _answer(run_id: str, form: Form, toast: str, send: Send) -> Response:
    run = form.client.run(run_id)
    shown = (each for each in (await run.status()).pending if (each.call, each.wait_id) == (form["call"], form["seen"]))
    if pending := next(shown, None):
        try:
            sent = await send(run, pending)
            return form.done("edit" if await _waits_for_another(run, sent, form.who) else toast, sent)
        except Refused:
            raise await _too_late(run, form) from None
    if not (own := await _sent_before(run, form)):
        raise await _too_late(run, form)
    return form.done(toast, await _unless_edit_refused(run, own, form.who))


async def _sent_before(run: Run, form: Form) -> Command | None:
    """This very form, if only its reply was lost."""
    return next((each for each in await run.commands() if each.id == form.id and each.verdict != "refused"), None)


async def _waits_for_another(run: Run, sent: Command, who: str) -> bool:
    """Whether they have changed a call whose tool has approvers."""
    pending = (await run.status()).pending if sent.kind == "approve" else []
    return any(each.call == sent.call and who in each.barred for each in pending)


async def _unless_edit_refused(run: Run, sent: Command, who: str) -> Command:
    """A call that waits again after its approval did not run."""
    if sent.kind == "approve" and sent.verdict == "applied" and not await _waits_for_another(run, sent, who):
        for again in (await run.status()).pending:
            if (again.call, again.waiting_for) == (sent.call, "approval"):
                raise PerdureError(" ".join(["It has not run, and waits again.", *map(wording.reason, again.reasons)]))
    return sent


async def _too_late(run: Run, form: Form) -> Refused:
    return Refused(f"{await _what_became_of(form.client, run, form['call']) or _CHANGED} Your answer was not used.")


async def _what_became_of(client: Client, run: Run, call: str) -> str:
    """The latest answer to the call, or else its deadline, or else the command that has just ended or moved the run."""
    taken = [each for each in await run.commands() if each.verdict != "refused"]
    answers = [each for each in taken if each.kind in ANSWERS and each.call == call]
    if call and answers:
        return wording.was_first(answers[-1])
    for step in (await client.overview.excerpt(run.id, _RECENT_STEPS)).steps if call else ():
        if record := next((each for each in step.calls if each.request.id == call and each.result), None):
            if any(note.kind == "deadline" for note in step.notes):
                return wording.passed_its_deadline(record)
            if not (taken and taken[-1].kind in ENDINGS):
                return wording.was_settled(record)
    latest = [each for each in taken[-1:] if each.kind in (*ENDINGS, "takeover")] + answers[-1:]
    return wording.was_first(latest[0]) if latest else ""
