"""At most once, and we tell you: running a call under a claim.

Whatever happens to the attempt that asked for it, a claimed call, its lease and the write of its result go on.
Only a stop, which arrives through the claim, ends it.
"""

import asyncio
import inspect
import math
import time
import uuid
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from perdure.errors import NotHappened, OutcomeUnknown
from perdure.processes import may_be_at_work
from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.transcript import Result
from perdure.store.claims import ENDED, Claim, ClaimRequest, Claims
from perdure.tools.tool import Tool, ToolContext

T = TypeVar("T")
_POLL_SECONDS = 0.1
_STOP_GRACE_SECONDS = 1


class Detached(Exception):
    """This worker is draining, and has left a running command for the next one."""


@dataclass
class Work:
    request: ClaimRequest
    tool: Tool
    context: ToolContext
    perform: Callable[[], Awaitable[CallOutcome]]
    """Raises `NotHappened` if it may be tried again, and `OutcomeUnknown` if that cannot be said."""
    reconcile: Callable[[], Awaitable[CallOutcome | None]]
    after_record: Callable[[bool], Awaitable[None]]
    """Told whether the run had given the outcome up as unknown."""
    may_start: bool = True
    heed_halt: bool = True
    stop: bool = False


class ClaimedCalls:
    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._turns: set[asyncio.Task[CallOutcome | None]] = set()
        self._running: set[str] = set()
        self.draining = False

    async def settle(self, work: Work, patience_seconds: float | None) -> CallOutcome:
        """The call's outcome: recorded before, made now, or `unknown` once patience runs out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_seconds):
                while True:
                    turn = asyncio.create_task(self._take_turn(work))
                    self._turns.add(turn)
                    turn.add_done_callback(self._forget)
                    if outcome := await asyncio.shield(turn):
                        return outcome
                    await asyncio.sleep(_POLL_SECONDS)
        return await self._unknown(work)

    async def close(self, grace_seconds: float) -> None:
        if self._turns:
            await asyncio.wait(self._turns, timeout=grace_seconds)
        for turn in self._turns:
            turn.cancel()

    def _forget(self, turn: "asyncio.Task[CallOutcome | None]") -> None:
        self._turns.discard(turn)
        if not turn.cancelled():
            turn.exception()  # Its attempt may have left, and the next one learns it all from the claim.

    async def _take_turn(self, work: Work) -> CallOutcome | None:
        """Ask for the claim, and do what it allows. `None` means: ask again."""
        request = replace(work.request, holder=uuid.uuid4().hex)
        claim = await asyncio.to_thread(
            self._claims.acquire,
            request,
            may_start=work.may_start,
            may_take_over=request.key not in self._running,
            heed_halt=work.heed_halt,
            stop=work.stop,
        )
        match claim.state:
            case "recorded":
                return claim.outcome
            case "granted":
                return await self._perform(work, request)
            case "abandoned":
                return await self._reconcile(work, request, claim)
            case "late":
                return CallOutcome(verdict="nothing")
            case "unstarted" if claim.halt and not work.stop:
                return CallOutcome(verdict="nothing", halt=claim.halt)
            case "unstarted":
                stopped = prompts.NOT_RUN.format(why="it was stopped before it took effect")
                text = stopped if work.may_start else prompts.KILLS_WORKER
                return CallOutcome(result=Result(ok=False, ran=not work.may_start, text=text))
        return None

    async def _perform(self, work: Work, request: ClaimRequest) -> CallOutcome | None:
        def keep_note(note: str) -> None:
            if not self._claims.keep_note(request, note):
                raise OutcomeUnknown("Another worker has taken this call over.")

        work.context.internals.keep_note = keep_note
        try:
            outcome = await self._under_lease(work, request, work.perform())
        except NotHappened:
            await asyncio.to_thread(self._claims.release, request, None)
            raise
        except (OutcomeUnknown, Detached) as error:
            await asyncio.to_thread(self._claims.release, request, ENDED)
            if isinstance(error, Detached):
                raise
            return None
        return await self._record(work, outcome)

    async def _reconcile(self, work: Work, request: ClaimRequest, claim: Claim) -> CallOutcome | None:
        work.context.internals.note = claim.note
        if work.stop:
            work.context.stopped.set()
        process: str | None = claim.process
        try:
            if work.tool.effect == "idempotent":
                process = None
                return CallOutcome(result=Result(ok=False, text=prompts.INTERRUPTED)) if work.stop else None
            if outcome := await self._under_lease(work, request, work.reconcile()):
                return await self._record(work, outcome)
        except NotHappened:
            # A frozen worker has not done it yet, but will when it thaws.
            if not may_be_at_work(claim.process):
                process = None
                return None
        except OutcomeUnknown:
            pass
        finally:
            await asyncio.to_thread(self._claims.release, request, process)
        return await self._unknown(work)

    async def _under_lease(self, work: Work, request: ClaimRequest, action: Awaitable[T]) -> T:
        task = asyncio.ensure_future(action)
        self._running.add(request.key)
        cancel_at = math.inf
        try:
            while not (await asyncio.wait([task], timeout=min(0.5, request.lease_seconds / 4)))[0]:
                if self.draining and work.tool.runs_detached:
                    raise Detached
                if await asyncio.to_thread(self._claims.renew, request):
                    work.context.stopped.set()
                    cancel_at = min(cancel_at, time.monotonic() + _STOP_GRACE_SECONDS)
                # A thread cannot be cancelled, so a sync tool keeps its lease until it returns.
                if time.monotonic() > cancel_at and inspect.iscoroutinefunction(work.tool.function):
                    raise OutcomeUnknown
            return task.result()
        finally:
            task.cancel()
            self._running.discard(request.key)

    async def _record(self, work: Work, outcome: CallOutcome) -> CallOutcome:
        await work.after_record(await asyncio.to_thread(self._claims.record, work.request.key, outcome))
        return outcome

    async def _unknown(self, work: Work) -> CallOutcome:
        return await asyncio.to_thread(self._claims.doubt, work.request.key) or CallOutcome(verdict="unknown")
