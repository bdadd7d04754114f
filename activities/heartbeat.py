"""What every activity needs from Temporal: heartbeats, the count of attempts, retries and cancellation.

A worker that is only slow misses its heartbeats too. So work runs apart from the attempt that began it, and a retry
that comes to the same worker adopts the work, or its result, instead of doing it again.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, TypeVar, cast

from temporalio import activity
from temporalio.exceptions import ApplicationError

from perdure.engine.attempt import Attempt, Retry
from perdure.engine.runtime import AgentRuntime
from perdure.engine.runtime.caps import CapReached
from perdure.hosting.restored import BEHIND, rewind
from perdure.log import logger
from perdure.protocol.activities import ActivityResult, HeartbeatDetails
from perdure.store.runs import StoreBehind, UnknownRun
from perdure.threads import in_thread

from .adoption import Adoptable, Work
from .interruptions import Interruptions

T = TypeVar("T")
_BEATS_A_TIMEOUT = 2.3
"""One beat can be lost."""
_STUCK_PAUSE_SECONDS = 2


class Heartbeats:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime
        self._interruptions = Interruptions(runtime)
        self._adoptable = Adoptable()

    async def run_attempt(self, action: Callable[[Attempt], Awaitable[T]], when_cancelled: T | None = None) -> T:
        """Do the action as this attempt of the activity. An `ActivityResult` is given its cost and its duration.

        An activity that asks a model names its result for when it got nowhere, as `when_cancelled`.
        """
        info = activity.info()
        told = HeartbeatDetails.model_validate(info.heartbeat_details[0] if info.heartbeat_details else {})
        work: Work[T] = self._adopt(info) or self._begin(info, told.model_copy(), action)
        beating = asyncio.create_task(self._keep_beating(work, info, told, may_abandon=when_cancelled is not None))
        try:
            result = await _or_retry(self._runtime, work.attempt, self._watch(work), when_cancelled)
        except Retry as retry:
            self._beat(work, retry.delay_seconds)
            delay = timedelta(seconds=retry.delay_seconds)
            raise ApplicationError(str(retry), type="Retry", next_retry_delay=delay) from None
        finally:
            beating.cancel()
            self._adoptable.keep_while_wanted(work)
        if isinstance(result, ActivityResult):
            usage = result.usage + work.attempt.details.paid
            return cast(T, result.model_copy(update={"usage": usage, "seconds": self._seconds(work)}))
        return result

    def _adopt(self, info: activity.Info) -> Work[Any] | None:
        if work := self._adoptable.find(info):
            work.attempt.details.skipped = max(work.attempt.details.skipped, info.attempt - work.attempt.number)
        return work

    def _begin(
        self, info: activity.Info, details: HeartbeatDetails, action: Callable[[Attempt], Awaitable[T]]
    ) -> Work[T]:
        attempt = Attempt(info.attempt - details.skipped, details, self._runtime.agent.timing.retry)
        work = Work(attempt, asyncio.ensure_future(action(attempt)), info, self._active_clock())
        work.task.add_done_callback(lambda _: setattr(work, "ended", self._active_clock()))
        self._adoptable.add(work)
        return work

    async def _keep_beating(
        self, work: Work[Any], info: activity.Info, told: HeartbeatDetails, may_abandon: bool
    ) -> None:
        """Between the beats that its timeout asks for, it beats only for news."""
        told_at, patience = time.monotonic(), self._runtime.agent.timing.heartbeat
        while timeout := info.heartbeat_timeout:  # A local activity has none.
            slept_at, pause = time.monotonic(), min(timeout.total_seconds(), patience) / _BEATS_A_TIMEOUT
            is_woken = await self._interruptions.sleep(info.workflow_run_id, pause)
            is_due = (now := time.monotonic()) + pause - told_at > timeout.total_seconds() / _BEATS_A_TIMEOUT
            may_be_given_up = now - slept_at > patience
            if is_woken or is_due or may_be_given_up or told != work.attempt.details:
                self._beat(work)
                told, told_at = work.attempt.details.model_copy(), now
            # Someone at a terminal is waiting to leave, and a request to a model can simply be made again.
            if may_abandon and self._runtime.in_foreground and self._runtime.claimed_calls.draining:
                work.task.cancel()

    def _beat(self, work: Work[Any], extra_seconds: float = 0) -> None:
        outage = self._runtime.store.database.outage
        activity.heartbeat(
            work.attempt.details.model_copy(update={"seconds": self._seconds(work) + extra_seconds, "outage": outage})
        )

    def _seconds(self, work: Work[Any]) -> float:
        return round(work.attempt.details.seconds + max(0, (work.ended or self._active_clock()) - work.started), 2)

    def _active_clock(self) -> float:
        """Stands still while the store is down, which is not the run's time."""
        return time.monotonic() - self._runtime.store.database.outage_seconds

    async def _watch(self, work: Work[T]) -> T:
        """The work's result. Cancelling this ends the work, unless a retry may want it."""
        work.watchers += 1
        try:
            return await asyncio.shield(work.task)
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            if why and (why.timed_out or why.not_found) and not activity.info().is_local:
                raise
            work.attempt.is_interrupted = bool(why and why.cancel_requested)
            work.task.cancel()
            return await work.task
        finally:
            work.watchers -= 1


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
        return cast(T, cast(ActivityResult, when_cancelled).model_copy(update={"hold": reached.hold}))
    except StoreBehind as error:
        await rewind(activity.client(), runtime.store, await in_thread(runtime.store.runs.get, error.args[0]))
        raise Retry(BEHIND, _STUCK_PAUSE_SECONDS) from None
    except (Retry, ApplicationError):
        raise
    except Exception as error:
        # Nothing can go on without this activity. The run stays open, says why, and a mended worker picks it up.
        cause = runtime.secrets.scrub(_cause(runtime, error))
        logger.error(cause, run=activity.info().workflow_id, exc_info=not isinstance(error, UnknownRun))
        if isinstance(error, UnknownRun):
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
