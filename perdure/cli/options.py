"""Arguments that several commands share, and the way into async code."""

import asyncio
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.errors import PerdureError

if TYPE_CHECKING:
    from perdure.client import Client

RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
CallId = Annotated[str | None, typer.Argument(help="The call's id, such as 3.1. Not needed if only one is pending.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
AgentFile = Annotated[
    Path | None, typer.Option("--agent", metavar="FILE", help="An agent's .toml or .py file. Default: agent.toml.")
]
NewId = Annotated[
    str | None, typer.Option("--id", metavar="NAME", help="An id of your own. Given again, it starts nothing new.")
]
Steps = Annotated[int | None, typer.Option(help="Budget in steps.")]
Tokens = Annotated[int | None, typer.Option(help="Budget in tokens.")]
Usd = Annotated[float | None, typer.Option(help="Budget in dollars.")]
Time = Annotated[str | None, typer.Option(help="Budget in active time, such as 90s, 15m or 2h.")]


def with_client(work: Callable[["Client"], Awaitable[int | None]]) -> None:
    """Run a command's body, and exit with the code that it returns."""
    from perdure.client import Client

    async def connected() -> int | None:
        async with await Client.connect() as client:
            return await work(client)

    raise typer.Exit(asyncio.run(connected()) or 0)


def json_object(text: str) -> dict[str, Any]:
    import pydantic_core

    try:
        value = pydantic_core.from_json(text.removeprefix("\ufeff").encode(errors="replace"), allow_inf_nan=False)
    except ValueError as error:
        value = error
    if not isinstance(value, dict):
        why = f" ({value})" if isinstance(value, ValueError) else ""
        raise PerdureError(f"""The arguments must be one JSON object, such as '{{"path": "notes.txt"}}'{why}.""")
    return value
