"""What an operator watches. The gauges come from the store and Temporal, so a queue's workers all give the same."""

import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.common import MetricMeter

from perdure.agent import Agent
from perdure.protocol.notices import NOTIFICATION
from perdure.protocol.waits import WAITS
from perdure.store import Store, gauges
from perdure.store.pools import day_pool
from perdure.threads import in_thread

from .connection import RPC_TIMEOUT, is_open, literal

METRICS = {
    "perdure_waiting_runs": "Runs that wait, by `waiting_for`.",
    "perdure_oldest_wait_seconds": "How long the run that has needed a person longest has waited.",
    "perdure_queued_work": "What no worker has taken yet, by `kind`: `activity`, `workflow` or `delivery`.",
    "perdure_oldest_queued_seconds": "The age of the oldest of those, by `kind`.",
    "perdure_unknown_outcomes": "Calls of the last 24 hours of which nobody knows whether they took effect.",
    "perdure_late_notices": "Notices that are still being tried after five minutes.",
    "perdure_spent_today_usd": "What the agent's runs have spent on models since midnight UTC.",
    "perdure_daily_cap_usd": "Its `usd_per_day`, if it has one.",
    "perdure_notices_given_up_total": "Notices that this worker gave up.",
    "perdure_failed_sweeps_total": "Parts of this worker's rounds that failed. Its log has the causes.",
}
_LATE = timedelta(minutes=5)
_MAX_ENDED_OUTSIDE = 50
_TASKS = {"activity": TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY, "workflow": TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW}


def counter(meter: MetricMeter, name: str) -> Callable[[], None]:
    """Gives what adds one. It starts at zero, or Prometheus would not see the first rise."""
    (made := meter.create_counter(name, METRICS[name])).add(0)
    return lambda: made.add(1)


class Gauges:
    def __init__(self, meter: MetricMeter, store: Store, agent: Agent, queue: str) -> None:
        self._meter, self._store, self._agent, self._queue = meter, store, agent, queue

    async def look(self, temporal: Client) -> None:
        await in_thread(self._read_store)
        self._set("perdure_oldest_wait_seconds", await self._oldest_wait(temporal))
        for kind, task_type in _TASKS.items():
            request = DescribeTaskQueueRequest(namespace=temporal.namespace, task_queue=TaskQueue(name=self._queue))
            request.task_queue_type, request.report_stats = task_type, True
            stats = (await temporal.workflow_service.describe_task_queue(request, timeout=RPC_TIMEOUT)).stats
            self._set_queued(kind, stats.approximate_backlog_count, stats.approximate_backlog_age.ToSeconds())
        query = f"WorkflowType = '{NOTIFICATION}' AND TaskQueue = {literal(self._queue)}"
        query += f" AND ExecutionStatus = 'Running' AND StartTime < '{(datetime.now(UTC) - _LATE).isoformat()}'"
        self._set("perdure_late_notices", (await temporal.count_workflows(query, rpc_timeout=RPC_TIMEOUT)).count)

    def _read_store(self) -> None:
        database, queue = self._store.database, self._queue
        waits = gauges.count_waits(database, queue)
        for reason in WAITS:
            self._set("perdure_waiting_runs", waits[reason], waiting_for=reason)
        self._set("perdure_unknown_outcomes", gauges.count_unknown_outcomes(database, queue))
        number, first = gauges.queued_deliveries(database, queue)
        self._set_queued("delivery", number, time.time() - first if first else 0)
        today = self._store.pools.get(day_pool(self._agent.queue, datetime.now(UTC).date()))
        self._set("perdure_spent_today_usd", today.spent)
        if cap := self._agent.budget.usd_per_day:
            self._set("perdure_daily_cap_usd", cap)

    async def _oldest_wait(self, temporal: Client) -> float:
        """The store does not hear of a run that is terminated in Temporal."""
        for run_id in await in_thread(gauges.longest_waiting, self._store.database, self._queue, _MAX_ENDED_OUTSIDE):
            row = await in_thread(self._store.runs.find, run_id)
            if row and row.status.waiting_since and await is_open(temporal, run_id):
                return time.time() - row.status.waiting_since.timestamp()
        return 0

    def _set_queued(self, kind: str, number: int, age_seconds: float) -> None:
        self._set("perdure_queued_work", number, kind=kind)
        self._set("perdure_oldest_queued_seconds", age_seconds, kind=kind)

    def _set(self, name: str, value: float, **labels: str) -> None:
        self._meter.create_gauge_float(name, METRICS[name]).set(max(0, value), labels)
