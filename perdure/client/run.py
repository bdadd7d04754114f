"""One run: following it, and moving it on."""

import asyncio
import getpass
import json
import re
import secrets
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

from perdure.errors import NotDelivered, PerdureError
from perdure.hosting import launches
from perdure.masking import masked_preview
from perdure.protocol.budget import Budget
from perdure.protocol.labels import command
from perdure.protocol.limits import MAX_ID_CHARS
from perdure.protocol.signals import Kind, Signal, parse_signal
from perdure.protocol.state import RunInput
from perdure.protocol.status import RunStatus
from perdure.protocol.text import clean
from perdure.protocol.transcript import Action, Result, ToolCall
from perdure.protocol.values import Json, explain
from perdure.store.database import StoreUnavailable
from perdure.store.runs import RunRow, family_of

from .backend import Backend
from .status import status_of

if TYPE_CHECKING:
    from perdure.record.changes import Diff
    from perdure.record.story import Story
    from perdure.snapshots.restore import Undone

    from .attachments import Contents

_POLL_SECONDS = 0.1
_FIRST_PAUSES_SECONDS = (0.1, 0.2, 0.3, 0.5)
_MAX_PAUSE_SECONDS = 1
_POLLS_BETWEEN_LOOKS = 12
_APPLY_SECONDS = 1.5
_CLOSING_SECONDS = 10


@dataclass
class Forked:
    """What `Run.fork` gives: the new run, and what the original did after the fork's step."""

    run: "Run"
    later_effects: list[ToolCall]
    """The calls with an effect that the original made after that step. Only files are ever undone."""
    undone: "Undone | None" = None
    """What `restore` did."""


@dataclass
class CallResult:
    """What `Run.call` gives: the call's id, whether it succeeded, and its whole result."""

    call: str
    ok: bool
    text: str


def checked_input(**fields: Any) -> RunInput:
    try:
        return RunInput(**fields)
    except ValueError as error:
        raise PerdureError(f"{explain(error)}.") from None


def read_attachments(paths: str | Path | Sequence[str | Path]) -> "Contents | None":
    if not paths:
        return None
    from .attachments import read_files

    return read_files([paths] if isinstance(paths, str | Path) else paths)


def _check_id(run_id: str | None) -> None:
    if run_id is not None and not re.fullmatch(rf"\w[\w.@:+=-]{{0,{MAX_ID_CHARS - 1}}}", run_id):
        raise PerdureError(
            f"An id starts with a letter or digit, has at most {MAX_ID_CHARS}, and may hold . _ - : @ + ="
        )


async def start_run(
    backend: Backend,
    given: RunInput,
    run_id: str | None,
    agent: str,
    queue: str,
    relative: RunRow | None = None,
    files: "Contents | None" = None,
) -> "Run":
    _check_id(run_id)
    await backend.connection()  # If Temporal is out of reach, leave nothing behind.
    given.uid, given.store = uuid.uuid4().hex, backend.store.database.id
    if files and not await asyncio.to_thread(backend.store.runs.find, run_id or ""):
        from .attachments import store_files

        transcripts = backend.store.objects.transcripts(family_of(given.uid))
        given.attachments = await asyncio.to_thread(store_files, transcripts, files)
    task = masked_preview(given.task, 300) or (relative.status.task if relative else "")
    status = RunStatus(id=run_id or f"{time.strftime('%m%d')}-{secrets.token_hex(4)}", agent=agent, task=task)
    row = await asyncio.to_thread(backend.store.runs.create, status, queue, given, relative)
    if not row.execution:  # It is new, or its first submitter died before Temporal heard of it.
        await backend.start(row)
    return Run(backend, row.id, is_new=row.uid == given.uid)


class Run:
    """A handle on one run, from `Client.submit` or `Client.run`.

    Commands return once a live worker has applied them, or else after a moment. They stay queued until one does.
    A command that does not fit the run's state raises `NotDelivered`.
    """

    def __init__(self, backend: Backend, run_id: str, *, is_new: bool = False) -> None:
        self._backend, self._runs = backend, backend.store.runs
        self.id = clean(run_id)
        self.is_new = is_new
        """False if the id had been submitted before."""

    async def status(self) -> RunStatus:
        """Where the run stands now. This needs no worker."""
        return await status_of(self._backend, self.id)

    async def link(self) -> str | None:
        """The run's page in the Temporal UI, if its address is known."""
        with suppress(PerdureError):
            return (await self._backend.connection(start=False)).link(self.id)
        return None

    async def unhosted_queue(self) -> str | None:
        """The run's queue, if the run began with `perdure run` and no process hosts it now."""
        row = await asyncio.to_thread(self._runs.find, self.id)
        return row.queue if row and launches.lacks_host(row.queue) else None

    async def wait(self, timeout: float | None = None) -> RunStatus:
        """Return when the run has finished or needs a person, or with its status of the moment after `timeout`."""
        pauses = chain(_FIRST_PAUSES_SECONDS, repeat(_MAX_PAUSE_SECONDS))
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                status = await self.status()
                while not (status.finished or status.needs_person):
                    with suppress(StoreUnavailable):  # The run sits out an outage, and so does whoever waits for it.
                        await self._await_change(pauses)
                        status = await self.status()
                return status
        return await self.status()

    async def _await_change(self, pauses: Iterator[float]) -> None:
        """Temporal tells us of an ending at once. For a wait, the store is polled, less and less often."""
        closing = asyncio.create_task(self._backend.closed(self.id))
        try:
            for pause in islice(pauses, _POLLS_BETWEEN_LOOKS):
                if (await asyncio.wait([closing], timeout=pause))[0]:
                    return
                row = await asyncio.to_thread(self._runs.find, self.id)
                if not row or row.status.status != "running" or row.halt or row.status.children:
                    return
        finally:
            closing.cancel()

    async def story(self) -> "Story":
        """Everything that has happened, step by step."""
        from perdure.record.story import read_story

        status = await self.status()
        return await asyncio.to_thread(read_story, self._backend.store, await self._backend.row(self.id), status)

    async def stop(self, reason: str = "") -> None:
        """End the run now and keep its work. `resume` goes on from there."""
        await self._send(await self._open(), _signal("stop", text=reason), halt=True)

    async def finish(self, answer: str) -> None:
        """End the run as `completed`, with your own answer."""
        await self._send(await self._open(), _signal("finish", text=answer), halt=True)

    async def takeover(self) -> None:
        """Once this returns, no request is sent and no call starts until `resume`."""
        await self._send(await self._open(), _signal("takeover"), halt=True)

    async def steer(self, text: str, *, now: bool = False, pin: bool = False) -> None:
        """Add a message before the next request. `now` interrupts the step, and `pin` keeps it in every request."""
        await self._send(await self._open(), _signal("steer", text=text, now=now, pin=pin))

    async def approve(self, call: str | None = None, *, arguments: Json | None = None, always: bool = False) -> None:
        """Let a pending call run.

        Args:
            call: Its id, such as "3.1". Not needed if only one is pending.
            arguments: Run it with these instead. They pass the gate again.
            always: Also allow calls like it for the rest of the run.
        """
        status, call = await self._pending(call, "approval")
        await self._send(status, _signal("approve", call=call, arguments=arguments, always=always), to_child=True)

    async def deny(self, call: str | None = None, *, reason: str = "") -> None:
        """Refuse a pending call. The model is told the reason."""
        status, call = await self._pending(call, "approval")
        await self._send(status, _signal("deny", call=call, text=reason), to_child=True)

    async def resolve(
        self, call: str | None = None, *, happened: str | None = None, retry: bool = False, skip: bool = False
    ) -> None:
        """Settle a call whose outcome is unknown, in one of three ways.

        Args:
            happened: It took effect, and this is its result.
            retry: It did not, so run it again.
            skip: Go on without it.
        """
        signal = _signal("resolve", happened=happened, retry=retry, skip=skip)
        status, signal.call = await self._pending(call, "unknown_effect")
        await self._send(status, signal, to_child=True)

    async def resume(
        self,
        text: str = "",
        *,
        steps: int | None = None,
        tokens: int | None = None,
        usd: float | None = None,
        time: float | str | None = None,
    ) -> None:
        """Go on, whatever halted the run. The amounts add to the limits that it has."""
        signal = _signal("resume", text=text, steps=steps, tokens=tokens, usd=usd, time=time)
        status = await self.status()
        _check_resumable(status, signal)
        if not (row := await asyncio.to_thread(self._runs.find, status.waiting_child or self.id)):
            return await self._backend.signal(self.id, signal)
        if status.finished and row.halt:  # Its workflow ended without a last save, which lifts the mark.
            await asyncio.to_thread(self._runs.lift, row.uid, row.halt.id)
        await self._backend.start(row, signal)
        for each in [row, *await asyncio.to_thread(self._runs.open_descendants, row.uid)]:
            if each.halt and each.halt.kind == "takeover":
                await asyncio.to_thread(self._runs.lift, each.uid, each.halt.id)
        return await self._await_applied(row, signal)

    async def call(self, tool: str, arguments: Json | None = None) -> CallResult:
        """Run a tool as a person, in a waiting run. This needs a worker, and waits for the result."""
        status = await self._open()
        if status.status != "waiting" or status.waiting_child:
            raise NotDelivered(f"Not delivered: run {self.id} is not waiting. First: {command('takeover', self.id)}")
        await self._send(status, signal := _signal("call", tool=tool, arguments=arguments or {}))
        return await self._result_of(signal)

    async def diff(self, step: int | None = None) -> "Diff":
        """What the run, or one step of it, did to the workspace. This needs no worker."""
        from perdure.record.changes import read_diff

        return await asyncio.to_thread(read_diff, self._backend.store, await self._backend.row(self.id), step)

    async def undo(self, to: int) -> "Undone":
        """Put the workspace of a waiting or finished run back as it was after step `to`. 0 is the start.

        This needs a worker. A file that something else has changed since is left as it is, and named.
        """
        from perdure.record.changes import checked_edits
        from perdure.snapshots.restore import Undone

        status, row = await self.status(), await self._backend.row(self.id)
        if status.status == "running" or status.children:
            first = command("stop" if status.children else "takeover", self.id)
            raise NotDelivered(f"Not delivered: run {self.id} is still at work. First: {first}")
        edits = await asyncio.to_thread(checked_edits, self._backend.store, row, to)
        if not any(edit.step > to for edit in edits):
            return Undone()
        await self._backend.start(row, signal := _signal("undo", to=to))
        await self._await_applied(row, signal)
        result = await self._result_of(signal)
        if status.finished:
            await self.wait(_CLOSING_SECONDS)
        if not result.ok:
            raise PerdureError(result.text)
        return Undone(**json.JSONDecoder().raw_decode(result.text)[0])

    async def _result_of(self, signal: Signal) -> CallResult:
        while True:
            status, row = await self.status(), await self._backend.row(self.id)
            call, result = await asyncio.to_thread(self._find_call, row, signal.id)
            if result:
                return result
            unknown = status.waiting_for == "unknown_effect" and call in [pending.call for pending in status.pending]
            if status.finished or unknown or (signal.id in row.heard and not call):
                raise NotDelivered(f"The call has no result. {status.detail or 'The run had stopped waiting.'}")
            await asyncio.sleep(_POLL_SECONDS)

    async def fork(self, at: int, text: str = "", *, id: str | None = None, restore: bool = False) -> Forked:  # noqa: A002
        """A new run from the end of step `at`, with a fresh budget and the same workspace.

        With `restore`, the files are first put back as they were after that step, as `undo` does.
        """
        from perdure.record.fork import fork_point

        row = await self._backend.row(self.id)
        fork, effects = await asyncio.to_thread(fork_point, self._backend.store, row, at, restore)
        original = await asyncio.to_thread(self._runs.input_of, row.uid)
        limits = {} if row.parent else original.model_dump(include=set(Budget.model_fields))
        given = checked_input(task=text, fork=fork, **limits)
        _check_id(id)
        earlier = await asyncio.to_thread(self._runs.find, id or "")
        undone = await self.undo(at) if restore and not earlier else None
        queue = launch.save() if (launch := launches.Launch.of(row.queue)) else row.queue
        run = await start_run(self._backend, given, id, row.status.agent, queue, row)
        return Forked(run, effects if run.is_new else [], undone)

    async def _open(self) -> RunStatus:
        if (status := await self.status()).finished:
            resume = command("resume", self.id, '"a follow-up"' if status.status == "completed" else "")
            raise NotDelivered(f"Not delivered: run {self.id} has finished ({status.status}). To go on: {resume}")
        return status

    async def _pending(self, call: str | None, reason: str) -> tuple[RunStatus, str]:
        status = await self._open()
        pending = [each.call for each in status.pending if each.waiting_for == reason]
        if call in pending or (not call and len(pending) == 1):
            return status, call or pending[0]
        what = "approval" if reason == "approval" else "a verdict on its outcome"
        if not pending:
            raise NotDelivered(f"Not delivered: no call of run {self.id} waits for {what}. {status.detail}".strip())
        raise NotDelivered(f"Not delivered: name one of the calls that wait for {what}: {', '.join(pending)}")

    async def _send(self, status: RunStatus, signal: Signal, *, halt: bool = False, to_child: bool = False) -> None:
        run_id = (to_child and status.waiting_child) or self.id
        row = await asyncio.to_thread(self._runs.find, run_id)
        await self._backend.connection()
        if row and halt:
            await asyncio.to_thread(self._runs.halt, [row.uid], signal)
            children = [child.uid for child in await asyncio.to_thread(self._runs.open_descendants, row.uid)]
            for_them = Signal(kind="stop", id=signal.id, who=signal.who) if signal.kind == "finish" else signal
            await asyncio.to_thread(self._runs.halt, children, for_them)
        try:
            await self._backend.signal(run_id, signal)
        except NotDelivered:
            if row and halt:
                await asyncio.to_thread(self._runs.lift, row.uid, signal.id)
            raise
        if row:
            await self._await_applied(row, signal)

    async def _await_applied(self, row: RunRow, signal: Signal) -> None:
        """Waiting a moment also lets a request that had just passed the halt mark leave before the command returns."""
        is_note = signal.kind == "steer" and not signal.now
        if not (is_note and row.status.waiting_for not in (None, "stall")):  # That leaves the run waiting as it was.
            await asyncio.to_thread(self._runs.note_sent, row.uid, signal.id)
        # A message is applied between steps, which can be far apart.
        is_prompt = not is_note or row.status.status == "waiting"
        deadline = time.monotonic() + _APPLY_SECONDS * (is_prompt and not launches.lacks_host(row.queue))
        while time.monotonic() < deadline and signal.id not in (await asyncio.to_thread(self._runs.get, row.uid)).heard:
            await asyncio.sleep(_POLL_SECONDS / 4)

    def _find_call(self, row: RunRow, signal_id: str) -> tuple[str, CallResult | None]:
        transcripts, results = self._backend.store.objects.transcripts(row.family), dict[str, Result]()
        for entry in islice(transcripts.entries_back(row.head), 1000):
            if isinstance(entry, Result):
                results[entry.call] = entry
            if isinstance(entry, Action) and entry.signal == signal_id:
                result = results.get(call := entry.call.id)
                return call, CallResult(call, result.ok, transcripts.readable(result, whole=True)) if result else None
        return "", None


def _signal(kind: Kind, **fields: Any) -> Signal:
    who = ""
    with suppress(OSError, KeyError):
        who = getpass.getuser()
    try:
        return parse_signal(kind, [{"id": uuid.uuid4().hex[:16], "who": who, **fields}])
    except ValueError as error:
        raise PerdureError(f"{explain(error)}.") from None


def _check_resumable(status: RunStatus, signal: Signal) -> None:
    if status.status == "completed" and not signal.text.strip():
        follow_up = command("resume", status.id, '"a follow-up"')
        raise NotDelivered(f"Not delivered: run {status.id} has completed. To give it more to do: {follow_up}")
    if status.waiting_for == "approval" and status.needs_person:
        raise NotDelivered(f"Not delivered: `resume` approves nothing. {status.detail}")
    if status.status == "running" and not signal.text and not signal.amounts():
        raise NotDelivered(f"Not delivered: run {status.id} is running. {status.detail}".strip())
    if status.status == "budget_exhausted" and not signal.amounts():
        raise NotDelivered(f"Not delivered: run {status.id} needs more budget. {status.detail}")
