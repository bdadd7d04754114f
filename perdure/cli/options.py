"""Arguments that several commands share."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.errors import PerdureError
from perdure.protocol.options import WHO_HELP

from .output import tell

if TYPE_CHECKING:
    from perdure.agent import Agent
    from perdure.client import Client


def read_task(task: str | None) -> str | None:
    from perdure.agent.loading import decode
    from perdure.protocol.limits import MAX_TASK_BYTES

    if task != "-":
        return task
    if len(data := sys.stdin.buffer.read(4 * MAX_TASK_BYTES)) == 4 * MAX_TASK_BYTES:
        raise PerdureError(
            f"The task is over the limit of {MAX_TASK_BYTES:,} bytes. Put the bulk in a file for the agent."
        )
    return decode(data, "The task").strip()


_TASK = "What the agent should do. - reads it from standard input."
Task = Annotated[str, typer.Argument(help=_TASK, callback=read_task)]
RunId = Annotated[str, typer.Argument(metavar="ID", help="The run's id.")]
CallId = Annotated[str | None, typer.Argument(help="The call's id, such as 3.1. Not needed if only one is pending.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
OtherAgent = Annotated[Path | None, typer.Option(metavar="FILE", help="Another agent's .toml or .py file.")]
AgentFile = Annotated[
    Path | None, typer.Option("--agent", metavar="FILE", help="An agent's .toml or .py file. Default: agent.toml.")
]
NewId = Annotated[
    str | None, typer.Option("--id", metavar="NAME", help="An id of your own. Given again, it starts nothing new.")
]
Who = Annotated[str | None, typer.Option(metavar="NAME", help=WHO_HELP)]
Attach = Annotated[
    list[Path] | None, typer.Option("--attach", metavar="FILE", help="An image or a document to go with it. Repeats.")
]
AnyRun = Annotated[str | None, typer.Argument(metavar="ID", help="The run's id.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask first.")]


def agent_to_start(path: Path | None, needs_price: bool) -> "Agent":
    """The worker checks the price too. A model that only its environment names cannot be checked from here."""
    from perdure.agent import load_agent

    agent = load_agent(path)
    if any(each.approvers for each in agent.tool.values()) and not os.environ.get("PERDURE_TOKEN"):
        tell("PERDURE_TOKEN is not set, so its approvers see your name as only claimed.", "yellow")
    if (name := agent.model.name) and (needs_price or agent.budget.usd or agent.budget.usd_per_day):
        from perdure.models.catalog import ModelInfo, no_price
        from perdure.protocol.budget import Usage

        if ModelInfo(agent.model, name, agent.model.base_url or "").usd(Usage()) is None:
            raise PerdureError(no_price(name))
    return agent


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


def confirm(question: str, yes: bool, otherwise: str) -> None:
    """Raises `PerdureError` unless the person agrees. `otherwise` is such as "Nothing was done"."""
    if not (yes or sys.stdin.isatty()):
        raise PerdureError(f"{otherwise}, since there is no terminal to ask at. Add --yes.")
    if not (yes or typer.confirm(question, err=True)):
        raise PerdureError(f"{otherwise}.")


async def warn_if_unserved(client: "Client", agent: "Agent", file: Path | None, what: str) -> None:
    if not await client.backend.is_served(agent.queue):
        worker = f"perdure worker --agent {file}" if file else "perdure worker"
        tell(f'No worker is polling the queue "{agent.queue}". The {what} waits for one: {worker}', "yellow")
