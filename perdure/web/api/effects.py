"""Reading the ledger."""

from typing import Annotated

from fastapi import APIRouter, Query

from ..access import ClientOf
from .replies import EffectPage, failures
from .runs import RunQuery

router = APIRouter(prefix="/effects", tags=["effects"])


class EffectQuery(RunQuery):
    id: str | None = None
    """A run, with its children, or a batch."""
    tool: str | None = None
    month: str | None = None
    """A calendar month in UTC, such as 2026-03. This and `since` go by the effect's time."""


@router.get("", responses=failures(404))
async def list_effects(query: Annotated[EffectQuery, Query()], client: ClientOf) -> EffectPage:
    """List the calls with an effect, the newest first. Those of one run or batch come the oldest first."""
    found = await client.effects(
        query.id, tool=query.tool, month=query.month, limit=query.limit + 1, before=query.cursor, **query.filters()
    )
    page = list(found[: query.limit])
    return EffectPage(effects=page, next=page[-1].cursor if len(found) > len(page) else None)
