"""What becomes of the times at which a schedule is due: the last may start a run, and the rest are skipped."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from perdure.protocol.firings import Fired, Handover
from perdure.protocol.notices import Notice, Skips, notice_id
from perdure.protocol.values import digest
from perdure.store.runs import family_of
from perdure.store.schedules import FiringRow, ScheduleRow

from .runtime import AgentRuntime

MISSED = "Temporal or the workers were down, and a later firing was due by the time they were back"
PAUSED = "the schedule was paused before a worker got to it"
BEHIND = "the store has an older version of the schedule than Temporal, as after a restore"
RETIMED = "its times were changed on the embedded server, which any user of this machine can do"
_QUIET = timedelta(hours=1)


@dataclass
class Due:
    """What Temporal says, at one moment."""

    source: str
    """The workflow that asks."""
    now: datetime
    times: list[datetime]
    """Those that no firing has dealt with, oldest first."""
    by_hand: bool = False
    is_listed: bool = False
    """Whether the firing's time is one of the schedule's."""
    is_paused: bool = False
    refusal: str = ""
    """Why the store and Temporal disagree too much for a run to start."""
    open_run: str | None = None
    """A run of the schedule's that has not ended."""


def decide(name: str, before: Handover, due: Due) -> tuple[list[FiringRow], Handover]:
    rows = [FiringRow(at, due.source, skipped=PAUSED if due.is_paused else MISSED) for at in due.times]
    last, after = rows[-1], before.model_copy()
    after.through = before.through if due.by_hand else last.at
    if due.refusal and not due.is_paused:
        last.skipped = due.refusal
    elif due.open_run and not due.is_paused:
        last.skipped = f"the previous run, {due.open_run}, was still open"
    elif not due.is_paused:
        stamp = last.at.isoformat(timespec="milliseconds" if due.by_hand else "seconds")
        last.run, last.skipped = f"{name}-{stamp.replace('+00:00', 'Z')}", None
        after.run, after.starter = last.run, due.source
    if skipped := [row for row in rows if row.skipped]:
        earlier = before.untold
        after.untold = Skips(
            schedule=name,
            count=len(skipped) + (earlier.count if earlier else 0),
            first=earlier.first if earlier else skipped[0].at,
            last=skipped[-1].at,
            cause=skipped[-1].skipped or "",
            run=None if last.run or due.is_paused else due.open_run,
        )
    # Of skips in a row the first is told at once, and the rest each hour and when a run starts again.
    if last.run or due.is_paused or not before.quiet_until or due.now >= before.quiet_until:
        last.notice, after.untold, after.quiet_until = after.untold, None, None if last.run else due.now + _QUIET
    return rows, after


def uid_of_run(schedule_uid: str, run_id: str) -> str:
    return digest(schedule_uid, run_id)


def orders(runtime: AgentRuntime, schedule: ScheduleRow, firing: FiringRow, following: datetime | None) -> Fired:
    """What the firing's workflow is to start. `following` is when the schedule is next due."""
    fired = Fired(run_id=firing.run)
    if firing.notice and "skipped" in runtime.agent.notify_on(is_child=False):
        fired.notice = Notice(id=notice_id(schedule.uid, firing.source), event="skipped", skips=firing.notice)
    if firing.run:
        fired.input = given = schedule.definition.input.model_copy(update={"uid": uid_of_run(schedule.uid, firing.run)})
        given.tz, given.schedule = schedule.definition.tz, schedule.uid
        given.task, given.pins = runtime.secrets.scrub(given.task), list(map(runtime.secrets.scrub, given.pins))
        if following and given.wait_timeout is None and runtime.agent.guard.wait_timeout is None:
            given.wait_timeout = (following - firing.at).total_seconds() / 2
        refs = [each.ref for each in given.attachments]
        runtime.store.objects.copy(family_of(schedule.uid), family_of(given.uid), refs)
    return fired
