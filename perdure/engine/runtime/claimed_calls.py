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
from dataclasses import dataclass, field, replace
from typing import TypeVar

from perdure.errors import NotHappened, OutcomeUnknown
from perdure.log import logger
from perdure.processes import may_be_at_work
from perdure.protocol import prompts
from perdure.protocol.activities import CallOutcome
from perdure.protocol.transcript import Result
from perdure.store import reservations
from perdure.store.claims import ENDED, Claim, ClaimRequest, Claims
from perdure.store.effect_keys import Holder
from perdure.store.reservations import Shortage
from perdure.threads import in_thread
from perdure.tools.tool import DEFAULT_TIMEOUT_SECONDS, Tool, ToolContext

T = TypeVar("T")
_POLL_SECONDS = 0.1
_RENEW_SECONDS = 0.5
_STOP_GRACE_SECONDS = 1
_CLOSE_GRACE_SECONDS = 1


class Detached(Exception):
    """This worker is draining, and has left a running command for the next one."""


@dataclass
class ClaimedCall:
    request: ClaimRequest
    tool: Tool
    context: ToolContext
    perform: Callable[[], Awaitable[CallOutcome]]
    """Raises `NotHappened` if it may be tried again, and `OutcomeUnknown` if that cannot be said."""
    reconcile: Callable[[], Awaitable[CallOutcome | None]]
    after_record: Callable[[bool], Awaitable[None]]
    """Called once the claim is settled, and told whether the run had given the outcome up as unknown."""
    when_taken: Callable[[Holder], CallOutcome] | None = None
    """Gives the outcome if another call has this one's key."""
    may_start: bool = True
    heed_halt: bool = True
    stop: bool = False
    began: float = field(default_factory=time.monotonic)


class ClaimedCalls:
    def __init__(self, claims: Claims) -> None:
        self._claims = claims
        self._bids: set[asyncio.Task[CallOutcome | None]] = set()
        self._running: dict[str, ClaimedCall] = {}
        self.draining = False

    async def settle(self, work: ClaimedCall, patience_seconds: float | None) -> CallOutcome:
        """The call's outcome: recorded before, made now, or `unknown` once patience runs out."""
        with suppress(TimeoutError):
            async with asyncio.timeout(patience_seconds):
                while True:
                    bid = asyncio.create_task(self._bid(work))
                    self._bids.add(bid)
                    bid.add_done_callback(self._forget)
                    if outcome := await asyncio.shield(bid):
                        return outcome
                    await asyncio.sleep(_POLL_SECONDS)
        return await self._unknown(work)

    def interrupt(self, key: str) -> None:
        """End a call of this worker's. Unlike a stop through its claim, this needs no store."""
        if work := self._running.get(key):
            work.context.stopped.set()

    async def close(self, lets_finish: bool) -> None:
        """With `lets_finish`, a `once` call is not cut halfway before its timeout has passed."""
        seconds: float = _CLOSE_GRACE_SECONDS
        for work in self._running.values() if lets_finish else ():
            if work.tool.effect == "once" and not work.tool.runs_detached and not work.context.stopped.is_set():
                left = work.began + (work.tool.timeout_seconds or DEFAULT_TIMEOUT_SECONDS) - time.monotonic()
                logger.warning(f"Letting {work.tool.name} finish. Another signal ends it.", run=work.context.run_id)
                seconds = max(seconds, left)
        if self._bids:
            await asyncio.wait(self._bids, timeout=seconds)
        for bid in self._bids:
            bid.cancel()

    def _forget(self, bid: "asyncio.Task[CallOutcome | None]") -> None:
        self._bids.discard(bid)
        if not bid.cancelled():
            bid.exception()  # Its attempt may have left, and the next one learns it all from the claim.

    async def _bid(self, work: ClaimedCall) -> CallOutcome | None:
        """Ask for the claim, and do what it allows. `None` means: ask again."""
        request = replace(work.request, holder=uuid.uuid4().hex)

        def is_at_work(process: str, has_lease: bool) -> bool:
            return has_lease or (process != request.process and may_be_at_work(process))

        claim = await in_thread(
            self._claims.acquire,
            request,
            may_start=work.may_start,
            may_take_over=request.key not in self._running,
            heed_halt=work.heed_halt,
            stop=work.stop,
            is_at_work=is_at_work,
        )
        match claim.state:
            case "recorded":
                return claim.outcome
            case "granted":
                return await self._perform(work, request)
            case "abandoned":
                return await self._reconcile(work, request, claim)
            case "taken" if claim.holder and work.when_taken:
                return await in_thread(work.when_taken, claim.holder)
            case "limited" if claim.shortage:
                return _past_its_limit(work, claim.shortage)
            case "at_work":
                return await self._unknown(work, "It was not tried again, since the first try is still at work.")
            case "late":
                return CallOutcome(verdict="nothing")
            case "unstarted" if claim.halt and not work.stop:
                return CallOutcome(verdict="nothing", halt=claim.halt)
            case "unstarted":
                stopped = prompts.NOT_RUN.format(why="it was stopped before it took effect")
                text = stopped if work.may_start else prompts.KILLS_WORKER
                return CallOutcome(result=Result(outcome="not_run" if work.may_start else "failed", text=text))
        return None

    async def _perform(self, work: ClaimedCall, request: ClaimRequest) -> CallOutcome | None:
        def keep_note(note: str) -> None:
            if not self._claims.keep_note(request, note):
                raise OutcomeUnknown("Another worker has taken this call over.")
            work.context.internals.note = note

        work.context.internals.keep_note = keep_note
        try:
            outcome = await self._under_lease(work, request, work.perform())
        except NotHappened:
            await work.after_record(await in_thread(self._claims.release, request, None))
            raise
        except (OutcomeUnknown, Detached) as error:
            await in_thread(self._claims.release, request, ENDED)
            if isinstance(error, Detached):
                raise
            return None
        return await self._record(work, outcome)

    async def _reconcile(self, work: ClaimedCall, request: ClaimRequest, claim: Claim) -> CallOutcome | None:
        work.context.internals.note = claim.note
        if work.stop:
            work.context.stopped.set()
        process: str | None = claim.process
        try:
            if work.tool.effect == "idempotent":
                # The write of a frozen worker would land after the repeat, and after whatever follows that.
                if claim.process != request.process and may_be_at_work(claim.process):
                    return None
                process, cut = None, Result(outcome="unknown", text=prompts.INTERRUPTED, note=prompts.MAY_HAVE_HAPPENED)
                return CallOutcome(result=cut) if work.stop else None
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
            await in_thread(self._claims.release, request, process)
        return await self._unknown(work)

    async def _under_lease(self, work: ClaimedCall, request: ClaimRequest, action: Awaitable[T]) -> T:
        task, renewing = asyncio.ensure_future(action), asyncio.create_task(self._keep_renewing(work, request))
        self._running[request.key], cancel_at = work, math.inf
        try:
            while not (await asyncio.wait([task], timeout=_RENEW_SECONDS))[0]:
                if self.draining and work.tool.runs_detached:
                    raise Detached
                if work.context.stopped.is_set():
                    cancel_at = min(cancel_at, time.monotonic() + _STOP_GRACE_SECONDS)
                # A thread cannot be cancelled, so a sync tool keeps its lease until it returns. And a command that was
                # told to stop does, however long the store then takes to keep its output.
                is_cancellable = inspect.iscoroutinefunction(work.tool.function) and not work.tool.runs_detached
                if time.monotonic() > cancel_at and is_cancellable:
                    raise OutcomeUnknown
            return task.result()
        finally:
            task.cancel()
            renewing.cancel()
            self._running.pop(request.key, None)

    async def _keep_renewing(self, work: ClaimedCall, request: ClaimRequest) -> None:
        """Beside the call, since a renewal that fails or hangs must never end it."""
        while True:
            await asyncio.sleep(min(_RENEW_SECONDS, request.lease_seconds / 4))
            with suppress(Exception):
                if await in_thread(self._claims.renew, request):
                    work.context.stopped.set()

    async def _record(self, work: ClaimedCall, outcome: CallOutcome) -> CallOutcome:
        await work.after_record(await in_thread(self._claims.record, work.request.key, outcome))
        return outcome

    async def _unknown(self, work: ClaimedCall, why: str = "") -> CallOutcome:
        return await in_thread(self._claims.doubt, work.request.key) or CallOutcome(verdict="unknown", text=why)


def _past_its_limit(work: ClaimedCall, shortage: Shortage) -> CallOutcome:
    """It does not say how much is used, since the reader may be held to one customer's runs."""
    cause = f"call {work.request.call} would take {work.tool.name} past its limit of {shortage.quota}"
    if work.context.internals.call.by_person:  # They are waiting for the result, and the run for them.
        return CallOutcome(result=Result(outcome="not_run", text=prompts.NOT_RUN.format(why=cause)))
    seconds = max(shortage.until - reservations.now().timestamp(), _POLL_SECONDS) if shortage.until else 0
    return CallOutcome(verdict="limit", text=cause, delay_seconds=seconds)
