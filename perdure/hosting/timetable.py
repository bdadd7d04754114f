"""Temporal's side of a schedule: its times, and whether they are the ones that the store has."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from temporalio import client as temporal
from temporalio.common import WorkflowIDReusePolicy
from temporalio.converter import WorkflowSerializationContext
from temporalio.exceptions import WorkflowAlreadyStartedError

from perdure.protocol.firings import FIRING, ScheduleRef
from perdure.protocol.state import WORKFLOW_TASK_SECONDS
from perdure.store import Store
from perdure.store.schedules import Definition, ScheduleRow
from perdure.threads import in_thread

from .connection import RPC_TIMEOUT, delete_history, unless_gone
from .cron import Cron

_TASK_TIMEOUT = timedelta(seconds=WORKFLOW_TASK_SECONDS)
_PLANNED_DAYS = 3650
_RENEWED_DAYS = 400


class Timetable:
    """Its methods raise `RPCError`."""

    def __init__(self, client: temporal.Client, store_id: str, row: ScheduleRow) -> None:
        self._client, self._given = client, row.definition
        self.queue = row.definition.agent
        self.ref = ScheduleRef(name=row.name, uid=row.uid, store=store_id, revision=row.definition.revision)
        self.handle = client.get_schedule_handle(self.ref.temporal_id)

    async def describe(self) -> temporal.ScheduleDescription | None:
        with unless_gone():
            return await self.handle.describe(rpc_timeout=RPC_TIMEOUT)
        return None

    async def create(self) -> None:
        """Changes nothing if it is there."""
        # A firing deals with all times up to its present. So after an outage two are enough, however long it was.
        policy = temporal.SchedulePolicy(overlap=temporal.ScheduleOverlapPolicy.BUFFER_ONE)
        schedule = temporal.Schedule(self._action(), _spec(self._given, _PLANNED_DAYS), policy)
        with suppress(temporal.ScheduleAlreadyRunningError):
            await self._client.create_schedule(self.ref.temporal_id, schedule, rpc_timeout=RPC_TIMEOUT)

    async def update(self) -> None:
        """Give Temporal the store's times, unless it has later ones. A pause stays."""
        spec = _spec(self._given, _PLANNED_DAYS)

        async def changed(now: temporal.ScheduleUpdateInput) -> temporal.ScheduleUpdate | None:
            schedule = replace(now.description.schedule, action=self._action(), spec=spec)
            return None if await self.is_ahead(now.description) else temporal.ScheduleUpdate(schedule)

        await self.handle.update(changed, rpc_timeout=RPC_TIMEOUT)

    async def next_revision(self) -> int:
        described = await self.describe()
        return max(self.ref.revision, await self._revision_in(described) if described else 0) + 1

    async def fire(self, workflow_id: str) -> temporal.WorkflowHandle[Any, Any]:
        """Start a firing by hand, unless one has had this id."""
        await self.handle.describe(rpc_timeout=RPC_TIMEOUT)
        with suppress(WorkflowAlreadyStartedError):
            await self._client.start_workflow(
                FIRING,
                self.ref,
                id=workflow_id,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_queue=self.queue,
                task_timeout=_TASK_TIMEOUT,
                rpc_timeout=RPC_TIMEOUT,
            )
        return self._client.get_workflow_handle(workflow_id)

    async def is_ahead(self, described: temporal.ScheduleDescription) -> bool:
        """Whether Temporal has seen an edit that the store lacks, as after the store was restored."""
        return await self._revision_in(described) > self.ref.revision

    def has_other_times(self, described: temporal.ScheduleDescription) -> bool:
        return _rhythm(described.schedule.spec) != _rhythm(_spec(self._given, days=0))

    async def is_outdated(self, described: temporal.ScheduleDescription) -> bool:
        """Whether an edit was cut short, or Temporal lacks a change of the clocks that comes soon."""
        if (revision := await self._revision_in(described)) != self.ref.revision or self.has_other_times(described):
            return revision < self.ref.revision
        wanted = _spec(self._given, _RENEWED_DAYS).calendars
        return not set(map(_values, wanted)) <= set(map(_values, described.schedule.spec.calendars))

    def due(self, times: Sequence[datetime]) -> list[datetime]:
        """Those of Temporal's times that count."""
        if not (self._given.cron and self._given.tz):
            return list(times)
        cron, zone = Cron.parse(self._given.cron), ZoneInfo(self._given.tz)
        return [at for at in times if cron.is_due(at, zone)]

    async def _revision_in(self, described: temporal.ScheduleDescription) -> int:
        return ref.revision if (ref := await _ref_of(self._client, described)) else 0

    def _action(self) -> temporal.ScheduleActionStartWorkflow:
        return temporal.ScheduleActionStartWorkflow(
            FIRING, self.ref, id=self.ref.temporal_id, task_queue=self.queue, task_timeout=_TASK_TIMEOUT
        )


async def _ref_of(client: temporal.Client, described: temporal.ScheduleDescription) -> ScheduleRef | None:
    """`None` for a schedule that is not Perdure's."""
    action = described.raw_description.schedule.action.start_workflow
    if action.workflow_type.name != FIRING:
        return None
    context = WorkflowSerializationContext(namespace=client.namespace, workflow_id=action.workflow_id)
    with suppress(Exception):  # Another store's may have another codec.
        [ref] = await client.data_converter.with_context(context).decode(action.input.payloads)
        return ScheduleRef.model_validate(ref)
    return None


@dataclass
class Stray:
    """A schedule of this store's that only Temporal has."""

    client: temporal.Client
    ref: ScheduleRef
    queue: str

    async def erase(self) -> None:
        await erase(self.client, self.ref)


async def strays(client: temporal.Client, store: Store, name: str | None = None) -> list[Stray]:
    """All, or those with this name."""

    async def known() -> set[str]:
        return {
            Timetable(client, store.database.id, row).ref.temporal_id for row in await in_thread(store.schedules.all)
        }

    found, stored = list[Stray](), await known()
    async for listed in await client.list_schedules(rpc_timeout=RPC_TIMEOUT):
        if listed.id not in stored and name in (None, listed.id.rpartition("-")[0]):
            with unless_gone():  # The list lags.
                described = await client.get_schedule_handle(listed.id).describe(rpc_timeout=RPC_TIMEOUT)
                if (ref := await _ref_of(client, described)) and ref.store == store.database.id:
                    queue = described.raw_description.schedule.action.start_workflow.task_queue.name
                    found.append(Stray(client, ref, queue))
    stored = await known() if found else stored  # One may have been added meanwhile.
    return [stray for stray in found if stray.ref.temporal_id not in stored]


async def erase(client: temporal.Client, ref: ScheduleRef, latest_firings: Sequence[str] = ()) -> None:
    """Delete the schedule, and the histories of its firings, which hold its task. Temporal's list of them may lag."""
    with unless_gone():
        await client.get_schedule_handle(ref.temporal_id).delete(rpc_timeout=RPC_TIMEOUT)
    query = f"WorkflowType = '{FIRING}' AND WorkflowId STARTS_WITH '{ref.temporal_id}-'"
    listed = {each.id: each.run_id async for each in client.list_workflows(query, rpc_timeout=RPC_TIMEOUT)}
    for workflow_id, run_id in (dict.fromkeys(latest_firings, "") | listed).items():
        await delete_history(client, workflow_id, run_id)


def _spec(given: Definition, days: int) -> temporal.ScheduleSpec:
    """With the changes of the clocks in so many days."""
    if not (given.cron and given.tz):
        return temporal.ScheduleSpec(intervals=[temporal.ScheduleIntervalSpec(timedelta(seconds=given.every or 0))])
    cron, zone = Cron.parse(given.cron), ZoneInfo(given.tz)
    stand_ins = cron.stand_ins(zone, datetime.now(UTC).astimezone(zone).date(), days)
    return temporal.ScheduleSpec(calendars=cron.calendars() + stand_ins, time_zone_name=given.tz)


def _rhythm(spec: temporal.ScheduleSpec) -> object:
    calendars = [_values(calendar) for calendar in spec.calendars if not calendar.year]
    intervals = [(interval.every, interval.offset or None) for interval in spec.intervals]
    return calendars, intervals, spec.time_zone_name or None, list(spec.skip), spec.start_at, spec.end_at


def _values(calendar: temporal.ScheduleCalendarSpec) -> tuple[tuple[int, ...], ...]:
    fields = ("second", "minute", "hour", "day_of_month", "month", "year", "day_of_week")
    return tuple(
        tuple(n for each in getattr(calendar, name) for n in range(each.start, each.end + 1, each.step))
        for name in fields
    )
