"""Work that outlives the attempt which began it, so that a retry on this worker does not do it again.

Under load an attempt can time out without the worker's knowing, and Temporal then refuses its result. So a result is
kept until it is certain that no retry will come for it.
"""

import asyncio
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from temporalio import activity
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.service import RPCError, RPCStatusCode

from perdure.engine.attempt import Attempt
from perdure.hosting.connection import RPC_TIMEOUT

T = TypeVar("T")
_UNFINISHED_SECONDS = 3
_FINISHED_SECONDS = 30
"""The first pauses before Temporal is asked whether work is still wanted. They double, since it may be overloaded."""
_MAX_PAUSE_SECONDS = 60
_MAX_QUESTIONS = 120
_BESIDE_OTHERS = ("run_call", "mark_halt")
"""Any other activity starts only when the workflow has the results of all before it."""


@dataclass
class Work(Generic[T]):
    attempt: Attempt
    task: "asyncio.Task[T]"
    info: activity.Info
    started: float
    ended: float | None = None
    watchers: int = 0
    expiry: asyncio.Task[None] | None = None


class Adoptable:
    def __init__(self) -> None:
        self._by_execution: dict[str | None, dict[str, Work[Any]]] = {}

    def find(self, info: activity.Info) -> Work[Any] | None:
        """The work of this activity, if an earlier attempt began it here."""
        return self._by_execution.get(info.workflow_run_id, {}).get(info.activity_id)

    def add(self, work: Work[Any]) -> None:
        info = work.info
        if info.activity_type not in _BESIDE_OTHERS:
            for earlier in list(self._by_execution.get(info.workflow_run_id, {}).values()):
                if earlier.task.done() and earlier.info.scheduled_time < info.scheduled_time:
                    self._drop(earlier)
        if not info.is_local:
            self._by_execution.setdefault(info.workflow_run_id, {})[info.activity_id] = work
            work.task.add_done_callback(lambda _: self._drop_if_failed(work))

    def keep_while_wanted(self, work: Work[Any]) -> None:
        """For the end of an attempt. Its retry can queue for minutes."""
        if work.expiry:
            work.expiry.cancel()
        if self.find(work.info) is work:
            work.expiry = asyncio.create_task(self._expire(work))

    async def _expire(self, work: Work[Any]) -> None:
        pause = _FINISHED_SECONDS if work.task.done() else _UNFINISHED_SECONDS
        for _ in range(_MAX_QUESTIONS):
            await asyncio.sleep(pause)
            if work.watchers or not await _retry_may_come(work.info):
                break
            pause = min(2 * pause, _MAX_PAUSE_SECONDS)
        if not work.watchers:
            work.task.cancel()
            self._drop(work)

    def _drop_if_failed(self, work: Work[Any]) -> None:
        if work.task.cancelled() or work.task.exception():
            self._drop(work)

    def _drop(self, work: Work[Any]) -> None:
        if self.find(info := work.info) is work:
            del self._by_execution[info.workflow_run_id][info.activity_id]
            if not self._by_execution[info.workflow_run_id]:
                del self._by_execution[info.workflow_run_id]
        if work.expiry:
            work.expiry.cancel()


async def _retry_may_come(info: activity.Info) -> bool:
    """Whether the activity still waits for a worker, or is on its way to this one, or Temporal cannot say."""
    client = activity.client()
    workflow = client.get_workflow_handle(str(info.workflow_id), run_id=info.workflow_run_id)
    try:
        described = await workflow.describe(rpc_timeout=RPC_TIMEOUT)
    except RPCError as error:
        return error.status != RPCStatusCode.NOT_FOUND
    return not described.close_time and any(
        each.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        or each.last_worker_identity == client.identity
        for each in described.raw_description.pending_activities
        if each.activity_id == info.activity_id
    )
