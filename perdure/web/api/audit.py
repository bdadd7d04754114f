"""Reading the audit."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from perdure.protocol.limits import MAX_PAGE_RUNS
from perdure.protocol.text import Seconds

from ..access import ClientOf
from .replies import AuditPage

router = APIRouter(prefix="/audit", tags=["audit"])


class AuditQuery(BaseModel, extra="forbid", use_attribute_docstrings=True):
    who: str | None = None
    since: Seconds | None = None
    limit: int = Field(50, ge=1, le=MAX_PAGE_RUNS)
    cursor: str | None = None
    """The `next` of the page before."""


@router.get("")
async def list_audit(query: Annotated[AuditQuery, Query()], client: ClientOf) -> AuditPage:
    """List who did what, the newest first."""
    found = await client.audit(who=query.who, since=query.since, limit=query.limit + 1, before=query.cursor)
    page = list(found[: query.limit])
    return AuditPage(audit=page, next=page[-1].cursor if len(found) > len(page) else None)
