"""The activity of a schedule's firing, which asks Temporal what is due."""

from datetime import UTC, datetime, timedelta

from temporalio import activity
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest
from temporalio.service import RPCError, RPCStatusCode

from perdure.engine.attempt import Attempt, Retry
from perdure.engine.fire import BEHIND, RETIMED, Due, decide, orders
from perdure.engine.runtime import AgentRuntime
from perdure.hosting.connection import RPC_TIMEOUT, is_open, unless_gone
from perdure.hosting.timetable import Timetable
from perdure.log import logger
from perdure.protocol.firings import NOT_STORED, Fired, FireInput, Handover, ScheduleRef, alarm
from perdure.protocol.state import WORKFLOW
from perdure.protocol.status import moment
from perdure.store.runs import UnknownRun
from perdure.threads import in_thread

from .heartbeat import Heartbeats

_PAUSE_SECONDS = 0.5
_LOOKS = 20
_CLOCK_SLACK = timedelta(seconds=5)


class ScheduleActivities:
    def __init__(self, runtime: AgentRuntime) -> None:
        self._runtime, self._run_attempt = runtime, Heartbeats(runtime).run_attempt

    @activity.defn
    async def fire(self, job: FireInput) -> Fired:
        """A second execution finds what the first recorded, and gives the same orders."""

        async def work(attempt: Attempt) -> Fired:
            try:
                return await self._fire(job)
            except RPCError as error:
                if error.status == RPCStatusCode.NOT_FOUND and attempt.number > _LOOKS:
                    return Fired()  # The schedule was deleted with Temporal's own tools.
                raise Retry(f"Temporal did not answer: {error.message}", _PAUSE_SECONDS) from None

        return await self._run_attempt(work)

    async def _fire(self, job: FireInput) -> Fired:
        store, client, source = self._runtime.store, activity.client(), str(activity.info().workflow_id)
        if job.schedule.store != store.database.id:
            raise UnknownRun(job.schedule.uid)
        schedule = await in_thread(store.schedules.find, job.schedule.name)
        if not schedule or schedule.uid != job.schedule.uid:
            return await _without_task(job)
        timetable = Timetable(client, store.database.id, schedule)
        described = await timetable.handle.describe(rpc_timeout=RPC_TIMEOUT)
        # Read after the schedule, so that an earlier attempt's late write is seen here or fails the one below.
        if not (rows := await in_thread(store.schedules.firings, schedule.uid, 1, source)):
            due = await _due(job, timetable, schedule.progress, described.schedule.state.paused)
            if self._runtime.is_open_to_all and not await in_thread(store.seals.has, schedule.uid, source):
                if not due.is_listed or job.at > activity.info().started_time + _CLOCK_SLACK:
                    logger.warning("A firing from Temporal's own tools does not count here.", schedule=schedule.name)
                    return Fired()
                due.refusal = RETIMED * timetable.has_other_times(described)
            if not due.times:
                return Fired()
            if await timetable.is_ahead(described):
                if await in_thread(store.schedules.find, schedule.name) != schedule:
                    raise Retry("An edit came between.", _PAUSE_SECONDS)
                due.refusal = BEHIND
            rows, progress = decide(schedule.name, schedule.progress, due)
            if not await in_thread(store.schedules.record, schedule, rows, progress):
                raise Retry("Another firing came between.", _PAUSE_SECONDS)
            if skipped := [row.skipped for row in rows if row.skipped]:
                logger.warning("firings skipped", schedule=schedule.name, count=len(skipped), cause=skipped[-1])
        following = next((at for at in timetable.due(described.info.next_action_times) if at > rows[-1].at), None)
        return await in_thread(orders, self._runtime, schedule, rows[-1], following)


async def _without_task(job: FireInput) -> Fired:
    """A removal begins in Temporal. So a schedule that is still there was not removed, but lost from the store."""
    with unless_gone():
        await activity.client().get_schedule_handle(job.schedule.temporal_id).describe(rpc_timeout=RPC_TIMEOUT)
        logger.error("schedule cannot fire", schedule=job.schedule.name, cause=NOT_STORED)
        return Fired(notice=alarm(job.schedule, NOT_STORED, job.at))
    return Fired()


async def _due(job: FireInput, timetable: Timetable, progress: Handover, is_paused: bool) -> Due:
    info = activity.info()
    due = Due(str(info.workflow_id), max(info.started_time, job.at), [moment(job.at.timestamp())], job.by_hand)
    if not job.by_hand:
        times = await _times(job.schedule.temporal_id, job.at - timedelta(seconds=1), due.now)
        if job.at in times:  # Else it was triggered from Temporal's own tools.
            due.times, due.is_paused, due.is_listed = timetable.due(times), is_paused, True
        due.times = [at for at in due.times if not progress.through or at > progress.through]
    due.open_run = await _open_run(job.schedule, progress)
    return due


async def _open_run(schedule: ScheduleRef, progress: Handover) -> str | None:
    client = activity.client()
    # The starter first: once it has ended, its run is there to be found.
    if await is_open(client, progress.starter) or await is_open(client, progress.run):
        return progress.run
    # A store that was restored does not know the latest run.
    query = f"WorkflowType = '{WORKFLOW}' AND ExecutionStatus = 'Running'"
    query += f" AND ParentWorkflowId STARTS_WITH '{schedule.temporal_id}-'"
    async for listed in client.list_workflows(query, rpc_timeout=RPC_TIMEOUT):
        if await is_open(client, listed.id):
            return listed.id
    return None


async def _times(schedule_id: str, after: datetime, until: datetime) -> list[datetime]:
    """Temporal gives them a page at a time."""
    client, times = activity.client(), [after]
    while times[-1] < until:
        request = ListScheduleMatchingTimesRequest(namespace=client.namespace, schedule_id=schedule_id)
        request.start_time.FromDatetime(times[-1])
        request.end_time.FromDatetime(until)
        page = await client.workflow_service.list_schedule_matching_times(request, timeout=RPC_TIMEOUT)
        if not page.start_time:
            break
        times += [at.ToDatetime(UTC) for at in page.start_time]
    return times[1:]
