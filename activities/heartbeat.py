"""What every activity needs from Temporal: heartbeats, the count of attempts, retries and cancellation."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import TypeVar

import structlog
from temporalio import activity
from temporalio.exceptions import ApplicationError

from perdure.engine.attempt import Attempt, HeartbeatDetails, Retry
from perdure.engine.runtime import AgentRuntime
from perdure.protocol.activities import ActivityResult
from perdure.store.database import SchemaTooNew
from perdure.store.runs import UnknownRun

T = TypeVar("T")
BEAT_SECONDS = 0.3
_SLOWEST_BEAT_SECONDS = 1.3
_BEATS_A_SECOND = 20
_STUCK_PAUSE_SECONDS = 2
_NOT_HERE = (UnknownRun, SchemaTooNew)


class Heartbeats:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime = runtime
        self._running = 0

    async def run_attempt(self, work: Callable[[Attempt], Awaitable[T]], when_cancelled: T | None = None) -> T:
        """Do the work as this attempt of the activity. A `Done` is given its cost and its duration."""
        runtime, info, started = self._runtime, activity.info(), self._active_clock()
        details = (
            HeartbeatDetails.model_validate(info.heartbeat_details[0]) if info.heartbeat_details else HeartbeatDetails()
        )
        attempt = Attempt(info.attempt - details.skipped, details, runtime.agent.timing.retry)

        def seconds() -> float:
            return round(details.seconds + max(0, self._active_clock() - started), 2)

        def beat(extra_seconds: float = 0) -> None:
            activity.heartbeat(details.model_copy(update={"seconds": seconds() + extra_seconds}))

        async def keep_beating() -> None:
            while True:
                await asyncio.sleep(self._beat_seconds(info.heartbeat_timeout))
                beat()
                # Someone at a terminal is waiting to leave, and a request to a model can simply be made again.
                if runtime.in_foreground and runtime.claimed_calls.draining and when_cancelled is not None and working:
                    working.cancel()

        working, beating = asyncio.current_task(), asyncio.create_task(keep_beating())
        self._running += 1
        try:
            result = await _or_retry(runtime, work, attempt, when_cancelled)
        except Retry as retry:
            beat(retry.delay_seconds)
            delay = timedelta(seconds=retry.delay_seconds)
            raise ApplicationError(str(retry), type="Retry", next_retry_delay=delay) from None
        finally:
            self._running -= 1
            beating.cancel()
        if isinstance(result, ActivityResult):
            result.usage, result.seconds = result.usage + details.paid, seconds()
        return result

    def _active_clock(self) -> float:
        """Stands still while the store is down, which is not the run's time."""
        return time.monotonic() - self._runtime.store.database.outage_seconds

    def _beat_seconds(self, timeout: timedelta | None) -> float:
        """A stop travels by heartbeat, but each one is a write in Temporal, so a busy worker spaces them out."""
        slowest = min(_SLOWEST_BEAT_SECONDS, timeout.total_seconds() / 3) if timeout else _SLOWEST_BEAT_SECONDS
        return min(slowest, max(BEAT_SECONDS, self._running / _BEATS_A_SECOND))


async def _or_retry(
    runtime: AgentRuntime, work: Callable[[Attempt], Awaitable[T]], attempt: Attempt, when_cancelled: T | None
) -> T:
    try:
        return await work(attempt)
    except asyncio.CancelledError:
        why = activity.cancellation_details()
        if why and why.cancel_requested and when_cancelled is not None:
            return when_cancelled  # A result rather than a cancellation, so that what was spent gets charged.
        if runtime.claimed_calls.draining:
            raise attempt.pass_on("The worker shut down.", 0.1) from None
        raise
    except (Retry, ApplicationError):
        raise
    except Exception as error:
        # Nothing can go on without this activity. The run stays open, says why, and a mended worker picks it up.
        cause = runtime.secrets.scrub(_cause(runtime, error))
        structlog.get_logger().error(cause, run=activity.info().workflow_id, exc_info=not isinstance(error, _NOT_HERE))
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
