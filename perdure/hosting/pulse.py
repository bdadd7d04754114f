"""A worker's pulse: one write in the store says that all its attempts are alive, so their heartbeats can be rare.

Whoever sees a pulse stop fails that worker's attempts, and Temporal starts them again at once.
"""

import asyncio
import threading
import time
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress

from temporalio.api.enums.v1 import PendingActivityState
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.client import AsyncActivityCancelledError, Client, WorkflowExecutionDescription
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError
from temporalio.worker import PatchActivationInput

from perdure.log import logger
from perdure.protocol.patches import Patch
from perdure.store import Store
from perdure.store.database import StoreUnavailable
from perdure.store.schema import TooOld
from perdure.store.workers import Heard, Other, Station
from perdure.threads import in_thread

from .connection import RPC_TIMEOUT
from .pending import context_of, heartbeat_details

LOST = "The worker was lost."
_PULSES_A_PATIENCE = 4
_MAX_PAUSE_SECONDS = 2
_RUNS_AT_ONCE = 16
_POLLS = 5
"""That a worker has open on a queue."""
_RETRY_SECONDS = 0.5


class Pulse:
    """It has a thread of its own, so that a worker which is only busy does not look dead."""

    def __init__(self, store: Store, temporal: Callable[[], Client], full: Callable[[], Collection[str]]) -> None:
        self._store, self._temporal, self._full = store, temporal, full
        self._heard, self._ended = Heard(frozenset(), [], 0, 0), threading.Event()
        self._looks: set[asyncio.Task[None]] = set()

    def allows(self, patch: PatchActivationInput) -> bool:
        """A patch that is not Perdure's is some plugin's own affair."""
        return patch.patch_id in self._heard.patches or patch.patch_id not in set(Patch)

    @asynccontextmanager
    async def beating(self, stations: Sequence[Station]) -> AsyncIterator[None]:
        """The block is cancelled with `TooOld` if newer workers move on while this one is frozen or cut off."""
        self._heard = await in_thread(self._store.workers.join, stations)
        if waiting := sorted(set(Patch) - self._heard.patches):
            logger.info("new moves wait until the older workers are gone", moves=waiting)
        loop, block, refusals = asyncio.get_running_loop(), asyncio.current_task(), list[TooOld]()
        assert block

        def beat() -> None:
            try:
                self._keep_beating(stations, loop)
            except TooOld as refusal:
                refusals.append(refusal)
                loop.call_soon_threadsafe(lambda: self._ended.is_set() or block.cancel())

        (thread := threading.Thread(target=beat, name="perdure-pulse", daemon=True)).start()
        try:
            yield
        except asyncio.CancelledError:
            if refusals and not block.uncancel():
                raise refusals[0] from None
            raise
        finally:
            self._ended.set()
            for look in self._looks:
                look.cancel()
            await in_thread(thread.join, 1)

    def _keep_beating(self, stations: Sequence[Station], loop: asyncio.AbstractEventLoop) -> None:
        patience = min(each.patience for each in stations)
        pause = min(patience / _PULSES_A_PATIENCE, _MAX_PAUSE_SECONDS)
        while True:
            wake_at, heard = time.time() + pause, self._heard
            with _surviving():
                for other in heard.others:
                    # What silenced this worker, such as an outage of the store, may have silenced the other too.
                    if (at := max(other.look_at, heard.steady_since + other.station.patience)) > heard.at:
                        wake_at = min(wake_at, at)
                    elif other.station.cluster == stations[0].cluster and self._store.workers.take_look(other):
                        loop.call_soon_threadsafe(self._begin_look, other)
            if self._ended.wait(wake_at - time.time()):
                return
            with _surviving():
                self._heard = self._store.workers.pulse(stations, self._full(), heard)
            if self._heard is heard:  # A look that is due must not make it try without a pause.
                self._ended.wait(pause)

    def _begin_look(self, dead: Other) -> None:
        if not self._ended.is_set():
            self._looks.add(look := asyncio.create_task(fail_attempts(self._store, self._temporal(), dead)))
            look.add_done_callback(self._looks.discard)


@contextmanager
def _surviving() -> Iterator[None]:
    """A worker whose pulse had stopped would have its attempts failed again and again."""
    try:
        yield
    except TooOld:
        raise
    except Exception as error:
        logger.error("pulse failed", cause=repr(error), exc_info=not isinstance(error, StoreUnavailable))


async def fail_attempts(store: Store, temporal: Client, dead: Other) -> None:
    """Temporal is asked which they are, since the worker may have died before it could note one anywhere."""

    async def fail_those_of(run_id: str) -> None:
        # The polls of a frozen worker are still open, and each may swallow one retry.
        for _ in range(1 + _POLLS):
            async with at_once:
                if not await _fail_in(temporal, run_id, dead):
                    return
            await asyncio.sleep(_RETRY_SECONDS)

    at_once = asyncio.Semaphore(_RUNS_AT_ONCE)
    with suppress(StoreUnavailable):
        await asyncio.gather(*map(fail_those_of, await in_thread(store.runs.maybe_at_work, dead.station.queue)))


async def _fail_in(temporal: Client, run_id: str, dead: Other) -> bool:
    """Whether it found any."""
    found = False
    with suppress(RPCError):  # A later look has it, or the attempt's own timeout.
        run = await temporal.get_workflow_handle(run_id).describe(rpc_timeout=RPC_TIMEOUT)
        for each in run.raw_description.pending_activities:
            is_started = each.state != PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
            if is_started and each.last_worker_identity == dead.station.identity:
                found |= await _fail(temporal, run, each, dead)
    return found


async def _fail(temporal: Client, run: WorkflowExecutionDescription, pending: PendingActivityInfo, dead: Other) -> bool:
    details = await heartbeat_details(temporal, run, pending)
    if details.outage and pending.last_heartbeat_time.seconds > time.time() - dead.station.patience:
        return False  # It lives, and is cut off from the store.
    attempt = temporal.get_async_activity_handle(workflow_id=run.id, run_id=run.run_id, activity_id=pending.activity_id)
    attempt = attempt.with_context(context_of(temporal, run.id, run.workflow_type, pending.activity_id))
    if pending.last_started_time.ToMilliseconds() / 1000 > dead.lapse:  # So nothing was sent, and nothing is owed.
        details.skipped += 1
        with suppress(AsyncActivityCancelledError):  # A failure by id cannot carry details.
            await attempt.heartbeat(details, rpc_timeout=RPC_TIMEOUT)
    await attempt.fail(ApplicationError(LOST, type="WorkerLost"), rpc_timeout=RPC_TIMEOUT)
    logger.warning("attempt lost", run=run.id, activity=pending.activity_type.name, worker=dead.station.identity)
    return True
