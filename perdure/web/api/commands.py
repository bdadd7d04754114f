"""The commands that move a run on. Each goes on the record under the name of the token's owner."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, HTTPException, Response
from fastapi.responses import JSONResponse

from perdure.client import CallResult, Run
from perdure.errors import NotDelivered
from perdure.protocol.commands import COMMANDS, Apply, CallTool, Signal, Undo
from perdure.record.rehearsals import Rehearsal
from perdure.snapshots.restore import Undone
from perdure.store.commands import Command

from ..access import ClientOf
from ..background import in_background
from . import bodies
from .replies import CHANGING, ForkStatus, NoResultYet, failures

_RESULT_SECONDS = 30
"""Less than proxies wait for an answer."""
_UNFINISHED: dict[int | str, dict[str, Any]] = {202: {"model": NoResultYet, "description": "It has no result yet"}}

router = APIRouter(prefix="/runs/{run_id}", tags=["commands"], responses=CHANGING | failures(404, 409))


async def _run(run_id: str, client: ClientOf) -> Run:
    return client.run(run_id)


RunOf = Annotated[Run, Depends(_run)]
_WITH_RESULT: dict[type[Signal], type] = {CallTool: CallResult, Undo: Undone}


def _add_route(command: type[Signal]) -> None:
    model, result = bodies.body_of(command), _WITH_RESULT.get(command)
    may_be_empty = not any(field.is_required() for field in model.model_fields.values())

    async def give(run: RunOf, body: bodies.WithId) -> Any:
        if not result:
            return await run.command(command, **dict(body))
        try:
            return await asyncio.wait_for(getattr(run, command.kind)(**dict(body)), _RESULT_SECONDS)
        except TimeoutError:  # A tool may be slow, and a worker may be gone. The command stands either way.
            return JSONResponse(NoResultYet(id=body.id).model_dump(), 202)

    give.__annotations__["body"] = Annotated[model, Body(default_factory=model) if may_be_empty else Body()]
    router.post(
        f"/{command.kind}",
        name=command.kind,
        description=command.__doc__,
        response_model=result or Command,
        responses=_UNFINISHED if result else {},
    )(give)


for _command in COMMANDS.values():
    if not (_command.is_internal or _command is Apply):  # That is sent to another run than its route names.
        _add_route(_command)


@router.get("/rehearsal")
async def rehearsal(run_id: str, client: ClientOf) -> Rehearsal:
    """List what a rehearsal, or a batch of them, would do, and how far that has been applied."""
    return await client.rehearsal(run_id)


@router.post("/apply", responses={202: {"model": Rehearsal, "description": "It is under way, or waits for a person"}})
async def apply(
    run_id: str,
    client: ClientOf,
    body: Annotated[bodies.Choice, Body(default_factory=bodies.Choice)],
    response: Response,
) -> Rehearsal:
    """Carry out a rehearsal, or a batch of them. Sent again, it goes on and repeats nothing.

    Look at `stopped`, and for a batch at `refused`. A single run that is refused gets a 409.
    """
    work = client.apply(run_id, skip=body.skip, also=body.also, seen=body.seen, reason=body.text)
    done = await in_background(run_id, work, _RESULT_SECONDS)
    if done and done.id in done.refused and not await client.batches.is_batch(run_id):
        raise NotDelivered(done.refused[done.id])
    response.status_code = 200 if done and not done.waiting else 202
    return done or await client.rehearsal(run_id)


@router.post("/fork", status_code=201, responses={200: {"model": ForkStatus, "description": "The id is known"}})
async def fork(run: RunOf, body: bodies.NewFork, response: Response) -> ForkStatus:
    """Start a new run from the end of a step. With `restore`, the files are first put back."""
    try:
        forked = await asyncio.wait_for(run.fork(**dict(body)), _RESULT_SECONDS)
    except TimeoutError:
        raise HTTPException(
            503, "No worker has put the files back yet. Once one has, ask for the fork again."
        ) from None
    response.status_code = 201 if forked.run.is_new else 200
    return ForkStatus(**dict(await forked.run.status()), later_effects=forked.later_effects, undone=forked.undone)
