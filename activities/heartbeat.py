"""What every activity needs from Temporal: heartbeats, the count of attempts, retries and cancellation.

A worker that is only slow misses its heartbeats too. So work runs apart from the attempt that began it, and a retry
that comes to the same worker adopts the work, or its result, instead of doing it again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, Generic, TypeVar, cast

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError

from perdure.engine.attempt import Attempt, HeartbeatDetails, Retry
from perdure.engine.caps import CapReached
from perdure.engine.runtime import AgentRuntime
from perdure.hosting.connection import RPC_TIMEOUT
from perdure.log import logger
from perdure.protocol.activities import ActivityResult
from perdure.store.database import SchemaTooNew
from perdure.store.runs import UnknownRun

from .interruptions import Interruptions

T = TypeVar("T")
_BEATS_A_TIMEOUT = 2.3
"""One beat can be lost."""
_STUCK_PAUSE_SECONDS = 2
_ORPHAN_SECONDS = 3
"""How often Temporal is asked whether work is still wanted, once its attempt has timed out."""
_RESULT_SECONDS = 30
_NOT_HERE = (UnknownRun, SchemaTooNew)


@dataclass
class _Work(Generic[T]):
    attempt: Attempt
    task: "asyncio.Task[T]"
    started: float
    info: activity.Info
    beat_at: float = field(default_factory=time.monotonic)
    may_be_late: bool = False
    """Whether Temporal may have given up an attempt of it."""
    watchers: int = 0
    ended: float | None = None


class Heartbeats:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime
        self._interruptions = Interruptions(runtime)
        self._chores: set[asyncio.Task[None]] = set()
        self._adoptable: dict[tuple[str | None, str], _Work[Any]] = {}

    async def run_attempt(self, action: Callable[[Attempt], Awaitable[T]], when_cancelled: T | None = None) -> T:
        """Do the action as this attempt of the activity. An `ActivityResult` is given its cost and its duration.

        An activity that asks a model names its result for when it got nowhere, as `when_cancelled`.
        """
        info = activity.info()
        work: _Work[T] = self._adopt(info) or self._begin(info, action)
        beating = asyncio.create_task(self._keep_beating(work, info, may_abandon=when_cancelled is not None))
        try:
            result = await _or_retry(self._runtime, work.attempt, self._watch(work), when_cancelled)
        except Retry as retry:
            self._beat(work, retry.delay_seconds)
            delay = timedelta(seconds=retry.delay_seconds)
            raise ApplicationError(str(retry), type="Retry", next_retry_delay=delay) from None
        finally:
            beating.cancel()
        if isinstance(result, ActivityResult):
            usage = result.usage + work.attempt.details.paid
            return cast(T, result.model_copy(update={"usage": usage, "seconds": self._seconds(work)}))
        return result

    def _adopt(self, info: activity.Info) -> _Work[Any] | None:
        if work := self._adoptable.get((info.workflow_run_id, info.activity_id)) if info.attempt > 1 else None:
            work.attempt.details.skipped = max(work.attempt.details.skipped, info.attempt - work.attempt.number)
        return work

    def _begin(self, info: activity.Info, action: Callable[[Attempt], Awaitable[T]]) -> _Work[T]:
        details = HeartbeatDetails.model_validate(info.heartbeat_details[0] if info.heartbeat_details else {})
        attempt = Attempt(info.attempt - details.skipped, details, self._runtime.agent.timing.retry)
        work = _Work(attempt, asyncio.ensure_future(action(attempt)), self._active_clock(), info)
        key = info.workflow_run_id, info.activity_id

        def end(task: "asyncio.Task[T]") -> None:
            work.ended = self._active_clock()
            # The attempt may have timed out without our knowing, and then Temporal does not take its result.
            if task.cancelled() or task.exception():
                self._adoptable.pop(key, None)
            else:
                _note_gap(work)
                task.get_loop().call_later(_RESULT_SECONDS, forget)

        def forget() -> None:
            if work.may_be_late:
                self._once_unwanted(work, lambda: self._adoptable.pop(key, None))
            else:
                self._adoptable.pop(key, None)

        if not info.is_local:
            self._adoptable[key] = work
            work.task.add_done_callback(end)
        return work

    async def _keep_beating(self, work: _Work[Any], info: activity.Info, may_abandon: bool) -> None:
        while timeout := info.heartbeat_timeout:  # A local activity has none.
            await self._interruptions.sleep(info.workflow_run_id, timeout.total_seconds() / _BEATS_A_TIMEOUT)
            _note_gap(work)
            self._beat(work)
            # Someone at a terminal is waiting to leave, and a request to a model can simply be made again.
            if may_abandon and self._runtime.in_foreground and self._runtime.claimed_calls.draining:
                work.task.cancel()

    def _beat(self, work: _Work[Any], extra_seconds: float = 0) -> None:
        outage = self._runtime.store.database.outage
        activity.heartbeat(
            work.attempt.details.model_copy(update={"seconds": self._seconds(work) + extra_seconds, "outage": outage})
        )

    def _seconds(self, work: _Work[Any]) -> float:
        return round(work.attempt.details.seconds + max(0, (work.ended or self._active_clock()) - work.started), 2)

    def _active_clock(self) -> float:
        """Stands still while the store is down, which is not the run's time."""
        return time.monotonic() - self._runtime.store.database.outage_seconds

    async def _watch(self, work: _Work[T]) -> T:
        """The work's result. Cancelling this ends the work, unless a retry may want it."""
        work.watchers += 1
        try:
            return await asyncio.shield(work.task)
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if why and (why.timed_out or why.not_found) and not activity.info().is_local:
                work.may_be_late = True
                self._once_unwanted(work, lambda: work.watchers or work.task.cancel())
                raise
            work.attempt.is_interrupted = bool(why and why.cancel_requested)
            work.task.cancel()
            return await work.task
        finally:
            work.watchers -= 1

    def _once_unwanted(self, work: _Work[Any], action: Callable[[], object]) -> None:
        """Under load a retry can queue for minutes."""

        async def wait() -> None:
            await asyncio.sleep(_ORPHAN_SECONDS)
            while not work.watchers and await _retry_may_come(work):
                await asyncio.sleep(_ORPHAN_SECONDS)
            action()

        self._chores.add(chore := asyncio.create_task(wait()))
        chore.add_done_callback(self._chores.discard)


def _note_gap(work: _Work[Any]) -> None:
    last, work.beat_at = work.beat_at, time.monotonic()
    work.may_be_late |= timedelta(seconds=1.5 * (work.beat_at - last)) > (work.info.heartbeat_timeout or timedelta.max)


async def _retry_may_come(work: _Work[Any]) -> bool:
    """Whether the activity still waits for a worker, or is on its way to this one."""
    client = activity.client()
    workflow = client.get_workflow_handle(str(work.info.workflow_id), run_id=work.info.workflow_run_id)
    try:
        described = await workflow.describe(rpc_timeout=RPC_TIMEOUT)
    except RPCError:
        return False
    return not described.close_time and any(
        each.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        or each.last_worker_identity == client.identity
        for each in described.raw_description.pending_activities
        if each.activity_id == work.info.activity_id
    )


async def _or_retry(runtime: AgentRuntime, attempt: Attempt, result: Awaitable[T], when_cancelled: T | None) -> T:
    try:
        return await result
    except asyncio.CancelledError:
        if attempt.is_interrupted and when_cancelled is not None:
            return when_cancelled  # A result rather than a cancellation, so that what was spent gets charged.
        if runtime.claimed_calls.draining:
            raise attempt.pass_on("The worker shut down.", 0.1) from None
        raise
    except CapReached as reached:
        return cast(T, cast(ActivityResult, when_cancelled).model_copy(update={"capped": reached.hold}))
    except (Retry, ApplicationError):
        raise
    except Exception as error:
        # Nothing can go on without this activity. The run stays open, says why, and a mended worker picks it up.
        cause = runtime.secrets.scrub(_cause(runtime, error))
        logger.error(cause, run=activity.info().workflow_id, exc_info=not isinstance(error, _NOT_HERE))
        if isinstance(error, _NOT_HERE):
            raise attempt.pass_on(cause, _STUCK_PAUSE_SECONDS) from None
        # This attempt counts, so that a bug cannot pay for the same request for ever.
        raise Retry(cause, _STUCK_PAUSE_SECONDS) from None


def _cause(runtime: AgentRuntime, error: Exception) -> str:
    if isinstance(error, UnknownRun):
        return (
            f"This run is not in the store of the worker that got it ({runtime.store.database.name}). "
            "Give every worker and command the same PERDURE_STORE, or the same PERDURE_HOME."
        )
    return f"The worker failed: {type(error).__name__}: {error}"[:1000]
