"""The commands of `perdure schedule`."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.protocol.options import RunOptions

from ..options import AgentFile, AsJson, OtherAgent, Task, agent_to_start, read_task
from ..output import emit, emit_json, tell

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.client.schedules import Schedule

Name = Annotated[str, typer.Argument(help="The schedule's name.")]
Cron = Annotated[str | None, typer.Option(help='When it fires, as in a crontab: `"30 6 * * mon-fri"` or `@daily`.')]
Zone = Annotated[str | None, typer.Option(metavar="ZONE", help="Such as Europe/Berlin, for --cron. At first: UTC.")]
Every = Annotated[str | None, typer.Option(metavar="DURATION", help="How often it fires, such as 2h.")]


async def add(
    client: "Client",
    name: Name,
    task: Task,
    cron: Cron = None,
    tz: Zone = None,
    every: Every = None,
    agent: AgentFile = None,
    *,
    options: RunOptions,
    as_json: AsJson = False,
) -> None:
    """Start a run at set times, and show the next ones. Given again, it changes nothing."""
    settings = agent_to_start(agent, needs_price="usd" in options)
    added = await client.schedules.add(name, task, agent=settings, cron=cron, tz=tz, every=every, **options)
    _show(added, as_json)


async def edit(
    client: "Client",
    name: Name,
    task: Annotated[
        str | None, typer.Argument(help="The new task. - reads it from standard input.", callback=read_task)
    ] = None,
    cron: Cron = None,
    tz: Zone = None,
    every: Every = None,
    agent: OtherAgent = None,
    *,
    options: RunOptions,
    as_json: AsJson = False,
) -> None:
    """Change a schedule's task, times or flags. What is not given stays, and so do the past firings."""
    settings = agent_to_start(agent, needs_price="usd" in options) if agent else None
    edited = await client.schedules.edit(name, task, agent=settings, cron=cron, tz=tz, every=every, **options)
    _show(edited if as_json else edited.model_copy(update={"firings": []}), as_json)


async def list_(client: "Client", as_json: AsJson = False) -> None:
    """List the schedules, each with its next and last firing."""
    from ..timetables import print_schedules

    found = await client.schedules.list()
    if as_json:
        return emit_json(found)
    return print_schedules(found) if found else tell("There are no schedules. See: perdure schedule add --help")


async def show(
    client: "Client",
    name: Name,
    limit: Annotated[int, typer.Option(min=1, help="How many past firings to show.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show a schedule's next firings, and the past ones, each with its run or why it was skipped."""
    _show(await client.schedules.get(name, limit=limit), as_json)


async def pause(client: "Client", name: Name, as_json: AsJson = False) -> None:
    """Fire no more for now. An open run goes on."""
    paused = await client.schedules.pause(name)
    emit_json(paused) if as_json else tell(f"Paused. To go on: perdure schedule resume {name}")


async def resume(client: "Client", name: Name, as_json: AsJson = False) -> None:
    """Fire again, from the next time on."""
    resumed = await client.schedules.resume(name)
    _show(resumed if as_json else resumed.model_copy(update={"firings": []}), as_json)


async def trigger(client: "Client", name: Name, as_json: AsJson = False) -> int:
    """Fire now, even while paused, and print the run's id. Exits with 2 if the firing is skipped."""
    firing = await client.schedules.trigger(name)
    if not firing:
        tell("It fires as soon as a worker takes it. If none is running: perdure worker", "yellow")
    elif firing.skipped:
        tell(f"Skipped: {firing.skipped}.", "red")
    if as_json:
        emit_json(firing)
    elif firing and firing.run:
        emit(firing.run)
    return 2 if firing and firing.skipped else 0


async def remove(client: "Client", name: Name, as_json: AsJson = False) -> None:
    """Delete a schedule. Its runs stay, and an open one goes on."""
    await client.schedules.remove(name)
    emit_json({"removed": name}) if as_json else tell("Removed.")


def _show(shown: "Schedule", as_json: bool) -> None:
    from ..timetables import print_schedule

    emit_json(shown) if as_json else print_schedule(shown)


COMMANDS: list[Callable[..., Any]] = [add, edit, list_, show, pause, resume, trigger, remove]
