"""Finding runs, and starting one."""

from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from perdure.client import Client
from perdure.client.listing import Filters
from perdure.errors import PerdureError
from perdure.protocol.status import RunStatus

from ..access import ClientOf, Reader
from .forms import Posted
from .rendering import page, path_of

router = APIRouter()
_RUNS = 30
_DAYS = 14


@router.get("/runs")
async def show(request: Request, client: ClientOf, _: Reader) -> Response:
    asked = {name: request.query_params.get(name, "").strip() for name in ("q", "status", "agent", "since", "label")}
    name, _equals, value = asked["label"].partition("=")
    filters = Filters(
        search=asked["q"],
        status=asked["status"] or None,
        agent=asked["agent"] or None,
        since=asked["since"] or None,
        labels={name: value} if name else None,
    )
    runs, older = await page_of_runs(request, client, filters)
    days, served = await client.overview.cost_by_day(_DAYS, **filters), await client.overview.agents()
    agents = {name: name for name in sorted({*served, *(run.agent for run in runs), asked["agent"]} - {""})}
    return page(request, "runs", asked=asked, runs=runs, older=older, days=days, agents=agents)


@router.get("/start")
async def start_form(request: Request, client: ClientOf, _: Reader) -> Response:
    return page(request, "start", agents=await client.overview.agents())


@router.post("/start")
async def start(form: Posted) -> Response:
    if form["agent"] not in await form.client.overview.agents():
        raise PerdureError("No worker is running that agent, so the run was not started.")
    run = await form.client.submit(form["task"], agent=form["agent"], id=form.new_run_id, who=form.who, **form.limits())
    return form.done("start", at=path_of("runs", run.id))


async def page_of_runs(request: Request, client: Client, filters: Filters) -> tuple[list[RunStatus], str | None]:
    """The runs, and the link to older ones if there are any."""
    runs = list(await client.list(limit=_RUNS + 1, before=request.query_params.get("before"), **filters))
    if len(runs) <= _RUNS:
        return runs, None
    query = {name: value for name, value in request.query_params.items() if value and name != "done"}
    return runs[:_RUNS], "?" + urlencode(query | {"before": runs[_RUNS - 1].id})
