"""The audit: finding who did what, and downloading that."""

import io
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response

from perdure.client.audit import write_audit
from perdure.threads import in_thread

from ..access import ClientOf, Reader
from .rendering import page, query_of

router = APIRouter(prefix="/audit")
_LINES = 50


@router.get("")
async def show(request: Request, client: ClientOf, _: Reader) -> Response:
    asked, before = _asked(request), request.query_params.get("before")
    found = await client.audit(who=asked["who"] or None, since=asked["since"] or None, limit=_LINES + 1, before=before)
    more = "?" + urlencode(query_of(request) | {"before": found[_LINES - 1].cursor}) if len(found) > _LINES else None
    given = {name: value for name, value in asked.items() if value}
    return page(request, "audit", asked=asked, given=given, lines=found[:_LINES], more=more)


@router.get("/csv")
async def download(request: Request, client: ClientOf, _: Reader) -> Response:
    """All that match, and not only a page."""
    asked = _asked(request)
    lines = await client.audit(who=asked["who"] or None, since=asked["since"] or None)
    await in_thread(write_audit, file := io.StringIO(), lines)
    headers = {"Content-Disposition": "attachment; filename=audit.csv"}
    return Response(file.getvalue(), headers=headers, media_type="text/csv")


def _asked(request: Request) -> dict[str, str]:
    return {name: request.query_params.get(name, "").strip() for name in ("who", "since")}
