"""One run: following it, and moving it on."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from perdure.errors import NotDelivered, PerdureError, Refused
from perdure.hosting import launches
from perdure.protocol.activities import top_queue
from perdure.protocol.budget import Budget
from perdure.protocol.commands import (
    Approve,
    CallTool,
    Deny,
    Finish,
    Resolve,
    Resume,
    Send,
    Signal,
    Steer,
    Stop,
    TakeOver,
    Undo,
)
from perdure.protocol.effects import EffectRecord
from perdure.protocol.options import Limits, check_keywords
from perdure.protocol.people import Sender
from perdure.protocol.status import RunStatus
from perdure.protocol.text import clean
from perdure.protocol.transcript import ToolCall
from perdure.protocol.values import Json, digest
from perdure.protocol.waits import Pending
from perdure.store.commands import Command
from perdure.threads import in_thread

from . import files, notices
from .backend import Backend, Unreachable
from .calls import CallResult, find_call, result_of
from .delivery import Delivery, new_signal
from .effects import find_effects
from .following.waiting import until_at_rest
from .starting import check_id, checked_input, keep_attachments, read_attachments, start_run
from .status import status_of

if TYPE_CHECKING:
    from perdure.record.changes import Diff
    from perdure.record.events import RunEvent
    from perdure.record.rehearsals import Rehearsal
    from perdure.record.story import Story
    from perdure.snapshots.restore import Undone

_CLOSING_SECONDS = 10


@dataclass
class Forked:
    """What `Run.fork` gives: the new run, and what the original did after the fork's step."""

    run: "Run"
    later_effects: list[ToolCall]
    """The calls with an effect that the original made after that step. Only files are ever undone."""
    undone: "Undone | None" = None
    """What `restore` did."""


class Run:
    """A handle on one run, from `Client.submit` or `Client.run`.

    A command returns its verdict: `applied` once a live worker has applied it, or else, after a moment, `queued`. One
    that is refused raises `NotDelivered`. With no token, `who` is the name to claim in place of the user's login. A
    command that is sent again with the same `id` counts once, and gets the same verdict.

    `seen` binds an answer to what its sender was shown: a `wait_id`, or an entry of `pending`. If that wait is over,
    the answer is refused. Without it, an answer is bound to the wait that stands when it is sent.
    """

    def __init__(self, backend: Backend, run_id: str, *, is_new: bool = False) -> None:
        self._backend, self._runs = backend, backend.store.runs
        self.id = clean(run_id)
        self.is_new = is_new
        """False if the id had been submitted before."""
        self._own_stop = ""

    async def status(self) -> RunStatus:
        """Where the run stands now. This needs no worker."""
        return await status_of(self._backend, self.id)

    def waits_for_another(self, status: RunStatus) -> bool:
        """Whether it waits for an approval that only someone else can give."""
        person = self._backend.actor.person
        return status.waits_for_another(person.sender if person else Sender())

    async def link(self) -> str | None:
        """The run's page in the Temporal UI, if its address is known."""
        with suppress(PerdureError):
            return (await self._backend.connection(start=False)).link(self.id)
        return None

    async def unhosted_queue(self) -> str | None:
        """The run's queue, if the run began with `perdure run` and no process hosts it now."""
        row = await self._backend.find(self.id)
        return top_queue(row.queue) if row and launches.lacks_host(row.queue) else None

    async def last_saved(self) -> RunStatus:
        """The store's last word. It is cheap, but knows nothing of takeovers under way, children or lost workers."""
        return (await self._backend.row(self.id)).status

    async def top(self) -> "Run":
        """The run at the top of the open tree that this one is a child in, or else this one."""
        row = await self._backend.row(self.id)
        while row.parent and not (parent := await in_thread(self._runs.get, row.parent)).status.finished:
            row = parent
        return Run(self._backend, row.id)

    async def is_settled(self) -> bool:
        """Whether its worker has nothing left to say about a wait, so that the worker may end."""
        with suppress(Unreachable):
            if described := await self._backend.describe((await self.status()).waiting_child or self.id):
                raw = described.raw_description
                unsent = (a.activity_type.name == "save" and a.attempt < 2 for a in raw.pending_activities)
                return not (any(unsent) or raw.HasField("pending_workflow_task"))
        return True

    async def undelivered(self) -> list[str]:
        """A cause for each `[[notify]]` target that lacks the run's latest notice."""
        return await notices.undelivered(self._backend, (await self.status()).waiting_child or self.id)

    async def events(self, after: str | None = None, *, follow: bool = True) -> "AsyncIterator[RunEvent]":
        """What happens in the run, from its start or from after an event's `cursor`. This needs no worker.

        It goes on until the run has ended, through waits and outages. Unless `follow`, it gives only what is there.
        """
        from .following.events import follow_events

        async for event in follow_events(self._backend, self.id, after, follow):
            yield event

    async def cursor(self) -> str:
        """Where the events stand now, to follow only those that are yet to come."""
        from perdure.record.feed import Feed

        await in_thread((feed := Feed(self._backend.store, None)).skip_to_now, await self._backend.row(self.id))
        return str(feed.cursor)

    async def wait(self, timeout: float | None = None) -> RunStatus:
        """Return when the run has finished or needs a person, or with its status of the moment after `timeout`."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                return await until_at_rest(self._backend, self.id)
        return await self.status()

    async def story(self) -> "Story":
        """Everything that has happened, step by step."""
        from perdure.record.story import read_story

        status = await self.status()
        return await in_thread(read_story, self._backend.store, await self._backend.row(self.id), status)

    async def command(
        self, kind: type[Signal], *, who: str | None = None, id: str | None = None, **fields: Any
    ) -> Command:
        """Send any command, by its class. Each of the methods below does this for one."""
        signal = new_signal(kind, self._backend.actor.sender(who), id, **fields)
        if signal.ends_the_run:
            self._own_stop = signal.id
        if isinstance(signal, Resume):
            signal.after = self._own_stop
        shown = fields.get("seen") if isinstance(fields.get("seen"), Pending) else None
        return await self._deliver(signal, shown)

    async def _deliver(self, signal: Signal, shown: Pending | None = None) -> Command:
        return await Delivery(self._backend, self.id, signal, shown).deliver()

    async def stop(self, reason: str = "", *, who: str | None = None, id: str | None = None) -> Command:
        """End the run now and keep its work. `resume` goes on from there."""
        return await self.command(Stop, who=who, id=id, text=reason)

    async def finish(self, answer: str, *, who: str | None = None, id: str | None = None) -> Command:
        """End the run as `completed`, with your own answer."""
        return await self.command(Finish, who=who, id=id, text=answer)

    async def takeover(self, reason: str = "", *, who: str | None = None, id: str | None = None) -> Command:
        """Once this returns, no request is sent and no call starts until `resume`."""
        return await self.command(TakeOver, who=who, id=id, text=reason)

    async def send(
        self, text: str, *, attach: Sequence[str | Path] = (), who: str | None = None, id: str | None = None
    ) -> Command:
        """A message, whatever the run is doing: it steers, answers a question, or starts the next turn.

        It approves nothing and lifts no takeover, but waits for those. A stopped or blocked run refuses it.
        """
        signal = new_signal(Send, self._backend.actor.sender(who), id, text=text)
        if contents := await in_thread(read_attachments, attach):
            family = (await self._backend.row(self.id)).family
            signal.attachments = await in_thread(keep_attachments, self._backend.store, family, contents)
        return await self._deliver(signal)

    async def delete(self, *, dry_run: bool = False, who: str | None = None) -> Sequence[str]:
        """Delete a finished run with its children and forks, and all that they stored. Gives their ids."""
        from .deleting import delete_families

        sender = await self._backend.sender(who)
        return await delete_families(self._backend, [await self._backend.row(self.id)], sender, dry_run=dry_run)

    async def steer(
        self, text: str, *, now: bool = False, pin: bool = False, who: str | None = None, id: str | None = None
    ) -> Command:
        """Add a message before the next request. `now` interrupts the step, and `pin` keeps it in every request."""
        return await self.command(Steer, who=who, id=id, text=text, now=now, pin=pin)

    async def approve(
        self,
        call: str | None = None,
        *,
        arguments: Json | None = None,
        always: bool = False,
        reason: str = "",
        seen: Pending | str | None = None,
        who: str | None = None,
        id: str | None = None,
    ) -> Command:
        """Let a pending call run.

        Args:
            call: Its id, such as "3.1". Not needed if only one is pending.
            arguments: Run it with these instead. They pass the gate again.
            always: Also allow calls like it for the rest of the run, unless its tool has `approvers`.
            reason: Why, for the record.
        """
        fields = {"arguments": arguments, "always": always, "text": reason}
        return await self.command(Approve, who=who, id=id, call=call, seen=seen, **fields)

    async def deny(
        self,
        call: str | None = None,
        *,
        reason: str = "",
        seen: Pending | str | None = None,
        who: str | None = None,
        id: str | None = None,
    ) -> Command:
        """Refuse a pending call. The model is told the reason."""
        return await self.command(Deny, who=who, id=id, call=call, seen=seen, text=reason)

    async def resolve(
        self,
        call: str | None = None,
        *,
        happened: str | None = None,
        retry: bool = False,
        skip: bool = False,
        seen: Pending | str | None = None,
        who: str | None = None,
        id: str | None = None,
    ) -> Command:
        """Settle a call whose outcome is unknown, in one of three ways.

        Args:
            happened: It took effect, and this is its result.
            retry: It did not, so run it again.
            skip: Go on without it.
        """
        outcome = {"happened": happened, "retry": retry, "skip": skip}
        return await self.command(Resolve, who=who, id=id, call=call, seen=seen, **outcome)

    async def resume(
        self,
        text: str = "",
        *,
        seen: Pending | str | None = None,
        who: str | None = None,
        id: str | None = None,
        **amounts: Unpack[Limits],
    ) -> Command:
        """Go on, whatever halted the run. The amounts add to the limits that it has."""
        check_keywords(amounts, Limits)
        return await self.command(Resume, who=who, id=id, seen=seen, text=text, **amounts)

    async def call(
        self, tool: str, arguments: Json | None = None, *, who: str | None = None, id: str | None = None
    ) -> CallResult:
        """Run a tool as a person, in a waiting run. This needs a worker, and waits for the result."""
        signal = new_signal(CallTool, self._backend.actor.sender(who), id, tool=tool, arguments=arguments or {})
        try:
            sent = await self._deliver(signal)
        except Refused:
            row = await self._backend.row(self.id)
            await in_thread(find_call, self._backend.store, row, signal.id)  # It may be `Forbidden`.
            raise
        return await result_of(self._backend, self.status, sent)

    async def commands(self) -> Sequence[Command]:
        """Each command that the run was sent, with its verdict, the oldest first."""
        return await in_thread(self._backend.store.commands.of_run, (await self._backend.row(self.id)).uid)

    async def effects(self) -> Sequence[EffectRecord]:
        """Each call with an effect, the oldest first: its own, its children's and those of its application."""
        return await find_effects(self._backend, self.id, None, {}, None, None)

    async def read_file(self, name: str) -> bytes:
        """The content of one of the status's `files`. This needs no worker."""
        return await in_thread(files.read_file, self._backend.store, await self._backend.row(self.id), name)

    async def save_files(self, folder: str | Path) -> Sequence[Path]:
        """Write all that the run has delivered. If another file there has one of their names, nothing is written."""
        row = await self._backend.row(self.id)
        return await in_thread(files.save_files, self._backend.store, row, Path(folder).expanduser())

    async def diff(self, step: int | None = None) -> "Diff":
        """What the run, or one step of it, did to the workspace. This needs no worker."""
        from perdure.record.changes import read_diff

        return await in_thread(read_diff, self._backend.store, await self._backend.row(self.id), step)

    async def undo(
        self, to: int | None = None, *, only: int | str | None = None, who: str | None = None, id: str | None = None
    ) -> "Undone":
        """Put the workspace of a waiting or finished run back as it was after step `to`. 0 is the start.

        Or take back `only` one step, or one call of a person's, such as the undo "p1".
        This needs a worker. A file that something else has changed since is left as it is, and named.
        """
        from perdure.record.changes import checked_edits
        from perdure.record.undoing import undone_in
        from perdure.snapshots.history import Span
        from perdure.snapshots.restore import Undone

        signal = new_signal(Undo, self._backend.actor.sender(who), id, to=to, only="" if only is None else str(only))
        status, row, span = await self.status(), await self._backend.row(self.id), Span(to, signal.only)
        edits = await in_thread(checked_edits, self._backend.store, row, span.step)
        if status.status != "running" and not any(span.has(edit, row.uid) for edit in edits):
            return Undone()
        result = await result_of(self._backend, self.status, await self._deliver(signal))
        if status.finished:
            await self.wait(_CLOSING_SECONDS)
        if not (undone := undone_in(result.text)):
            raise PerdureError(result.text)
        return undone

    async def apply(
        self,
        *,
        skip: Sequence[str] = (),
        also: Sequence[str] = (),
        seen: str | None = None,
        reason: str = "",
        who: str | None = None,
    ) -> "Rehearsal":
        """As `Client.apply`. It raises `NotDelivered`, with the difference, if things have changed since."""
        from .applying import Applying

        done = await Applying(self._backend, self.id, reason).apply(skip, also, seen, who)
        if why := done.refused.get(self.id):
            raise NotDelivered(why)
        return done

    async def fork(
        self, at: int, text: str = "", *, id: str | None = None, restore: bool = False, who: str | None = None
    ) -> Forked:
        """A new run from the end of step `at`, with a fresh budget and the same workspace.

        With `restore`, the files are first put back as they were after that step, as `undo` does.
        """
        from perdure.record.fork import fork_point

        sender, row = await self._backend.sender(who), await self._backend.row(self.id)
        try:
            fork, effects = await in_thread(fork_point, self._backend.store, row, at)
            original = await in_thread(self._runs.input_of, row.uid)
        except (PerdureError, ValueError):
            await self._backend.row(self.id)  # If it has just been deleted, say that.
            raise
        limits = {} if row.parent else original.model_dump(include={*Budget.model_fields, "wait_timeout"})
        given = checked_input({"who": sender.who}, task=text, fork=fork, is_verified=sender.is_verified, **limits)
        check_id(id)
        earlier = await in_thread(self._runs.find, id or "")
        undone = None
        if restore and not earlier:
            undone = await self.undo(at, who=who, id=id and digest("restore", id))
            row = await self._backend.row(self.id)
            given.fork, effects = await in_thread(fork_point, self._backend.store, row, at, undone)
        launch = launches.Launch.of(row.queue)
        queue = launch.save() + row.queue.removeprefix(top_queue(row.queue)) if launch else row.queue
        started = await start_run(self._backend, given, id, row.status.agent, queue, row)
        run = type(self)(self._backend, started.id, is_new=started.uid == given.uid)
        return Forked(run, effects if run.is_new else [], undone)
