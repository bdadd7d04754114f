"""Schedules and their firings, laid out for reading."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from rich.table import Column

from perdure.client.schedules import Firing, Schedule
from perdure.protocol.text import duration, preview

from .output import STYLES, emit, styled, tell
from .tables import new_table, print_table


def print_schedules(schedules: Sequence[Schedule]) -> None:
    table = new_table(*(Column(name, overflow="fold") for name in ("NAME", "AGENT", "WHEN", "NEXT", "LAST")))
    for each in schedules:
        following = "paused" if each.paused else _time(each.next[0], each) if each.next else "never"
        following += "" if each.has_worker else " (no worker)"
        last = _outcome(each.firings[0]) if each.firings else ""
        table.add_row(
            *map(styled, (each.name + " (rehearsal)" * each.rehearsal, each.agent, _when(each), following)),
            styled(last, STYLES.get(last, "")),
        )
    print_table(table)
    _warn(schedules)


def print_schedule(schedule: Schedule) -> None:
    emit(f"{schedule.name}: {_when(schedule)}{', rehearsal' * schedule.rehearsal}{', paused' * schedule.paused}")
    emit(f"Agent: {schedule.agent}\nTask: {preview(schedule.task, 300)}")
    if schedule.next:
        emit("Next: " + "\n      ".join(_time(at, schedule) for at in schedule.next))
    if schedule.firings:
        table = new_table(
            Column("DUE", no_wrap=True), Column("STATUS", no_wrap=True), Column("RUN OR CAUSE", overflow="fold")
        )
        for firing in schedule.firings:
            outcome = styled(_outcome(firing), STYLES.get(_outcome(firing), ""))
            about = ": ".join(filter(None, [firing.run, firing.cause, firing.skipped]))
            table.add_row(_time(firing.at, schedule), outcome, styled(about))
        emit("")
        print_table(table)
    _warn([schedule])


def _warn(schedules: Sequence[Schedule]) -> None:
    for schedule in schedules:
        for warning in schedule.warnings:
            tell(f"{schedule.name}: {warning}", "yellow")
    for agent in sorted({schedule.agent for schedule in schedules if not schedule.has_worker}):
        tell(f'No worker serves the agent "{agent}", so no run starts. In its folder: perdure worker', "yellow")


def _when(schedule: Schedule) -> str:
    if schedule.every:
        return f"every {duration(schedule.every).removeprefix('1 ')}"
    return f"{schedule.cron} ({schedule.tz})" if schedule.cron else "not in the store"


def _time(at: datetime, schedule: Schedule) -> str:
    return f"{at.astimezone(ZoneInfo(schedule.tz or 'UTC')):%a %Y-%m-%d %H:%M:%S %Z}"


def _outcome(firing: Firing) -> str:
    return "skipped" if firing.skipped else "rehearsal, " * firing.rehearsal + (firing.status or "not found")
