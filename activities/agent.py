"""The activities of one agent. The work of each is in `perdure/engine/`, under its name.

Each docstring says what a second execution does.
"""

from functools import partial

from temporalio import activity
from temporalio.exceptions import ApplicationError

from perdure.engine.applying.pick_call import pick_call
from perdure.engine.asking.ask_model import ask_model
from perdure.engine.asking.compact import compact
from perdure.engine.asking.summarise import summarise
from perdure.engine.attempt import Attempt
from perdure.engine.calls.collect_child import collect_child
from perdure.engine.calls.run_call import end_call, run_call
from perdure.engine.calls.vet_call import vet_call
from perdure.engine.open_run import open_run
from perdure.engine.review.review import review
from perdure.engine.runtime import AgentRuntime
from perdure.engine.save import save
from perdure.errors import PerdureError
from perdure.protocol import activities as jobs
from perdure.protocol.state import RunState
from perdure.threads import in_thread

from .heartbeat import Heartbeats


class AgentActivities:
    def __init__(self, runtime: AgentRuntime, searchable: bool) -> None:
        self._runtime, self._searchable, self._run_attempt = runtime, searchable, Heartbeats(runtime).run_attempt

    @activity.defn
    async def open_run(self, job: jobs.OpenInput) -> RunState:
        """Finds the row that the first made, and writes the run's first node afresh, unless it has moved on."""
        info = activity.info()

        async def work(_: Attempt) -> RunState:
            try:
                return await open_run(self._runtime, job, str(info.workflow_id), info.task_queue, self._searchable)
            except PerdureError as error:
                raise ApplicationError(str(error), type=jobs.BAD_INPUT, non_retryable=True) from None

        return await self._run_attempt(work)

    @activity.defn
    async def ask_model(self, job: jobs.AskInput) -> jobs.AskResult:
        """Asks again and pays again. The reply that the workflow does not get is a dead end in the chain."""
        return await self._run_attempt(partial(ask_model, self._runtime, job), jobs.AskResult(verdict="nothing"))

    @activity.defn
    async def pick_call(self, job: jobs.PickInput) -> jobs.Picked:
        """Picks the same call, or checks again. It makes none."""
        return await self._run_attempt(lambda _: pick_call(self._runtime, job))

    @activity.defn
    async def compact(self, job: jobs.CompactInput) -> jobs.ActivityResult:
        """Summarises again, from the same head."""
        return await self._run_attempt(partial(compact, self._runtime, job), jobs.ActivityResult())

    @activity.defn
    async def review(self, job: jobs.ReviewInput) -> jobs.ReviewResult:
        """Reviews again, and runs the agent's checks again."""
        return await self._run_attempt(partial(review, self._runtime, job), jobs.ReviewResult())

    @activity.defn
    async def summarise(self, job: jobs.SummariseInput) -> jobs.SummaryResult:
        """Writes the summary from the record, since only one request was set aside."""
        return await self._run_attempt(partial(summarise, self._runtime, job), jobs.SummaryResult())

    @activity.defn
    async def vet_call(self, job: jobs.CallInput) -> jobs.CallOutcome:
        """Gives the same verdict."""
        return await self._run_attempt(lambda _: vet_call(self._runtime, job))

    @activity.defn
    async def run_call(self, job: jobs.CallInput) -> jobs.CallOutcome:
        """Runs a read again. For a claimed call, returns its result, waits for it, or finds out what became of it."""
        return await self._run_attempt(partial(run_call, self._runtime, job))

    @activity.defn
    async def quick_read(self, job: jobs.CallInput) -> jobs.CallOutcome:
        """Always declines. A worker replays a release's local activity only if it has one of this name."""
        return jobs.CallOutcome(verdict="nothing")

    @activity.defn
    async def end_call(self, job: jobs.CallInput) -> jobs.CallOutcome:
        """Finds the call ended."""
        return await self._run_attempt(partial(end_call, self._runtime, job))

    @activity.defn
    async def collect_child(self, job: jobs.CallInput) -> jobs.CallOutcome:
        """Reads the same answer."""
        return await self._run_attempt(lambda _: collect_child(self._runtime, job))

    @activity.defn
    async def save(self, job: jobs.SaveInput) -> jobs.Saved:
        """Writes the same again, unless something later is there."""
        return await self._run_attempt(lambda _: save(self._runtime, job))

    @activity.defn
    async def vouch(self, job: jobs.VouchInput) -> bool:
        """Gives the same verdict."""
        runtime = self._runtime

        def is_sealed() -> bool:
            # A worker with another store must leave the verdict to one that has the run.
            runtime.store.runs.get(job.uid)
            return runtime.store.seals.has(job.uid, job.seal, *[f"id {job.signal_id}"] * (not job.has_roles))

        return not (runtime.is_open_to_all or job.has_roles) or await self._run_attempt(lambda _: in_thread(is_sealed))

    @activity.defn
    async def mark_halt(self, job: jobs.MarkInput) -> None:
        """Sets or lifts the same mark. One that is left behind is cleared when an activity runs into it."""
        runs = self._runtime.store.runs
        mark = partial(runs.lift, job.uid, job.signal.id) if job.lift else partial(runs.halt, [job.uid], job.signal)
        await self._run_attempt(lambda _: in_thread(mark))

    @activity.defn
    async def mark_interrupted(self) -> None:
        """Sets the same mark, which lapses by itself."""
        await in_thread(self._runtime.store.rates.mark_interrupted, str(activity.info().workflow_run_id))
