"""`perdure audit`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import AsJson
from ..output import emit_json, tell

if TYPE_CHECKING:
    from perdure.client import Client

_PAGE_LINES = 50


async def audit(
    client: "Client",
    since: Annotated[str | None, typer.Option(metavar="DURATION", help="Only this recently, such as 30d.")] = None,
    who: Annotated[str | None, typer.Option(metavar="NAME", help="Only what was done under this name.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, help="How many at most. Default: 50, or all as CSV or JSON.")
    ] = None,
    before: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="The page after the one that ended here.")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="No limit.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """List who did what, the newest first: starts, commands, deletions, freed keys, tokens and schedules."""
    import shlex

    from perdure.client.audit import write_audit

    from ..tables import print_audit

    limit = None if every else limit or (None if as_csv or as_json else _PAGE_LINES)
    found = await client.audit(who=who, since=since, limit=limit and limit + 1, before=before)
    page = found[:limit]
    if as_json:
        emit_json(page)
    elif as_csv:
        write_audit(sys.stdout, page)
    elif page:
        print_audit(page)
    else:
        tell("No line matches." if who or since or before else "Nobody has done anything yet.")
    if len(found) > len(page):
        sys.stdout.flush()
        tell(f"There are more: --before {shlex.quote(page[-1].cursor)}, or --all.", "yellow")
