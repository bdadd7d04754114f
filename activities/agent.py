"""The activities of one agent. Each docstring says what a second execution does."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from temporalio import activity
from temporalio.exceptions import ApplicationError

from perdure.engine import ask_model, compact, open_run, review, run_call, save, summarise
from perdure.engine.attempt import Attempt
from perdure.engine.runtime import Runner
from perdure.errors import PerdureError
from perdure.protocol import activities as jobs
from perdure.protocol.state import RunState
from perdure.protocol.status import RunStatus
from perdure.store.database import SchemaTooNew

from .heartbeat import Edge


class AgentActivities:
    def __init__(self, runner: Runner, searchable: bool) -> None:
        self._runner, self._searchable, self._attend = runner, searchable, Edge(runner).attend

    def all(self) -> list[Callable[..., Any]]:
        return [getattr(self, name) for name in vars(type(self)) if not name.startswith("_") and name != "all"]

    @activity.defn
    async def open_run(self, job: jobs.Open) -> RunState:
        """Finds the row that the first made, and writes the run's first node afresh, unless it has moved on."""
        info = activity.info()

        async def work(_: Attempt) -> RunState:
            try:
                return await open_run.open_run(
                    self._runner, job, str(info.workflow_id), info.task_queue, self._searchable
                )
            except SchemaTooNew:
                raise
            except PerdureError as error:
                raise ApplicationError(str(error), type=jobs.BAD_INPUT, non_retryable=True) from None

        return await self._attend(work)

    @activity.defn
    async def ask_model(self, job: jobs.Ask) -> jobs.Asked:
        """Asks again and pays again. The reply that the workflow does not get is a dead end in the chain."""
        return await self._attend(partial(ask_model.ask_model, self._runner, job), jobs.Asked(verdict="nothing"))

    @activity.defn
    async def compact(self, job: jobs.Compact) -> jobs.Done:
        """Summarises again, from the same head."""
        return await self._attend(partial(compact.compact, self._runner, job), jobs.Done())

    @activity.defn
    async def review(self, job: jobs.Review) -> jobs.Reviewed:
        """Reviews again, and runs the agent's checks again."""
        return await self._attend(partial(review.review, self._runner, job), jobs.Reviewed())

    @activity.defn
    async def summarise(self, job: jobs.Summarise) -> jobs.Summarised:
        """Writes the summary from the record, since only one request was set aside."""
        return await self._attend(partial(summarise.summarise, self._runner, job), jobs.Summarised())

    @activity.defn
    async def vet_call(self, job: jobs.RunCall) -> jobs.Called:
        """Gives the same verdict."""
        return await self._attend(lambda _: run_call.vet_call(self._runner, job))

    @activity.defn
    async def run_call(self, job: jobs.RunCall) -> jobs.Called:
        """Runs a read again. For a claimed call, returns its result, waits for it, or finds out what became of it."""
        return await self._attend(partial(run_call.run_call, self._runner, job))

    @activity.defn
    async def quick_read(self, job: jobs.RunCall) -> jobs.Called:
        """A local activity. It declines, and leaves the call to `run_call`."""
        return await self._attend(partial(run_call.run_call, self._runner, job, mode="quick"))

    @activity.defn
    async def end_call(self, job: jobs.RunCall) -> jobs.Called:
        """Finds the call ended."""
        return await self._attend(partial(run_call.run_call, self._runner, job, mode="end"))

    @activity.defn
    async def collect_child(self, job: jobs.RunCall) -> jobs.Called:
        """Reads the same answer."""
        return await self._attend(lambda _: run_call.collect_child(self._runner, job))

    @activity.defn
    async def save(self, job: jobs.Save) -> jobs.Done:
        """Writes the same again, unless something later is there."""
        return await self._attend(lambda _: save.save(self._runner, job))

    @activity.defn
    async def mark_halt(self, job: jobs.Mark) -> None:
        """Sets or lifts the same mark. One that is left behind is cleared when an activity runs into it."""
        runs = self._runner.store.runs
        mark = partial(runs.lift, job.uid, job.signal.id) if job.lift else partial(runs.halt, [job.uid], job.signal)
        await self._attend(lambda _: asyncio.to_thread(mark))

    @activity.defn
    async def notify(self, status: RunStatus) -> None:
        """Posts again, so a receiver may hear of one wait twice."""
        await save.notify(self._runner, status)
