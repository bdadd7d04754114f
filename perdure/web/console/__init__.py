"""The console: pages for people, rendered here. `static/console.js` only keeps them fresh."""

from fastapi import APIRouter

from . import answers, batches, commands, inbox, run_list, run_page, schedules, signing_in
from .rendering import error_page

__all__ = ["error_page", "router"]

PAGES = (signing_in, inbox, run_list, answers, commands, run_page, schedules, batches)
router = APIRouter()
for _pages in PAGES:
    router.include_router(_pages.router)
