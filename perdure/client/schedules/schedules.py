"""Schedules. Temporal keeps their times, and the store their tasks and past firings."""

import asyncio
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Unpack

from temporalio import client as temporal
from temporalio.service import RPCError, RPCStatusCode

from perdure.errors import NotFound, PerdureError, Unavailable
from perdure.hosting.connection import RPC_TIMEOUT
from perdure.hosting.timetable import Stray, Timetable, erase, strays
from perdure.masking import mask
from perdure.protocol.options import RunOptions
from perdure.protocol.status import describe_not_done
from perdure.protocol.text import clean, preview
from perdure.protocol.values import digest
from perdure.store.schedules import Definition, FiringRow, ScheduleRow
from perdure.threads import in_thread

from ..acting import taken
from ..backend import Backend
from ..listing import check_limit
from ..queues import name_of, queue_for
from ..standing import edited_input, first_input, keep_files, sign_edit
from ..status import status_of, status_of_row
from .shown import Firing, Schedule
from .times import checked_times

if TYPE_CHECKING:
    from perdure.agent import Agent

_LABEL = "schedule"
_NEXT = 5
_TRIGGER_SECONDS = 20
_LOST = (
    "This Temporal does not have the schedule, so it does not fire. Check TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE. "
    "To bring it back: perdure schedule edit {name}"
)
_BEHIND = (
    "It was edited after this store's backup was made, so it does not fire. "
    "Make that edit again or, to go on with it as it is here: perdure schedule edit {name}"
)
_DIFFERS = "Temporal has other times for it, and fires at those. To give it these: perdure schedule edit {name}"
_STRAY = (
    "Temporal has it, but the store lacks its task, as after a restore. So it starts no run. "
    "Add it again, or: perdure schedule remove {name}"
)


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
        **options: Unpack[RunOptions],
    ) -> Schedule:
        """Start a run by `cron`, in the zone `tz` or else UTC, or `every` so long. The rest is as for `submit`.

        Adding the same schedule again changes nothing.
        """
        sender = await self._backend.sender(options.get("who"))
        given = first_input(self._backend.actor, _LABEL, name, task, name_of(agent), options)
        definition = Definition(agent=await queue_for(self._backend, agent, given.labels), input=given)
        definition.cron, definition.tz, definition.every = checked_times(cron, tz, every)
        uid, left = uuid.uuid4().hex, await self._strays(name)  # If Temporal is out of reach, leave nothing behind.
        if left and not await in_thread(self._store.find, name):  # It takes that one's place, with its open run.
            uid, definition.revision = left[0].ref.uid, left[0].ref.revision + 1
        row = await in_thread(self._keep, name, uid, definition, options)
        if not self._sees(row):
            raise taken(name)
        if row.definition.agent == name_of(definition.agent):  # It was added for an agent with no name, in no folder.
            definition.agent = row.definition.agent
        first = row.definition.input
        given.who = options.get("who") or first.who
        given.is_verified, given.coauthors = first.is_verified, first.coauthors
        if row.definition.model_copy(update={"revision": definition.revision}) != definition:
            raise PerdureError(f"A different schedule is named {name}. To change it: perdure schedule edit {name}")
        await self._create(row, is_new=row.uid == uid)
        if row.uid == uid:
            await self._backend.note(sender, "schedule add", name)
        with _asking(name):
            for stray in left:
                await ((await self._timetable(row)).update() if stray.ref.uid == row.uid else stray.erase())
        return await self.get(name)

    async def edit(
        self,
        name: str,
        task: str | None = None,
        *,
        agent: "str | Agent | None" = None,
        cron: str | None = None,
        tz: str | None = None,
        every: float | str | None = None,
        **options: Unpack[RunOptions],
    ) -> Schedule:
        """Replace what is given, and keep the rest. Past firings and a pause stay, and an open run goes on as it is.

        With nothing given, it makes Temporal agree with the store.
        """
        sender, row = await self._backend.sender(options.get("who")), await self._row(name)
        old, given = row.definition, edited_input(row.definition.input, _LABEL, name, task, options)
        if agent or given != old.input or options.get("attach") is not None:
            sign_edit(given, self._backend.actor, sender, old.input, name_of(agent or old.agent))
        new = Definition(agent=await queue_for(self._backend, agent, given.labels) if agent else old.agent, input=given)
        if cron is None and every is None:
            cron, every = old.cron, old.every
        new.cron, new.tz, new.every = checked_times(cron, tz or (old.tz if cron else None), every)
        with _asking(name):
            new.revision = await (await self._timetable(row)).next_revision()
        if options.get("attach") is not None:
            given.attachments = await in_thread(keep_files, self._backend.store, row.uid, options)
        if not await in_thread(self._store.edit, row, new):
            raise PerdureError(f"The schedule {name} has just been changed. See: perdure schedule show {name}")
        await self._backend.note(sender, "schedule edit", name)
        timetable = await self._timetable(replace(row, definition=new))
        with _asking(name):
            await (timetable.update() if await timetable.describe() else timetable.create())
        return await self.get(name)

    async def list(self) -> Sequence[Schedule]:
        """All schedules by name, each with its last five firings."""
        found = [await self._describe(row, 5) for row in await in_thread(self._store.all) if self._sees(row)]
        return sorted([*found, *map(_describe_stray, await self._strays())], key=lambda each: each.name)

    async def get(self, name: str, *, limit: int | None = 50) -> Schedule:
        """One schedule, with its last `limit` firings."""
        check_limit(limit)
        if not await in_thread(self._store.find, clean(name)) and (left := await self._strays(name)):
            return _describe_stray(left[0])
        return await self._describe(await self._row(name), limit)

    async def pause(self, name: str) -> Schedule:
        """Fire no more until `resume`. An open run goes on."""
        sender = await self._backend.sender()
        with _asking(name):
            timetable = await self._timetable(await self._row(name))
            await timetable.handle.pause(note="Paused by Perdure", rpc_timeout=RPC_TIMEOUT)
        await self._backend.note(sender, "schedule pause", name)
        return await self.get(name)

    async def resume(self, name: str) -> Schedule:
        """Fire again, from the next time on."""
        sender = await self._backend.sender()
        with _asking(name):
            timetable = await self._timetable(await self._row(name))
            await timetable.handle.unpause(note="Resumed by Perdure", rpc_timeout=RPC_TIMEOUT)
        await self._backend.note(sender, "schedule resume", name)
        return await self.get(name)

    async def trigger(self, name: str, *, id: str | None = None) -> Firing | None:
        """Fire now, even while paused. Gives `None` if no worker has dealt with it yet, and then one will.

        Requests with one `id` fire once, and each gets that firing.
        """
        sender, timetable = await self._backend.sender(), await self._timetable(row := await self._row(name))
        source = f"{timetable.ref.temporal_id}-trigger-{digest(clean(id) if id else uuid.uuid4().hex, chars=16)}"
        if not await in_thread(self._store.firings, row.uid, 1, source):
            await in_thread(self._backend.store.seals.add, [row.uid], source)
            with _asking(name):
                firing = await timetable.fire(source)
            await self._backend.note(sender, "schedule trigger", name)
            if await self._backend.is_served(row.definition.agent):
                with suppress(TimeoutError, RPCError, temporal.WorkflowFailureError):
                    await asyncio.wait_for(firing.result(), _TRIGGER_SECONDS)
        found = await in_thread(self._store.firings, row.uid, 1, source)
        return await self._firing(found[0]) if found else None

    async def remove(self, name: str) -> None:
        """Delete the schedule and its firings. Its runs stay, and an open one goes on."""
        sender = await self._backend.sender()
        left, client = await self._strays(name), (await self._backend.connection()).client
        is_stored = await in_thread(self._store.find, clean(name))
        with _asking(name):
            for stray in left:
                await stray.erase()
            if is_stored or not left:
                row = await self._row(name)
                latest = [firing.source for firing in await in_thread(self._store.firings, row.uid, 50)]
                await erase(client, (await self._timetable(row)).ref, latest)
                await in_thread(self._store.remove, row.uid)  # Last, so that it can be removed again if cut short.
        await self._backend.note(sender, "schedule remove", name)

    def _sees(self, row: ScheduleRow) -> bool:
        return self._backend.scope.has(name_of(row.definition.agent), row.definition.input.labels)

    def _keep(self, name: str, uid: str, definition: Definition, options: RunOptions) -> ScheduleRow:
        definition.input.attachments = keep_files(self._backend.store, uid, options)
        if (row := self._store.add(name, uid, definition)).uid != uid:
            self._store.remove(uid)
        return row

    async def _create(self, row: ScheduleRow, is_new: bool) -> None:
        try:
            await (await self._timetable(row)).create()
        except RPCError as error:
            if is_new and error.status == RPCStatusCode.INVALID_ARGUMENT:  # After any other error it may exist.
                await in_thread(self._store.remove, row.uid)
                raise PerdureError(f"Temporal refused the schedule: {error.message}.") from None
            raise Unavailable(f"Temporal did not take the schedule: {error.message}. Add it again.") from None

    async def _describe(self, row: ScheduleRow, limit: int | None) -> Schedule:
        given, timetable = row.definition, await self._timetable(row)
        schedule = Schedule(name=row.name, task=mask(given.input.task), **given.model_dump(exclude={"input"}))
        schedule.agent, schedule.has_worker = name_of(given.agent), await self._backend.is_served(row.definition.agent)
        schedule.rehearsal = given.input.rehearse
        with _asking(row.name):
            described = await timetable.describe()
        schedule.paused = bool(described and described.schedule.state.paused)
        if not described or await timetable.is_ahead(described):
            schedule.warnings = [(_BEHIND if described else _LOST).format(name=row.name)]
        else:
            schedule.warnings = [_DIFFERS.format(name=row.name)] * timetable.has_other_times(described)
            schedule.next = [] if schedule.paused else timetable.due(described.info.next_action_times)[:_NEXT]
        schedule.firings = [await self._firing(each) for each in await in_thread(self._store.firings, row.uid, limit)]
        return schedule

    async def _firing(self, row: FiringRow) -> Firing:
        firing = Firing(at=row.at, run=row.run, skipped=row.skipped)
        if row.run:
            run = await self._backend.find(row.run)
            with suppress(PerdureError):  # It has been deleted.
                status = await (status_of_row(self._backend, run) if run else status_of(self._backend, row.run))
                firing.status, firing.cause = status.status, status.cause if status.went_wrong else None
                if status.status == "completed" and status.not_done:
                    firing.cause = describe_not_done(status)
                firing.rehearsal = status.rehearsal
        return firing

    async def _row(self, name: str) -> ScheduleRow:
        if (row := await in_thread(self._store.find, clean(name))) and self._sees(row):
            return row
        store = self._backend.store.database.name
        raise NotFound(f"There is no schedule {preview(name)} in {store}. See: perdure schedule list")

    async def _timetable(self, row: ScheduleRow) -> Timetable:
        return Timetable((await self._backend.connection()).client, self._backend.store.database.id, row)

    async def _strays(self, name: str | None = None) -> Sequence[Stray]:
        client = (await self._backend.connection()).client
        with _asking(name or "list"):  # Nothing says whose they are.
            return [] if self._backend.scope else await strays(client, self._backend.store, name)


def _describe_stray(stray: Stray) -> Schedule:
    warning = _STRAY.format(name=stray.ref.name)
    return Schedule(name=stray.ref.name, agent=stray.queue, task="", has_worker=True, warnings=[warning])


@contextmanager
def _asking(name: str) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status == RPCStatusCode.NOT_FOUND:
            raise PerdureError(_LOST.format(name=name)) from None
        raise Unavailable(f"Temporal did not answer about the schedule {name}: {error.message}. Try again.") from None
