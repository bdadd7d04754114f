"""Looks out for what no workflow can tell of: a run that Temporal ended, and a store and a Temporal that differ."""

import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from temporalio.client import Client, WorkflowExecution
from temporalio.client import WorkflowExecutionStatus as Closed
from temporalio.common import WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError

from perdure.agent import Agent
from perdure.log import logger
from perdure.protocol.firings import NOT_IN_TEMPORAL, alarm
from perdure.protocol.notices import NOTICE_LIFETIME, NOTIFICATION, Notice, notice_of
from perdure.protocol.state import WORKFLOW
from perdure.protocol.status import RunStatus, end_from_outside
from perdure.store import Store
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .connection import RPC_TIMEOUT, literal, unless_gone
from .restored import rewind_if_behind
from .timetable import Timetable
from .workflow_start import is_of_another_store

_LIST_LAG = timedelta(seconds=30)
_SCHEDULES_SECONDS = 300
_CHECKS_A_LOOK = 200


class Lookout:
    """For one agent's queue. Every worker may look, since a notice's id lets it be sent only once."""

    def __init__(self, store: Store, agent: Agent, queue: str) -> None:
        self._store, self._agent, self._queue = store, agent, queue
        self._since = datetime.fromtimestamp(0, UTC)
        self._schedules_due_at = 0.0
        self._missing = set[str]()
        self._unchecked: list[RunRow] | None = None

    async def look(self, temporal: Client) -> None:
        """Raises `RPCError`, and the next look then covers the same ground."""
        if self._agent.notify or self._agent.slack:
            await self._tell_of_ended_runs(temporal)
        if time.monotonic() >= self._schedules_due_at:
            await self._check_schedules(temporal)
        if self._unchecked is None:
            self._unchecked = await in_thread(self._store.runs.open_on, self._queue)
        for _ in range(min(len(self._unchecked), _CHECKS_A_LOOK)):  # A restore goes with a new start of the workers.
            await rewind_if_behind(temporal, self._store, self._unchecked[-1])
            self._unchecked.pop()

    async def _tell_of_ended_runs(self, temporal: Client) -> None:
        began, queue = datetime.now(UTC), literal(self._queue)
        query = f"WorkflowType = '{WORKFLOW}' AND TaskQueue = {queue} AND CloseTime > '{self._since.isoformat()}'"
        query += " AND ExecutionStatus IN ('Terminated', 'TimedOut')"
        async for ended in temporal.list_workflows(query, rpc_timeout=RPC_TIMEOUT):
            with unless_gone():
                latest = await temporal.get_workflow_handle(ended.id).describe(rpc_timeout=RPC_TIMEOUT)
                is_ours = not await is_of_another_store(latest, self._store)
                if is_ours and latest.run_id == ended.run_id:  # Else it was reset, retried or resumed.
                    await self._tell_of(temporal, ended)
        self._since = began - _LIST_LAG

    async def _tell_of(self, temporal: Client, ended: WorkflowExecution) -> None:
        """The notice holds none of the run's text, which is added from the store when it is sent."""
        row = await in_thread(self._store.runs.find, ended.id)
        if row and row.status.finished and not row.unheard:  # It has told of its own end.
            return
        status = RunStatus(id=ended.id, agent=self._agent.name)
        status.usage = row.status.usage if row else status.usage
        end_from_outside(status, "terminated" if ended.status == Closed.TERMINATED else "timed out", ended.close_time)
        await self._send(temporal, notice_of(status, row.uid if row else "", ended.run_id))

    async def _check_schedules(self, temporal: Client) -> None:
        """One that is being added or removed is missing for a moment, so that counts only if it is seen twice."""
        missing = set[str]()
        for row in await in_thread(self._store.schedules.all):
            if (timetable := Timetable(temporal, self._store.database.id, row)).queue != self._queue:
                continue
            if not (described := await timetable.describe()):
                missing.add(row.uid)
            elif await timetable.is_outdated(described):
                await timetable.update()
            if row.uid in missing & self._missing:
                logger.error("schedule cannot fire", schedule=row.name, cause=NOT_IN_TEMPORAL)
                await self._send(temporal, alarm(timetable.ref, NOT_IN_TEMPORAL, datetime.now(UTC)))
        self._schedules_due_at = time.monotonic() + _SCHEDULES_SECONDS * (missing <= self._missing)
        self._missing = missing

    async def _send(self, temporal: Client, notice: Notice) -> None:
        if notice.event in self._agent.notify_on(is_child=False):
            with suppress(WorkflowAlreadyStartedError):
                await temporal.start_workflow(
                    NOTIFICATION,
                    notice,
                    id=notice.id,
                    id_reuse_policy=WorkflowIDReusePolicy.REJECT_DUPLICATE,
                    task_queue=self._queue,
                    execution_timeout=NOTICE_LIFETIME,
                    rpc_timeout=RPC_TIMEOUT,
                )
