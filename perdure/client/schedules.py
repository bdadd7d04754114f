"""Schedules. Temporal keeps their times, and the store their tasks and past firings."""

import asyncio
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING
from zoneinfo import ZoneInfo

from pydantic import BaseModel, TypeAdapter
from temporalio import client as temporal
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from perdure.errors import NotFound, PerdureError, Unavailable
from perdure.hosting.connection import RPC_TIMEOUT
from perdure.masking import mask
from perdure.protocol.firings import FIRING, ScheduleRef
from perdure.protocol.state import WORKFLOW_TASK_SECONDS
from perdure.protocol.status import Status
from perdure.protocol.text import Seconds, clean, preview
from perdure.protocol.values import digest, explain
from perdure.store.runs import family_of
from perdure.store.schedules import Definition, FiringRow, ScheduleRow
from perdure.threads import in_thread

from .backend import Backend
from .cron import Cron
from .starting import checked_input, read_attachments
from .status import status_of

if TYPE_CHECKING:
    from perdure.agent import Agent

_NEXT = 5
_TRIGGER_SECONDS = 20
_TASK_TIMEOUT = timedelta(seconds=WORKFLOW_TASK_SECONDS)
_LOST = (
    "This Temporal does not have the schedule, so it does not fire. Check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE, "
    "or give its `perdure schedule add` again."
)


class Firing(BaseModel):
    """One time at which a schedule was due, or was triggered."""

    at: datetime
    run: str | None = None
    """The id of the run that it started."""
    status: Status | None = None
    """That run's, unless it has been deleted."""
    skipped: str | None = None
    """Why it started none."""


class Schedule(BaseModel):
    """A task that starts a run at set times."""

    name: str
    agent: str
    task: str
    cron: str | None = None
    tz: str | None = None
    every: float | None = None
    """In seconds."""
    paused: bool = False
    has_worker: bool = False
    next: list[datetime] = []
    """The next few firings. There are none while it is paused."""
    warnings: list[str] = []
    firings: list[Firing] = []
    """The latest, newest first."""


class Schedules:
    """`client.schedules`. A name that no schedule has raises `NotFound`."""

    def __init__(self, backend: Backend) -> None:
        self._backend, self._store = backend, backend.store.schedules

    async def add(
        self,
        name: str,
        task: str,
        *,
        agent: "str | Agent" = "default",
        cron: str | None = None,
        tz: str | None = None,
        every: float | str | None = None,
        pins: Sequence[str] = (),
        attach: Sequence[str | Path] = (),
        labels: Mapping[str, str] | None = None,
        who: str | None = None,
        steps: int | None = None,
        tokens: int | None = None,
        usd: float | None = None,
        time: float | str | None = None,
        wait_timeout: float | str | None = None,
    ) -> Schedule:
        """Start a run by `cron`, in the zone `tz` or else UTC, or `every` so long. The rest is as for `submit`.

        Adding the same schedule again changes nothing.
        """
        if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,63}", name, re.ASCII):
            raise PerdureError("A schedule's name starts with a letter or digit, has at most 64, and may hold . _ -")
        if (labels := {"schedule": name, **(labels or {})})["schedule"] != name:
            raise PerdureError("The label `schedule` is set to the schedule's name. Give yours another name.")
        pins = [pins] if isinstance(pins, str) else list(pins)
        limits = {"steps": steps, "tokens": tokens, "usd": usd, "time": time, "wait_timeout": wait_timeout}
        given = checked_input(task=task, pins=pins, labels=labels, who=who or "", **limits)
        if not isinstance(agent, str):
            agent.check_labels(given.labels)
        definition = Definition(agent=agent if isinstance(agent, str) else agent.name, input=given)
        definition.cron, definition.tz, definition.every = _checked_times(cron, tz, every)
        await self._backend.connection()  # If Temporal is out of reach, leave nothing behind.
        row = await in_thread(self._keep, name, uid := uuid.uuid4().hex, definition, attach)
        if row.definition != definition:
            raise PerdureError(
                f"A different schedule is named {name}. To replace it, first: perdure schedule remove {name}"
            )
        await self._create(row, is_new=row.uid == uid)
        return await self.get(name)

    async def list(self) -> Sequence[Schedule]:
        """All schedules by name, each with its last five firings."""
        return [await self._describe(row, 5) for row in await in_thread(self._store.all)]

    async def get(self, name: str, *, limit: int | None = 50) -> Schedule:
        """One schedule, with its last `limit` firings."""
        if limit is not None and limit < 1:
            raise PerdureError("The limit must be at least 1.")
        return await self._describe(await self._row(name), limit)

    async def pause(self, name: str) -> Schedule:
        """Fire no more until `resume`. An open run goes on."""
        with _asking(name):
            await (await self._handle(await self._row(name))).pause(note="Paused by Perdure", rpc_timeout=RPC_TIMEOUT)
        return await self.get(name)

    async def resume(self, name: str) -> Schedule:
        """Fire again, from the next time on."""
        with _asking(name):
            handle = await self._handle(await self._row(name))
            await handle.unpause(note="Resumed by Perdure", rpc_timeout=RPC_TIMEOUT)
        return await self.get(name)

    async def trigger(self, name: str, *, id: str | None = None) -> Firing | None:
        """Fire now, even while paused. Gives `None` if no worker has dealt with it yet, and then one will.

        Requests with one `id` fire once, and each gets that firing.
        """
        row = await self._row(name)
        source = f"{self._ref(row).temporal_id}-trigger-{digest(clean(id) if id else uuid.uuid4().hex, chars=16)}"
        if not await in_thread(self._store.firings, row.uid, 1, source):
            await self._fire(row, source)
        found = await in_thread(self._store.firings, row.uid, 1, source)
        return await self._firing(found[0]) if found else None

    async def remove(self, name: str) -> None:
        """Delete the schedule and its list of firings. Its runs stay, and an open one goes on."""
        row = await self._row(name)
        with suppress(_Lost), _asking(name):
            await (await self._handle(row)).delete(rpc_timeout=RPC_TIMEOUT)
        await in_thread(self._store.remove, row.uid)

    async def _fire(self, row: ScheduleRow, source: str) -> None:
        client = (await self._backend.connection()).client
        with suppress(WorkflowAlreadyStartedError), _asking(row.name):
            await (await self._handle(row)).describe(rpc_timeout=RPC_TIMEOUT)
            await client.start_workflow(
                FIRING,
                self._ref(row),
                id=source,
                id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                task_queue=row.definition.agent,
                task_timeout=_TASK_TIMEOUT,
                rpc_timeout=RPC_TIMEOUT,
            )
        if await self._has_worker(row):
            with suppress(TimeoutError, RPCError, temporal.WorkflowFailureError):
                await asyncio.wait_for(client.get_workflow_handle(source).result(), _TRIGGER_SECONDS)

    def _keep(self, name: str, uid: str, definition: Definition, attach: Sequence[str | Path]) -> ScheduleRow:
        if files := read_attachments(attach):
            from .attachments import store_files

            definition.input.attachments = store_files(self._backend.store.objects.transcripts(family_of(uid)), files)
        if (row := self._store.add(name, uid, definition)).uid != uid:
            self._store.remove(uid)
        return row

    async def _create(self, row: ScheduleRow, is_new: bool) -> None:
        ref, client = self._ref(row), (await self._backend.connection()).client
        action = temporal.ScheduleActionStartWorkflow(
            FIRING, ref, id=ref.temporal_id, task_queue=row.definition.agent, task_timeout=_TASK_TIMEOUT
        )
        # A firing deals with all times up to its present. So after an outage two are enough, however long it was.
        policy = temporal.SchedulePolicy(overlap=temporal.ScheduleOverlapPolicy.BUFFER_ONE)
        schedule = temporal.Schedule(action, _spec(row.definition), policy)
        try:
            with suppress(temporal.ScheduleAlreadyRunningError):
                await client.create_schedule(ref.temporal_id, schedule, rpc_timeout=RPC_TIMEOUT)
        except RPCError as error:
            if is_new and error.status == RPCStatusCode.INVALID_ARGUMENT:  # After any other error it may exist.
                await in_thread(self._store.remove, row.uid)
                raise PerdureError(f"Temporal refused the schedule: {error.message}.") from None
            raise Unavailable(f"Temporal did not take the schedule: {error.message}. Add it again.") from None

    async def _describe(self, row: ScheduleRow, limit: int | None) -> Schedule:
        given = row.definition
        schedule = Schedule(name=row.name, task=mask(given.input.task), **given.model_dump(exclude={"input"}))
        schedule.has_worker = await self._has_worker(row)
        try:
            with _asking(row.name):
                described = await (await self._handle(row)).describe(rpc_timeout=RPC_TIMEOUT)
            schedule.paused = described.schedule.state.paused
            schedule.next = [] if schedule.paused else list(described.info.next_action_times[:_NEXT])
        except _Lost:
            schedule.warnings.append(_LOST)
        if given.cron and given.tz:
            schedule.warnings += Cron.parse(given.cron).warnings(ZoneInfo(given.tz), datetime.now(UTC).date())
        schedule.firings = [await self._firing(each) for each in await in_thread(self._store.firings, row.uid, limit)]
        return schedule

    async def _firing(self, row: FiringRow) -> Firing:
        firing = Firing(at=row.at, run=row.run, skipped=row.skipped)
        if row.run:
            run = await in_thread(self._backend.store.runs.find, row.run)
            with suppress(PerdureError):  # It has been deleted.
                is_over = run and run.status.finished and not run.unheard
                firing.status = (run.status if run and is_over else await status_of(self._backend, row.run)).status
        return firing

    async def _row(self, name: str) -> ScheduleRow:
        if row := await in_thread(self._store.find, clean(name)):
            return row
        store = self._backend.store.database.name
        raise NotFound(f"There is no schedule {preview(name)} in {store}. See: perdure schedule list")

    async def _has_worker(self, row: ScheduleRow) -> bool:
        return row.definition.agent in await in_thread(self._backend.store.rates.served)

    async def _handle(self, row: ScheduleRow) -> temporal.ScheduleHandle:
        return (await self._backend.connection()).client.get_schedule_handle(self._ref(row).temporal_id)

    def _ref(self, row: ScheduleRow) -> ScheduleRef:
        return ScheduleRef(name=row.name, uid=row.uid, store=self._backend.store.database.id)


class _Lost(PerdureError):
    pass


@contextmanager
def _asking(name: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise _Lost(_LOST) from None
        raise Unavailable(f"Temporal did not answer about the schedule {name}: {error.message}. Try again.") from None


def _checked_times(
    cron: str | None, tz: str | None, every: float | str | None
) -> tuple[str | None, str | None, float | None]:
    if (cron is None) == (every is None):
        raise PerdureError('Say when it fires, with one of --cron "0 6 * * *" and --every 2h.')
    if cron is None:
        if tz:
            raise PerdureError("--tz goes with --cron. An interval has no time zone.")
        try:
            seconds = TypeAdapter(Seconds).validate_python(every)
        except ValueError as error:
            raise PerdureError(f"--every: {explain(error)}.") from None
        if seconds % 1:
            raise PerdureError("--every takes whole seconds, from 1s on.")
        return None, None, seconds
    try:
        Cron.parse(cron)
    except ValueError as error:
        raise PerdureError(f"The cron expression is refused: {error}.") from None
    try:
        return " ".join(cron.split()), ZoneInfo(tz or "UTC").key, None
    except (KeyError, ValueError, OSError):
        raise PerdureError(f'There is no time zone "{preview(tz or "", 60)}". Name one like Europe/Berlin.') from None


def _spec(definition: Definition) -> temporal.ScheduleSpec:
    if definition.cron:
        return temporal.ScheduleSpec(calendars=Cron.parse(definition.cron).calendars(), time_zone_name=definition.tz)
    return temporal.ScheduleSpec(intervals=[temporal.ScheduleIntervalSpec(timedelta(seconds=definition.every or 0))])
