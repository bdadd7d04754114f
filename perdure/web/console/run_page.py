"""A run's page, and those behind it."""

from typing import Annotated

from fastapi import APIRouter, HTTPException, Path, Query, Request, Response

from perdure.errors import PerdureError, Unavailable
from perdure.protocol.state import UNDO_TOOL
from perdure.record.comparison import Comparison
from perdure.record.report import bars
from perdure.snapshots.history import Span

from ..access import ClientOf, Reader
from ..downloads import download
from .rendering import page

router = APIRouter(prefix="/runs/{run_id}")
_STEPS = 25
_FOR_THE_MODEL = ("ask_user", "sleep", "delegate_task", "pin", "update_plan", "execute_code")
StepNumber = Annotated[int | None, Query(ge=0, le=10**9)]


@router.get("")
async def show(request: Request, run_id: str, client: ClientOf, _: Reader, until: StepNumber = None) -> Response:
    run = await client.overview.excerpt(run_id, _STEPS, until)
    child = run.status.waiting_child
    return page(
        request,
        "run",
        run=run,
        waiting=await client.overview.excerpt(child, 1) if child else run,
        is_latest=until is None or until >= run.last_step,
        page_steps=_STEPS,
        bars=bars([step for step in run.steps if step.reply and not run.status.applies]),
        tools=[tool for tool in run.tools if tool.name not in _FOR_THE_MODEL],
        is_served=await client.overview.is_served(run_id),
        temporal=await client.run(run_id).link(),
    )


@router.get("/steps/{number}")
async def step(
    request: Request, run_id: str, number: Annotated[int, Path(ge=0, le=10**9)], client: ClientOf, _: Reader
) -> Response:
    """One step, with nothing shortened."""
    run = await client.overview.excerpt(run_id, 1, number)
    if not (found := [each for each in run.steps if each.number == number]):
        raise HTTPException(404)
    return page(request, "step", run=run, step=found[0])


@router.get("/usage")
async def usage(request: Request, run_id: str, client: ClientOf, _: Reader) -> Response:
    run = await client.overview.excerpt(run_id)
    return page(request, "usage", run=run, bars=bars([step for step in run.steps if step.reply]))


@router.get("/files")
async def files(
    request: Request, run_id: str, client: ClientOf, _: Reader, step: StepNumber = None, later: bool = False
) -> Response:
    """The changes of one step, with those of all `later` ones or without, or else of the whole run."""
    run, path = await client.overview.excerpt(run_id, _STEPS), request.query_params.get("file")
    span = Span(step - 1) if step and later else Span(only=str(step)) if step else Span(0)
    try:
        changes = await client.overview.changes(run_id, span, path)
    except Unavailable:
        raise
    except PerdureError as error:
        changes = Comparison(notes=[str(error)])
    undos = [call for each in run.steps for call in each.calls if call.request.tool == UNDO_TOOL]
    queued = [each for each in await client.run(run_id).commands() if (each.kind, each.verdict) == ("undo", "queued")]
    shown = {"step": step, "later": later, "span": span, "only_file": path}
    return page(request, "files", run=run, changes=changes, undos=undos[::-1], queued=queued, **shown)


@router.get("/files/{name}")
async def delivered_file(run_id: str, name: str, client: ClientOf, _: Reader) -> Response:
    return download(name, await client.run(run_id).read_file(name))


@router.get("/images/{ref}")
async def image(run_id: str, ref: str, client: ClientOf, _: Reader) -> Response:
    if not (found := await client.overview.image(run_id, ref)):
        raise HTTPException(404)
    return Response(found[1], media_type=found[0], headers={"Cache-Control": "private, max-age=3600"})
