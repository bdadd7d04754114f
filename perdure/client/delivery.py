"""A command's way to its run. Whatever becomes of it, it gets a verdict under its id."""

import asyncio
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from perdure.errors import Forbidden, NotDelivered, PerdureError, Refused
from perdure.hosting import launches
from perdure.hosting.connection import RPC_TIMEOUT, connect, send_signal, wrong_codec
from perdure.hosting.restored import BEHIND
from perdure.protocol.commands import ENDINGS, Answer, Apply, Finish, Halt, Resume, Send, Signal, Steer, Stop, TakeOver
from perdure.protocol.people import Sender
from perdure.protocol.signals import parse_signal
from perdure.protocol.status import RunStatus
from perdure.protocol.text import command_line
from perdure.protocol.values import checking
from perdure.protocol.waits import WAITS, Pending
from perdure.store.commands import Command
from perdure.store.database import StoreUnavailable
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .acting import Actor
from .backend import Backend, delivering
from .status import status_of

_POLL_SECONDS = 0.025
_APPLY_SECONDS = 1.5
S = TypeVar("S", bound=Signal)


def new_signal(kind: type[S], sender: Sender, command_id: str | None = None, **fields: Any) -> S:
    """A field that is `None` is left out, and a `seen` may be the `Pending` call itself."""
    if isinstance(shown := fields.get("seen"), Pending):
        fields |= {"call": fields.get("call") or shown.call, "seen": shown.wait_id or None}
    given = {name: value for name, value in fields.items() if value is not None}
    with checking():
        return parse_signal(kind, [{"id": command_id or uuid.uuid4().hex[:16], **given, **dict(sender)}])


async def stop_without_store(run_id: str, who: str | None) -> None:
    """The store cannot show whether the codec here is the workers', so the run's memo must."""
    with delivering(run_id):
        temporal = (await connect()).client
        described = await temporal.get_workflow_handle(run_id).describe(rpc_timeout=RPC_TIMEOUT)
        try:
            await described.memo()
        except Exception as error:
            raise wrong_codec(temporal, error) from None
        await send_signal(temporal, run_id, new_signal(Stop, Actor().sender(who)))


@dataclass
class Delivery:
    backend: Backend
    run_id: str
    signal: Signal
    shown: Pending | None = None
    """The call that it answers, as its sender saw it."""
    _began: float = field(default_factory=time.time)

    async def deliver(self) -> Command:
        """Raises `NotDelivered` if the command is refused, whether here or by the run."""
        try:
            return await self._deliver()
        except StoreUnavailable:
            if self.signal.needs_seal:
                raise
            await self.backend.signal(self.run_id, self.signal)
        return self._queued()

    async def _deliver(self) -> Command:
        store, signal = self.backend.store, self.signal
        await self.backend.check_token()
        # The row is read first, so that whatever is applied after it counts as unseen.
        row = await self.backend.find(self.run_id)
        status = await status_of(self.backend, self.run_id)
        if not (row := row or await self.backend.find(self.run_id)):
            self._fit(status)  # It was started from Temporal's own tools, and no worker has opened it yet.
            signal.roles = None  # There is no row to keep its seal with.
            await self.backend.signal(self.run_id, signal)
            return self._queued()
        if status.finished:
            await in_thread(store.commands.refuse_lost, row.uid, self._began)
        if earlier := await in_thread(store.commands.find, row.uid, signal.id):
            if earlier.is_sent or earlier.command.verdict != "queued":
                return _unless_refused(earlier.command)
            row = await in_thread(store.runs.get, earlier.uid)
            if isinstance(signal, Answer):
                signal.call = earlier.command.call
        elif status.waiting_child and (isinstance(signal, Answer) or (_may_answer(signal) and status.question)):
            row = await self.backend.row(status.waiting_child)
        is_entered = earlier is not None
        try:
            if not is_entered:
                await self._enter(row, status)
            is_entered = True
            await self._send(row, status)
        except NotDelivered as error:
            why, advice = (error.why, error.advice) if isinstance(error, Refused) else (str(error), "")
            stands = await in_thread(store.commands.refuse, row.uid, signal, row.step, why, is_entered=is_entered)
            if isinstance(error, Forbidden) and stands.verdict == "refused":
                raise
            return _unless_refused(stands, advice)
        return _unless_refused(await self._verdict(row))

    def _fit(self, status: RunStatus) -> None:
        self.signal.fit(status)
        shown, now = self.shown, next((each for each in status.pending if each.call == self.signal.call_id), None)
        if shown and now and (shown.call, shown.tool, shown.arguments) != (now.call, now.tool, now.arguments):
            raise Refused(f"call {now.call} has changed since it was shown. Look at it again.")

    async def _enter(self, row: RunRow, status: RunStatus) -> None:
        commands, signal = self.backend.store.commands, self.signal
        rivals = _rivals_of(signal)  # Before fitting binds it to a wait that its sender did not name.
        try:
            self._fit(status)
        except Refused as error:
            if await self.backend.rewind_if_behind(row):
                raise Refused(f"{BEHIND}.", f"It now waits for you: {command_line('status', row.id)}") from None
            if rivals and (first := await in_thread(commands.last_answer, row.uid, rivals, signal.call_id)):
                raise Refused(f"{error.why} {_was_first(first)}", error.advice) from None
            raise
        await self.backend.connection()  # If Temporal is out of reach, leave nothing behind.
        ends_a_wait = isinstance(signal, Resume) and status.status != "running"
        wait_id = status.wait_id if ends_a_wait else None
        if first := await in_thread(commands.enter, row.uid, signal, row.order, wait_id):
            is_ending = first.kind in ENDINGS and first.verdict == "queued"
            raise Refused(
                _was_first(first), f"If no worker is there to end it: {command_line('stop', row.id)}" * is_ending
            )

    async def _send(self, row: RunRow, status: RunStatus) -> None:
        runs, signal = self.backend.store.runs, self.signal
        tree = [row, *await in_thread(runs.open_descendants, row.uid)] if isinstance(signal, Halt | Resume) else []
        if isinstance(signal, Halt):
            for_children = Stop(id=signal.id, who=signal.who) if isinstance(signal, Finish) else signal
            await in_thread(runs.halt, [row.uid], signal)
            await in_thread(runs.halt, [child.uid for child in tree[1:]], for_children)
        await in_thread(self.backend.store.seals.add_signal, row.uid, signal, [child.uid for child in tree[1:]])
        if status.finished and row.halt:  # Its workflow ended without a last save, which lifts the mark.
            await in_thread(runs.lift, row.uid, row.halt.id)
        try:
            if isinstance(row.halt, TakeOver) and not (status.finished or isinstance(signal, Halt)):
                # Its sender saw the run as taken over. If only the mark says so yet, the run must hear that first.
                with suppress(NotDelivered):
                    await self.backend.signal(row.id, row.halt)
            # Only a message, an order, or a command that was meant for a finished run, may start its workflow again.
            # A finished run counts as running for the moment in which its workflow opens to refuse a message.
            has_ended = row.status.finished or not row.execution
            if status.finished or isinstance(signal, Send | Apply) or (isinstance(signal, Resume) and has_ended):
                await self.backend.start(row, signal)
            else:
                await self.backend.signal(row.id, signal)
        except NotDelivered:
            await in_thread(runs.lift, row.uid, signal.id)
            raise
        except PerdureError:
            await in_thread(self.backend.store.commands.withdraw, row.uid, signal.id)
            raise
        for each in tree if isinstance(signal, Resume) else ():
            if isinstance(each.halt, TakeOver):
                await in_thread(runs.lift, each.uid, each.halt.id)

    async def _verdict(self, row: RunRow) -> Command:
        """Waiting a moment also lets a request that had just passed the halt mark leave before the command returns."""
        commands, signal = self.backend.store.commands, self.signal
        is_note = isinstance(signal, Send | Steer) and not signal.interrupts
        wait, is_a_persons = row.status.wait, not isinstance(signal, Send) or _may_answer(signal)
        moves_run = not is_note or not wait or (is_a_persons and signal.kind in wait.answered_by)
        # A message is applied between steps, which can be far apart.
        is_prompt = (not is_note or row.status.status != "running") and not launches.lacks_host(row.queue)
        deadline, found = time.monotonic() + _APPLY_SECONDS * is_prompt, None
        with suppress(StoreUnavailable):  # Temporal has it, so its sender must not think that it failed.
            await in_thread(commands.note_sent, row.uid, signal.id, moves_run=moves_run)
            while (found := await in_thread(commands.get, row.uid, signal.id)) and found.verdict == "queued":
                if time.monotonic() > deadline:
                    break
                await asyncio.sleep(_POLL_SECONDS)
        return found or self._queued()

    def _queued(self) -> Command:
        return Command(self.signal.id, self.signal.kind, self.signal.who, self.signal.call_id, at=time.time())


def _may_answer(signal: Signal) -> bool:
    return isinstance(signal, Send) and not signal.holes


def _rivals_of(signal: Signal) -> tuple[str, ...]:
    """The commands that may have ended the wait which this one answers."""
    if isinstance(signal, Resume):
        return () if signal.seen is None else (signal.kind,)
    waits = WAITS.values() if isinstance(signal, Answer) else ()
    return next((each.answered_by for each in waits if signal.kind in each.answered_by), ())


def _unless_refused(sent: Command, advice: str = "") -> Command:
    if sent.verdict == "refused":
        raise Refused(sent.reason, advice)
    return sent


def _was_first(first: Command) -> str:
    who = first.who or "Someone"
    if first.kind in ENDINGS:
        return f"{who} ended the run first. Once it has ended, it can be resumed."
    return " ".join(filter(None, [who, first.deed, first.call, "first."]))
