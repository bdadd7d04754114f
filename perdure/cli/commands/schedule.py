"""The commands of `perdure schedule`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ..options import (
    AgentFile,
    AsJson,
    Attach,
    Label,
    Pins,
    Steps,
    Task,
    Time,
    Tokens,
    Usd,
    WaitTimeout,
    Who,
    agent_to_start,
    parse_labels,
    read_task,
    with_client,
)
from ..output import emit, emit_json, tell

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.client.schedules.schedules import Schedule

schedule = typer.Typer(help="Start runs at set times.", no_args_is_help=True)
Name = Annotated[str, typer.Argument(help="The schedule's name.")]
Cron = Annotated[str | None, typer.Option(help='When it fires, as in a crontab: `"30 6 * * mon-fri"` or `@daily`.')]
Zone = Annotated[str | None, typer.Option(metavar="ZONE", help="Such as Europe/Berlin, for --cron. At first: UTC.")]
Every = Annotated[str | None, typer.Option(metavar="DURATION", help="How often it fires, such as 2h.")]


@schedule.command()
def add(
    name: Name,
    task: Task,
    cron: Cron = None,
    tz: Zone = None,
    every: Every = None,
    agent: AgentFile = None,
    pin: Pins = None,
    attach: Attach = None,
    label: Label = None,
    who: Who = None,
    steps: Steps = None,
    tokens: Tokens = None,
    usd: Usd = None,
    time: Time = None,
    wait_timeout: WaitTimeout = None,
    as_json: AsJson = False,
) -> None:
    """Start a run at set times, and show the next ones. Given again, it changes nothing."""
    text, settings = read_task(task), agent_to_start(agent, needs_price=bool(usd))

    async def work(client: "Client") -> None:
        added = await client.schedules.add(
            name,
            text,
            agent=settings,
            cron=cron,
            tz=tz,
            every=every,
            pins=pin or [],
            attach=attach or [],
            labels=parse_labels(label),
            who=who,
            steps=steps,
            tokens=tokens,
            usd=usd,
            time=time,
            wait_timeout=wait_timeout,
        )
        _show(added, as_json)

    with_client(work)


@schedule.command()
def edit(
    name: Name,
    task: Annotated[str | None, typer.Argument(help="The new task. - reads it from standard input.")] = None,
    cron: Cron = None,
    tz: Zone = None,
    every: Every = None,
    agent: Annotated[Path | None, typer.Option(metavar="FILE", help="Another agent's .toml or .py file.")] = None,
    pin: Pins = None,
    attach: Attach = None,
    label: Label = None,
    who: Who = None,
    steps: Steps = None,
    tokens: Tokens = None,
    usd: Usd = None,
    time: Time = None,
    wait_timeout: WaitTimeout = None,
    as_json: AsJson = False,
) -> None:
    """Change a schedule's task, times or flags. What is not given stays, and so do the past firings."""
    text, settings = task and read_task(task), agent_to_start(agent, needs_price=bool(usd)) if agent else None

    async def work(client: "Client") -> None:
        edited = await client.schedules.edit(
            name,
            text,
            agent=settings,
            cron=cron,
            tz=tz,
            every=every,
            pins=pin or None,
            attach=attach or None,
            labels=parse_labels(label) or None,
            who=who,
            steps=steps,
            tokens=tokens,
            usd=usd,
            time=time,
            wait_timeout=wait_timeout,
        )
        _show(edited if as_json else edited.model_copy(update={"firings": []}), as_json)

    with_client(work)


@schedule.command("list")
def list_(as_json: AsJson = False) -> None:
    """List the schedules, each with its next and last firing."""
    from ..timetables import print_schedules

    async def work(client: "Client") -> None:
        found = await client.schedules.list()
        if as_json:
            return emit_json(found)
        return print_schedules(found) if found else tell("There are no schedules. See: perdure schedule add --help")

    with_client(work)


@schedule.command()
def show(
    name: Name,
    limit: Annotated[int, typer.Option(min=1, help="How many past firings to show.")] = 20,
    as_json: AsJson = False,
) -> None:
    """Show a schedule's next firings, and the past ones, each with its run or why it was skipped."""

    async def work(client: "Client") -> None:
        _show(await client.schedules.get(name, limit=limit), as_json)

    with_client(work)


@schedule.command()
def pause(name: Name, as_json: AsJson = False) -> None:
    """Fire no more for now. An open run goes on."""

    async def work(client: "Client") -> None:
        paused = await client.schedules.pause(name)
        emit_json(paused) if as_json else tell(f"Paused. To go on: perdure schedule resume {name}")

    with_client(work)


@schedule.command()
def resume(name: Name, as_json: AsJson = False) -> None:
    """Fire again, from the next time on."""

    async def work(client: "Client") -> None:
        resumed = await client.schedules.resume(name)
        _show(resumed if as_json else resumed.model_copy(update={"firings": []}), as_json)

    with_client(work)


@schedule.command()
def trigger(name: Name, as_json: AsJson = False) -> None:
    """Fire now, even while paused, and print the run's id. Exits with 2 if the firing is skipped."""

    async def work(client: "Client") -> int:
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

    with_client(work)


@schedule.command()
def remove(name: Name, as_json: AsJson = False) -> None:
    """Delete a schedule. Its runs stay, and an open one goes on."""

    async def work(client: "Client") -> None:
        await client.schedules.remove(name)
        emit_json({"removed": name}) if as_json else tell("Removed.")

    with_client(work)


def _show(shown: "Schedule", as_json: bool) -> None:
    from ..timetables import print_schedule

    emit_json(shown) if as_json else print_schedule(shown)
