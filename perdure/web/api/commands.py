"""The commands that move a run on. Each goes on the record under the name of the token's owner."""

import asyncio
from collections.abc import Awaitable
from typing import Annotated, Any, TypeVar

from fastapi import APIRouter, Body, Depends, HTTPException, Response
from fastapi.responses import JSONResponse

from perdure.client import CallResult, Run
from perdure.snapshots.restore import Undone
from perdure.store.commands import Command

from ..access import ClientOf, Writer
from . import bodies
from .replies import CHANGING, ForkStatus, NoResultYet, failures

T = TypeVar("T")
_RESULT_SECONDS = 30
"""Less than proxies wait for an answer."""
_UNFINISHED: dict[int | str, dict[str, Any]] = {202: {"model": NoResultYet, "description": "It has no result yet"}}

router = APIRouter(prefix="/runs/{run_id}", tags=["commands"], responses=CHANGING | failures(404, 409))


async def _run(run_id: str, client: ClientOf) -> Run:
    return client.run(run_id)


RunOf = Annotated[Run, Depends(_run)]
Reason = Annotated[bodies.Reason, Body(default_factory=bodies.Reason)]


@router.post("/send")
async def send(run: RunOf, person: Writer, body: bodies.Message) -> Command:
    """Send a message. It steers, answers a question, or starts the next turn."""
    return await run.send(**body.fields(), who=person.name)


@router.post("/steer")
async def steer(run: RunOf, person: Writer, body: bodies.Steer) -> Command:
    """Add a message before the next request. `now` interrupts the step, and `pin` keeps it in every request."""
    return await run.steer(**body.fields(), who=person.name)


@router.post("/stop")
async def stop(run: RunOf, person: Writer, body: Reason) -> Command:
    """End the run now and keep its work."""
    return await run.stop(body.text, id=body.id, who=person.name)


@router.post("/takeover")
async def takeover(run: RunOf, person: Writer, body: Reason) -> Command:
    """Hold the run until `resume`."""
    return await run.takeover(body.text, id=body.id, who=person.name)


@router.post("/resume")
async def resume(
    run: RunOf, person: Writer, body: Annotated[bodies.Resume, Body(default_factory=bodies.Resume)]
) -> Command:
    """Go on, whatever halted the run."""
    return await run.resume(**body.fields(), who=person.name)


@router.post("/approve")
async def approve(
    run: RunOf, person: Writer, body: Annotated[bodies.Approve, Body(default_factory=bodies.Approve)]
) -> Command:
    """Let a pending call run."""
    return await run.approve(**body.fields(), who=person.name)


@router.post("/deny")
async def deny(run: RunOf, person: Writer, body: Annotated[bodies.Deny, Body(default_factory=bodies.Deny)]) -> Command:
    """Refuse a pending call. The model is told the text."""
    return await run.deny(body.call, reason=body.text, seen=body.seen, id=body.id, who=person.name)


@router.post("/resolve")
async def resolve(run: RunOf, person: Writer, body: bodies.Resolve) -> Command:
    """Settle a call whose outcome is unknown."""
    return await run.resolve(**body.fields(), who=person.name)


@router.post("/finish")
async def finish(run: RunOf, person: Writer, body: bodies.Message) -> Command:
    """End the run as `completed`, with the text as its answer."""
    return await run.finish(body.text, id=body.id, who=person.name)


@router.post("/call", response_model=CallResult, responses=_UNFINISHED)
async def call(run: RunOf, person: Writer, body: bodies.Call) -> CallResult | Response:
    """Run a tool as a person, in a waiting run."""
    return await _result(run.call(**body.fields(), who=person.name), body.id)


@router.post("/undo", response_model=Undone, responses=_UNFINISHED)
async def undo(run: RunOf, person: Writer, body: bodies.Undo) -> Undone | Response:
    """Put the workspace back as it was after a step. 0 is the start."""
    return await _result(run.undo(**body.fields(), who=person.name), body.id)


@router.post("/fork", status_code=201, responses={200: {"model": ForkStatus, "description": "The id is known"}})
async def fork(run: RunOf, person: Writer, body: bodies.Fork, response: Response) -> ForkStatus:
    """Start a new run from the end of a step. With `restore`, the files are first put back."""
    try:
        forked = await asyncio.wait_for(run.fork(**body.fields(), who=person.name), _RESULT_SECONDS)
    except TimeoutError:
        raise HTTPException(
            503, "No worker has put the files back yet. Once one has, ask for the fork again."
        ) from None
    response.status_code = 201 if forked.run.is_new else 200
    return ForkStatus(**dict(await forked.run.status()), later_effects=forked.later_effects, undone=forked.undone)


async def _result(work: Awaitable[T], command_id: str) -> T | Response:
    """A tool may be slow, and a worker may be gone. The command stands either way."""
    try:
        return await asyncio.wait_for(work, _RESULT_SECONDS)
    except TimeoutError:
        return JSONResponse(NoResultYet(id=command_id).model_dump(), 202)
