"""The inbox: all that waits for a person."""

from fastapi import APIRouter, Request, Response

from ..access import ClientOf, Reader
from .rendering import page

router = APIRouter()
_CARDS = 25
_OTHER_RUNS = 8


@router.get("/")
async def show(request: Request, client: ClientOf, _: Reader) -> Response:
    inbox = await client.overview.inbox(_CARDS)
    others = [] if inbox.more else await client.list(status="waiting", limit=_CARDS + _OTHER_RUNS)
    others = [*await client.list(status="running", limit=_OTHER_RUNS), *others]
    running = [status for status in others if not status.needs_person][:_OTHER_RUNS]
    shown = [*(each.status for each in inbox.waiting), *running]
    unserved = {status.id for status in shown if not await client.overview.is_served(status.id)}
    has_worker = bool(await client.overview.agents()) or len(unserved) < len(shown)
    return page(request, "inbox", inbox=inbox, running=running, unserved=unserved, has_worker=has_worker)
