"""The console: pages for people, rendered here. `static/console.js` only keeps them fresh."""

from fastapi import APIRouter, Depends, Request

from ..access import ClientOf
from . import (
    answers,
    audit,
    batches,
    commands,
    effects,
    inbox,
    rehearsals,
    run_list,
    run_page,
    schedules,
    signing_in,
    triggers,
)
from .rendering import error_page

__all__ = ["error_page", "router"]

_OF_RUNS = (inbox, run_list, answers, commands, run_page)
PAGES = (signing_in, *_OF_RUNS, schedules, triggers, batches, effects, audit, rehearsals)


async def _look_for_temporal(request: Request, client: ClientOf) -> None:
    """Most pages can be made without it, and each must say so."""
    if request.method == "GET" and hasattr(request.state, "person"):
        request.state.lacks_temporal = not await client.overview.reaches_temporal()


router = APIRouter(dependencies=[Depends(_look_for_temporal)])
for _pages in PAGES:
    router.include_router(_pages.router)
