"""Arguments that several commands share, and the way into async code."""

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.errors import PerdureError

if TYPE_CHECKING:
    from perdure.agent import Agent
    from perdure.client import Client
    from perdure.client.listing import Filters

Task = Annotated[str, typer.Argument(help="What the agent should do. - reads it from standard input.")]
RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
CallId = Annotated[str | None, typer.Argument(help="The call's id, such as 3.1. Not needed if only one is pending.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
AgentFile = Annotated[
    Path | None, typer.Option("--agent", metavar="FILE", help="An agent's .toml or .py file. Default: agent.toml.")
]
NewId = Annotated[
    str | None, typer.Option("--id", metavar="NAME", help="An id of your own. Given again, it starts nothing new.")
]
Who = Annotated[str | None, typer.Option(metavar="NAME", help="Who sends it, for the record. Default: your login.")]
Attach = Annotated[
    list[Path] | None, typer.Option("--attach", metavar="FILE", help="An image or a document to go with it. Repeats.")
]
Label = Annotated[list[str] | None, typer.Option("--label", metavar="KEY=VALUE", help="A label of the run. Repeats.")]
WithStatus = Annotated[str | None, typer.Option("--status", help="Only runs with this status, such as failed.")]
OfAgent = Annotated[
    str | None, typer.Option("--agent", metavar="NAME", help="Only this agent's runs. Its file will do.")
]
Since = Annotated[
    str | None, typer.Option(metavar="DURATION", help="Only runs that started this recently, such as 12h.")
]
Waiting = Annotated[bool, typer.Option("--waiting", help="Only runs that wait.")]
AnyRun = Annotated[str | None, typer.Argument(metavar="ID", help="The run's id.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]
Steps = Annotated[int | None, typer.Option(help="Budget in steps.")]
Tokens = Annotated[int | None, typer.Option(help="Budget in tokens.")]
Usd = Annotated[float | None, typer.Option(help="Budget in dollars.")]
Time = Annotated[str | None, typer.Option(help="Budget in active time, such as 90s, 15m or 2h.")]
WaitTimeout = Annotated[
    str | None, typer.Option(metavar="DURATION", help="How long to wait for a person, such as 4h. 0 asks nobody.")
]
Pins = Annotated[
    list[str] | None, typer.Option("--pin", metavar="TEXT", help="A constraint for every request. Repeats.")
]


def with_client(work: Callable[["Client"], Awaitable[int | None]]) -> None:
    """Run a command's body, and exit with the code that it returns."""
    from perdure.client import Client

    async def connected() -> int | None:
        async with await Client.connect() as client:
            return await work(client)

    raise typer.Exit(asyncio.run(connected()) or 0)


def read_task(task: str) -> str:
    from perdure.agent.loading import decode
    from perdure.protocol.limits import MAX_TASK_BYTES

    if task != "-":
        return task
    if len(data := sys.stdin.buffer.read(4 * MAX_TASK_BYTES)) == 4 * MAX_TASK_BYTES:
        raise PerdureError(
            f"The task is over the limit of {MAX_TASK_BYTES:,} bytes. Put the bulk in a file for the agent."
        )
    return decode(data, "The task").strip()


def agent_to_start(path: Path | None, needs_price: bool) -> "Agent":
    """The worker checks the price too. A model that only its environment names cannot be checked from here."""
    from perdure.agent import load_agent

    agent = load_agent(path)
    if (name := agent.model.name) and (needs_price or agent.budget.usd or agent.budget.usd_per_day):
        from perdure.models.catalog import ModelInfo, no_price
        from perdure.protocol.budget import Usage

        if ModelInfo(agent.model, name, agent.model.base_url or "").usd(Usage()) is None:
            raise PerdureError(no_price(name))
    return agent


def parse_labels(pairs: list[str] | None) -> dict[str, str]:
    from perdure.client.listing import labels_from

    return labels_from(pairs or [])


def agent_name(given: str | None) -> str | None:
    from perdure.agent import load_agent

    return load_agent(Path(given)).name if given and given.endswith((".toml", ".py")) else given


def filters_of(
    status: str | None, agent: str | None, label: list[str] | None, since: str | None, waiting: bool
) -> "Filters":
    name = agent_name(agent) if agent else None
    return {"status": status, "agent": name, "labels": parse_labels(label), "since": since, "waiting": waiting}


def json_value(text: str) -> Any:
    """Raises ValueError."""
    import pydantic_core

    return pydantic_core.from_json(text.removeprefix("\ufeff").encode(errors="replace"), allow_inf_nan=False)


def json_object(text: str) -> dict[str, Any]:
    try:
        value = json_value(text)
    except ValueError as error:
        value = error
    if not isinstance(value, dict):
        why = f" ({value})" if isinstance(value, ValueError) else ""
        raise PerdureError(f"""The arguments must be one JSON object, such as '{{"path": "notes.txt"}}'{why}.""")
    return value
