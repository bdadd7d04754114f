"""`perdure audit`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ..options import AsJson
from ..paging import AsCsv, Before, Limit, NoLimit, Page

if TYPE_CHECKING:
    from perdure.client import Client


async def audit(
    client: "Client",
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Only this recently, such as 30d.")] = None,
    who: Annotated[str | None, typer.Option(metavar="NAME", help="Only what was done under this name.")] = None,
    limit: Limit = None,
    before: Before = None,
    every: NoLimit = False,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """List who did what, the newest first: starts, commands, deletions, freed keys, tokens and schedules."""
    from perdure.client.audit import write_audit

    from ..tables import print_audit

    page = Page(limit, every, as_csv, as_json)
    found = await client.audit(who=who, since=since, limit=page.to_fetch, before=before)
    if_empty = "No line matches." if who or since or before else "Nobody has done anything yet."
    page.show(found, print_audit, write_audit, if_empty)
