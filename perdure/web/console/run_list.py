"""Finding runs, and starting one."""

from datetime import UTC, date, datetime, timedelta
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from perdure.client import Client
from perdure.client.queues import name_of
from perdure.errors import PerdureError
from perdure.protocol.options import Filters
from perdure.protocol.run_labels import labels_from
from perdure.protocol.status import RunStatus
from perdure.store.costs import Costs, DayCost

from ..access import ClientOf, Reader
from .forms import Posted
from .rendering import page, path_of, query_of

router = APIRouter()
_RUNS = 30
_MIN_DAYS, _MAX_DAYS = 14, 31


@router.get("/runs")
async def show(request: Request, client: ClientOf, _: Reader) -> Response:
    asked = {name: request.query_params.get(name, "").strip() for name in ("q", "status", "agent", "since", "label")}
    filters = period(asked["since"])
    filters |= Filters(search=asked["q"], agent=asked["agent"] or None, labels=labels_in(asked["label"]))
    filters |= Filters(went_wrong=True) if asked["status"] == "wrong" else Filters(status=asked["status"] or None)
    runs, older = await page_of_runs(request, client, filters)
    costs, served = await client.overview.costs(**filters), await client.overview.agents()
    agents = {
        name: name for name in sorted({*map(name_of, served), *(run.agent for run in runs), asked["agent"]} - {""})
    }
    return page(request, "runs", asked=asked, runs=runs, older=older, costs=costs, days=_charted(costs), agents=agents)


@router.get("/start")
async def start_form(request: Request, client: ClientOf, _: Reader) -> Response:
    return page(request, "start", agents=await client.overview.agents(), needed=await client.overview.needed_labels())


@router.post("/start")
async def start(form: Posted) -> Response:
    client, agent, labels = form.client, form["agent"], labels_in(form["labels"])
    if agent not in await client.overview.agents():
        raise PerdureError("No worker is running that agent, so the run was not started.")
    labels = client.backend.actor.labels_to_start(name_of(agent), labels)
    if (needed := (await client.overview.needed_labels()).get(agent)) and needed not in labels:
        raise PerdureError(f"This agent needs the label {needed}. Under “Labels”, write {needed}= and its value.")
    options: dict[str, Any] = form.limits() | {"labels": labels, "who": form.who, "rehearse": bool(form["rehearse"])}
    run = await client.submit(form["task"], agent=agent, id=form.new_run_id, **options)
    return form.done("start", at=path_of("runs", run.id))


def labels_in(text: str) -> dict[str, str]:
    """One on each line."""
    pairs = (line.partition("=") for line in text.split("\n") if line.strip())
    return labels_from("".join(map(str.strip, pair)) for pair in pairs)


def period(name: str) -> Filters:
    """A calendar month in UTC, or else a duration up to now."""
    this_month = datetime.now(UTC).replace(day=1, hour=0, minute=0, second=0, microsecond=0)
    if name == "last-month":
        return Filters(since=(this_month - timedelta(1)).replace(day=1), until=this_month)
    return Filters(since=this_month if name == "this-month" else name or None)


def _charted(costs: Costs) -> list[DayCost]:
    """The days up to the latest run's, with none left out."""
    if not costs.days:
        return []
    known: dict[date, DayCost] = {each.day: each for each in costs.days}
    length = min(max((max(known) - min(known)).days + 1, _MIN_DAYS), _MAX_DAYS)
    return [known.get(day, DayCost(day)) for day in (max(known) - timedelta(back) for back in reversed(range(length)))]


async def page_of_runs(request: Request, client: Client, filters: Filters) -> tuple[list[RunStatus], str | None]:
    """The runs, and the link to older ones if there are any."""
    runs = list(await client.list(limit=_RUNS + 1, before=request.query_params.get("before"), **filters))
    if len(runs) <= _RUNS:
        return runs, None
    return runs[:_RUNS], "?" + urlencode(query_of(request) | {"before": runs[_RUNS - 1].id})
