"""`perdure effects`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.protocol.options import Filters

from ..options import AsJson
from ..output import emit_json, tell

if TYPE_CHECKING:
    from perdure.client import Client

_PAGE_ROWS = 50


async def effects(
    client: "Client",
    name: Annotated[
        str | None, typer.Argument(metavar="ID", help="A run, with its children, or a batch. Default: all runs.")
    ] = None,
    *,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's calls.")] = None,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="Only this calendar month, in UTC.")] = None,
    filters: Filters,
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
    """List each call with an effect: what ran, when, and who approved it. Here `--since` goes by the call's time."""
    from perdure.client.effects import write_effects

    from ..tables import print_effects

    limit = None if every else limit or (None if as_csv or as_json else _PAGE_ROWS)
    found = await client.effects(name, tool=tool, month=month, limit=limit and limit + 1, before=before, **filters)
    page = found[:limit]
    if as_json:
        emit_json(page)
    elif as_csv:
        write_effects(sys.stdout, page)
    elif page:
        print_effects(page)
    else:
        tell("No effect matches." if tool or month or before or any(filters.values()) else "There are no effects.")
    if len(found) > len(page):
        sys.stdout.flush()
        tell(f"There are more: --before {page[-1].cursor}, or --all.", "yellow")
