"""Telling the store where a run stands, at each wait and at its end."""

from perdure.context import turns
from perdure.masking import mask
from perdure.protocol.activities import Saved, SaveInput
from perdure.protocol.status import add_not_done
from perdure.store.runs import RunContext
from perdure.telemetry import Attributes
from perdure.threads import in_thread
from perdure.toolsets.memory import QUESTION_CHARS

from .not_done import not_done_in
from .pending import fill_in
from .runtime import AgentRuntime


async def save(runtime: AgentRuntime, job: SaveInput) -> Saved:
    runs, status = runtime.store.runs, job.status

    def write() -> RunContext:
        if status.pending:
            row, calls = runs.get(job.at.uid), {call.id: call for call in job.state.calls}
            transcripts = runtime.store.objects.transcripts(row.family)
            workspace = runtime.agent.workspace_of(row.origin)
            for pending in status.pending:
                tool = runtime.toolbox.tools.get(pending.tool)
                fill_in(pending, calls[pending.call], tool, transcripts, workspace, runtime.secrets)
        if status.finished:
            add_not_done(status, not_done_in(runtime, job.at))
        return runs.save(job.at, job.state, status, None, job.is_news)

    run = await in_thread(write)
    if run.is_late:
        return Saved(head=run.head)
    if job.state.uses_events:
        await in_thread(runtime.store.events.keep_waiting, run.uid, [call.id for call in job.state.calls])
    if status.finished:
        await runtime.toolbox.end_run(run)
    is_sound = status.status == "completed" and status.verified is not False and run.mode == "real"
    if is_sound and runtime.toolbox.memory and not run.depth:
        said = turns.said_in_turn(await in_thread(run.transcripts.entries, run.head))
        question = turns.question_of([mask(runtime.secrets.scrub(text)) for text in said], QUESTION_CHARS)
        await runtime.toolbox.memory.of(run).keep_run(question, status.answer or "")
    if status.finished and runtime.telemetry.is_on:
        about: Attributes = {"gen_ai.conversation.id": run.id, "perdure.status": status.status}
        about |= {"error.type": status.status} if status.status == "failed" else {}
        runtime.telemetry.root(run.uid, status.agent, (await in_thread(runs.get, run.uid)).created_at, about)
    heard_of = runtime.agent.notify_on(is_child=run.depth > 0)
    notify_on = None if heard_of == job.state.rules.notify_on else heard_of
    return Saved(head=run.head, notify_on=notify_on, not_done=status.not_done)
