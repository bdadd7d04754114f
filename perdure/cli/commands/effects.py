"""`perdure effects`."""

from typing import TYPE_CHECKING, Annotated

import typer

from perdure.protocol.options import Filters

from ..options import AsJson
from ..paging import AsCsv, Before, Limit, NoLimit, Page

if TYPE_CHECKING:
    from perdure.client import Client


async def effects(
    client: "Client",
    name: Annotated[
        str | None, typer.Argument(metavar="ID", help="A run, with its children, or a batch. Default: all runs.")
    ] = None,
    *,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only this tool's calls.")] = None,
    month: Annotated[str | None, typer.Option(metavar="YYYY-MM", help="Only this calendar month, in UTC.")] = None,
    filters: Filters,
    limit: Limit = None,
    before: Before = None,
    every: NoLimit = False,
    as_csv: AsCsv = False,
    as_json: AsJson = False,
) -> None:
    """List each call with an effect: what ran, when, and who approved it. Here `--since` goes by the call's time."""
    from perdure.client.effects import write_effects

    from ..tables import print_effects

    page = Page(limit, every, as_csv, as_json)
    found = await client.effects(name, tool=tool, month=month, limit=page.to_fetch, before=before, **filters)
    if_empty = "No effect matches." if tool or month or before or any(filters.values()) else "There are no effects."
    page.show(found, print_effects, write_effects, if_empty)
