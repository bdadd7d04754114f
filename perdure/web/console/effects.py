"""The ledger: finding effects, and downloading them."""

import io
from typing import Any
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from perdure.client.effects import write_effects
from perdure.client.queues import name_of
from perdure.protocol.options import Filters
from perdure.threads import in_thread

from ..access import ClientOf, Reader
from .rendering import page, query_of
from .run_list import labels_in, period

router = APIRouter(prefix="/effects")
_EFFECTS = 30
_ASKED = ("id", "tool", "agent", "status", "since", "month", "label")


@router.get("")
async def show(request: Request, client: ClientOf, _: Reader) -> Response:
    asked, before = _asked(request), request.query_params.get("before")
    found = await client.effects(limit=_EFFECTS + 1, before=before, **_keywords(asked))
    effects = found[:_EFFECTS]
    more = "?" + urlencode(query_of(request) | {"before": effects[-1].cursor}) if len(found) > _EFFECTS else None
    names = {*map(name_of, await client.overview.agents()), *(effect.agent for effect in effects), asked["agent"]}
    agents = {name: name for name in sorted(names - {""})}
    given = {name: value for name, value in asked.items() if value}
    return page(request, "effects", asked=asked, given=given, effects=effects, more=more, agents=agents)


@router.get("/csv")
async def download(request: Request, client: ClientOf, _: Reader) -> Response:
    """All that match, and not only a page."""
    await in_thread(write_effects, file := io.StringIO(), await client.effects(**_keywords(_asked(request))))
    headers = {"Content-Disposition": "attachment; filename=effects.csv"}
    return Response(file.getvalue(), headers=headers, media_type="text/csv")


def _asked(request: Request) -> dict[str, str]:
    return {name: request.query_params.get(name, "").strip() for name in _ASKED}


def _keywords(asked: dict[str, str]) -> dict[str, Any]:
    """A month comes before a period."""
    given = {name: asked[name] or None for name in ("id", "tool", "agent", "status", "month")}
    return {**given, **(Filters() if asked["month"] else period(asked["since"])), "labels": labels_in(asked["label"])}
