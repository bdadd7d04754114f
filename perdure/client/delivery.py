"""A command's way to its run. Whatever becomes of it, it gets a verdict under its id."""

import asyncio
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from perdure.errors import NotDelivered, PerdureError, Refused
from perdure.home import login_name
from perdure.hosting import launches
from perdure.hosting.connection import connect
from perdure.hosting.restored import BEHIND
from perdure.protocol.captions import command
from perdure.protocol.signals import Kind, Signal, parse_signal
from perdure.protocol.status import RunStatus
from perdure.protocol.values import explain
from perdure.store.commands import ANSWERS, ENDINGS, Command
from perdure.store.database import StoreUnavailable
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .backend import Backend, send_signal
from .status import status_of

_POLL_SECONDS = 0.025
_APPLY_SECONDS = 1.5
_HALTS = (*ENDINGS, "takeover")
_DID = {"approve": "approved", "deny": "denied", "resolve": "resolved", "resume": "answered"}
_RIVALS = {"approve": ("approve", "deny"), "deny": ("approve", "deny"), "resolve": ("resolve",)}

Check = Callable[[RunStatus, Signal], None]
"""Raises `Refused` if the signal does not fit the status. It may name the call and the wait that the signal answers."""


def new_signal(kind: Kind, who: str | None = None, command_id: str | None = None, **fields: Any) -> Signal:
    try:
        return parse_signal(kind, [{"id": command_id or uuid.uuid4().hex[:16], "who": who or login_name(), **fields}])
    except ValueError as error:
        raise PerdureError(f"{explain(error)}.") from None


async def stop_without_store(run_id: str, who: str | None) -> None:
    await send_signal(await connect(), run_id, new_signal("stop", who))


@dataclass
class Delivery:
    backend: Backend
    run_id: str
    signal: Signal
    _began: float = field(default_factory=time.time)

    async def deliver(self, check: Check) -> Command:
        """Raises `NotDelivered` if the command is refused, whether here or by the run."""
        signal = self.signal
        try:
            return await self._deliver(check)
        except StoreUnavailable:
            if signal.kind not in ("stop", "takeover"):
                raise
            await self.backend.signal(self.run_id, signal)
        return self._queued()

    async def _deliver(self, check: Check) -> Command:
        store, signal = self.backend.store, self.signal
        # The row is read first, so that whatever is applied after it counts as unseen.
        row = await in_thread(store.runs.find, self.run_id)
        status = await status_of(self.backend, self.run_id)
        if not (row := row or await in_thread(store.runs.find, self.run_id)):
            check(status, signal)  # It was started from Temporal's own tools, and no worker has opened it yet.
            await self.backend.signal(self.run_id, signal)
            return self._queued()
        if status.finished:
            await in_thread(store.commands.refuse_lost, row.uid, self._began)
        if earlier := await in_thread(store.commands.find, row.uid, signal.id):
            if earlier.is_sent or earlier.command.verdict != "queued":
                return _unless_refused(earlier.command)
            row, signal.call = await in_thread(store.runs.get, earlier.uid), earlier.command.call
        elif status.waiting_child and (signal.kind in ANSWERS or (signal.kind == "send" and status.question)):
            row = await self.backend.row(status.waiting_child)
        is_entered = earlier is not None
        try:
            if not is_entered:
                await self._enter(row, status, check)
            is_entered = True
            await self._send(row, status)
        except NotDelivered as error:
            why, advice = (error.why, error.advice) if isinstance(error, Refused) else (str(error), "")
            stands = await in_thread(store.commands.refuse, row.uid, signal, row.step, why, is_entered=is_entered)
            return _unless_refused(stands, advice)
        return _unless_refused(await self._verdict(row))

    async def _enter(self, row: RunRow, status: RunStatus, check: Check) -> None:
        commands, signal = self.backend.store.commands, self.signal
        try:
            check(status, signal)
        except Refused as error:
            if await self.backend.rewind_if_behind(row):
                raise Refused(f"{BEHIND}.", f"It now waits for you: {command('status', row.id)}") from None
            rivals = _RIVALS.get(signal.kind, (signal.kind,) * (signal.seen is not None))
            if rivals and (first := await in_thread(commands.last_answer, row.uid, rivals, signal.call)):
                raise Refused(f"{error.why} {_was_first(first)}", error.advice) from None
            raise
        await self.backend.connection()  # If Temporal is out of reach, leave nothing behind.
        ends_a_wait = signal.kind == "resume" and status.status != "running"
        wait_id = status.wait_id if ends_a_wait else None
        if first := await in_thread(commands.enter, row.uid, signal, row.order, wait_id):
            is_ending = first.kind in ENDINGS and first.verdict == "queued"
            raise Refused(_was_first(first), f"If no worker is there to end it: {command('stop', row.id)}" * is_ending)

    async def _send(self, row: RunRow, status: RunStatus) -> None:
        runs, signal = self.backend.store.runs, self.signal
        tree = [row, *await in_thread(runs.open_descendants, row.uid)] if signal.kind in (*_HALTS, "resume") else []
        if signal.kind in _HALTS:
            for_children = Signal(kind="stop", id=signal.id, who=signal.who) if signal.kind == "finish" else signal
            await in_thread(runs.halt, [row.uid], signal)
            await in_thread(runs.halt, [child.uid for child in tree[1:]], for_children)
        await in_thread(self.backend.store.seals.add_signal, row.uid, signal, [child.uid for child in tree[1:]])
        if status.finished and row.halt:  # Its workflow ended without a last save, which lifts the mark.
            await in_thread(runs.lift, row.uid, row.halt.id)
        try:
            # Only a message, or a command that was meant for a finished run, may start its workflow again.
            if status.finished or signal.kind == "send" or (signal.kind == "resume" and not row.execution):
                await self.backend.start(row, signal)
            else:
                await self.backend.signal(row.id, signal)
        except NotDelivered:
            await in_thread(runs.lift, row.uid, signal.id)
            raise
        except PerdureError:
            await in_thread(self.backend.store.commands.withdraw, row.uid, signal.id)
            raise
        for each in tree if signal.kind == "resume" else ():
            if each.halt and each.halt.kind == "takeover":
                await in_thread(runs.lift, each.uid, each.halt.id)

    async def _verdict(self, row: RunRow) -> Command:
        """Waiting a moment also lets a request that had just passed the halt mark leave before the command returns."""
        commands, signal = self.backend.store.commands, self.signal
        is_note = signal.kind in ("steer", "send") and not signal.now
        moves_run = not is_note or row.status.waiting_for in (None, "stall")
        moves_run |= signal.kind == "send" and row.status.waiting_for == "question"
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
        return Command(self.signal.id, self.signal.kind, self.signal.who, self.signal.call, at=time.time())


def _unless_refused(sent: Command, advice: str = "") -> Command:
    if sent.verdict == "refused":
        raise Refused(sent.reason, advice)
    return sent


def _was_first(first: Command) -> str:
    who = first.who or "Someone"
    if first.kind in ENDINGS:
        return f"{who} ended the run first. Once it has ended, it can be resumed."
    return f"{who} {_DID[first.kind]} {first.call} first." if first.call else f"{who} resumed the run first."
