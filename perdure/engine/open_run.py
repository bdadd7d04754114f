"""The start of a workflow: a new run, a fork, a child, or a finished run that goes on."""

import time
from contextlib import suppress

from perdure.context import turns
from perdure.errors import PerdureError
from perdure.masking import masked_preview
from perdure.protocol.activities import Cursor, OpenInput
from perdure.protocol.people import trigger_as_sender
from perdure.protocol.state import Call, Ending, Rules, RunInput, RunState
from perdure.protocol.status import RunStatus
from perdure.protocol.transcript import Entry, Happening, Pin, Reply, Result, Said, calls_of
from perdure.protocol.values import Json
from perdure.store.claims import call_key
from perdure.store.runs import RunContext, RunRow, UnknownRun
from perdure.threads import in_thread
from perdure.tools.gate import Vetted
from perdure.tools.running import call_any
from perdure.toolsets.control import plan_at
from perdure.toolsets.deliver import files_at

from .asking.briefing import Briefing
from .last_firing import last_firing
from .own_workspace import make_own_workspace, replace_lost_workspace
from .runtime import AgentRuntime

_NOT_SUBMITTED = (
    "Any user of this machine can reach the embedded server, so a run must be submitted through Perdure. To start runs "
    "with Temporal's own tools, name the server in the worker's TEMPORAL_ADDRESS."
)
_NO_CRON = "A run cannot be a cron workflow of Temporal's. To start one at set times: perdure schedule add"


async def open_run(runtime: AgentRuntime, job: OpenInput, run_id: str, queue: str, searchable: bool) -> RunState:
    """Raises `PerdureError` if the run cannot start, and `UnknownRun` if it lives in another store."""
    runs, given = runtime.store.runs, job.input
    if given.store not in ("", runtime.store.database.id):
        raise UnknownRun(given.uid)
    if job.is_cron:  # Its firings would share their calls' keys.
        raise PerdureError(_NO_CRON)
    given.uid = given.uid or job.execution
    row = await in_thread(_find_or_create, runtime, job, run_id, queue)
    stored = await in_thread(runs.input_of, row.uid)
    if runtime.is_open_to_all:  # Whoever started the workflow, the run is what the store says.
        given = job.input = stored
    rules = _rules(runtime, row, stored, searchable)
    scopes = sorted({*row.scopes.split(), *filter(None, [runtime.agent.memory.label])})
    if row.execution and (row.execution != job.execution or job.is_retry):
        await in_thread(runs.note_opened, row.uid, None, runtime.cluster, scopes)
        row = await in_thread(runs.fence, row.uid, job.order)  # Or a call might start after it has been looked for.
        state = await in_thread(_restore, runtime, row, rules, job.is_retry and not runtime.is_open_to_all)
        state.lost_before = job.order / 1000
        if state.ending and row.mode != "application":
            await replace_lost_workspace(runtime, run := _context_of(runtime, row, state), state, job.execution)
            await _prepare_copy(runtime, run)
            renewed = await Briefing(runtime, run, stored, state).system_prompt()
            state.head = await in_thread(run.transcripts.append, state.head, renewed)
        return state
    await in_thread(runs.note_opened, row.uid, given, runtime.cluster, scopes)
    try:
        return await (_begin_application if row.mode == "application" else _begin)(runtime, job, row, rules)
    except PerdureError as error:
        refused = row.status.model_copy(update={"status": "failed", "detail": str(error), "cause": str(error)})
        await in_thread(runs.refuse, row.uid, refused)
        raise


async def _begin(runtime: AgentRuntime, job: OpenInput, row: RunRow, rules: Rules) -> RunState:
    runs, given, run_id = runtime.store.runs, job.input, row.id
    budget = runtime.agent.budget.amounts() | given.amounts()
    if given.is_specialist:
        own = runtime.agent.budget.amounts()
        budget = {limit: min(amount, own.get(limit, amount)) for limit, amount in budget.items()}
    runtime.agent.check_labels(row.status.labels, row.scopes.split())
    if "usd" in budget or await runtime.caps.total_of(row.family, row.status.labels):
        runtime.require_prices()
    task = masked_preview(runtime.secrets.scrub(given.task), 300) or row.status.task
    state = RunState(id=run_id, uid=row.uid, task=task, rules=rules, budget=budget, head="", order=job.order)
    state.labels, state.started_at = row.status.labels, row.created_at
    transcripts = runtime.store.objects.transcripts(row.family)
    if given.fork:
        state.head, state.step = given.fork.head, given.fork.step
        state.plan = await in_thread(plan_at, transcripts, state.head)
        state.files = await in_thread(files_at, transcripts, state.head)
        state.person_calls = given.fork.person_calls
    await make_own_workspace(runtime, run := _context_of(runtime, row, state), job.execution)
    now, entries = time.time(), await _first(runtime, given, run, state)
    first = [each.model_copy(update={"step": state.step, "at": now}) for each in entries]
    if given.schedule:
        told = await call_any(last_firing, runtime.store, row, given)
        first += [each.model_copy(update={"at": now}) for each in told]
    at = Cursor(uid=row.uid, order=state.order, head=state.head, step=state.step, new=first, spent=state.spent)
    status = RunStatus(id=run_id, agent=rules.agent, task=task, budget=budget, plan=state.plan)
    status.agent_version, status.files = rules.agent_version, state.files
    state.head = (await in_thread(runs.save, at, state, status, job.execution)).head
    return state


async def _begin_application(runtime: AgentRuntime, job: OpenInput, row: RunRow, rules: Rules) -> RunState:
    """It has no budget, since it asks no model. It stands as ended until it is told what to apply."""
    state = RunState(id=row.id, uid=row.uid, task=row.status.task, rules=rules, budget={}, head="", order=job.order)
    state.labels, state.started_at = row.status.labels, row.created_at
    state.ending = Ending(status="stopped", cause="nobody has said what to apply")
    await make_own_workspace(runtime, run := _context_of(runtime, row, state), job.execution)
    await in_thread(_make_workspace, runtime, run)
    task = Said(text=job.input.task, source="task", at=time.time())
    at = Cursor(uid=row.uid, order=state.order, head="", new=[task])
    state.head = (await in_thread(runtime.store.runs.save, at, state, row.status, job.execution)).head
    return state


def _context_of(runtime: AgentRuntime, row: RunRow, state: RunState) -> RunContext:
    transcripts = runtime.store.objects.transcripts(row.family)
    run = RunContext(row.uid, row.id, row.origin, row.depth, transcripts, state.head, state.step, None)
    run.labels, run.scopes, run.mode = row.status.labels, row.scopes.split(), row.mode
    run.submitter = row.submitter
    return run


def _find_or_create(runtime: AgentRuntime, job: OpenInput, run_id: str, queue: str) -> RunRow:
    """Anyone can write an input, so it is believed only where Temporal's own facts agree."""
    runs, given = runtime.store.runs, job.input
    try:
        row = runs.get(given.uid)
    except UnknownRun:
        if given.store:
            raise
    else:
        if job.parent_id is not None and run_id not in (row.id, row.id.rpartition("~")[0]):
            raise PerdureError("The input's `uid` is another run's. Leave it out.")
        return row
    if given.fork:
        raise PerdureError("A fork starts with `perdure fork`.")
    status = RunStatus(id=run_id, agent=runtime.agent.name, task=masked_preview(given.task, 300))
    parent = None
    with suppress(UnknownRun):
        parent = runs.get(given.parent) if given.parent else None
    if given.parent and not (parent and job.parent_id in (None, parent.id)):
        raise PerdureError("Only the run that starts a child can name itself as its `parent`. Leave that out.")
    is_vouched = (
        not parent.status.finished if parent else runtime.store.schedules.has_started(job.parent_id or "", run_id)
    )
    if runtime.is_open_to_all and not is_vouched:
        raise PerdureError(_NOT_SUBMITTED)
    given.is_verified &= is_vouched and not parent
    if runtime.store.batches.find(run_id):
        raise PerdureError(f"A batch has the name {run_id}. Give the run another id.")
    # Temporal lets a finished workflow's id be used again.
    return runs.create(status, queue, given, parent, replace=True)


def _rules(runtime: AgentRuntime, row: RunRow, given: RunInput, searchable: bool) -> Rules:
    agent, guard, answer_checks = runtime.agent, runtime.agent.guard, runtime.answer_checks
    answers_a_person = given.is_specialist or not row.parent
    return Rules(
        agent=agent.name,
        on_exhausted="finish" if row.parent else agent.budget.on_exhausted,
        stall_steps=guard.stall_steps,
        on_stall=guard.on_stall,
        on_unknown_effect="wait" if row.mode == "application" else guard.on_unknown_effect,
        max_failed_steps=guard.max_failed_steps,
        max_children=agent.delegate.max_children,
        max_refunds=agent.code.max_refunds,
        models=len(runtime.models),
        turn_budget=agent.budget.amounts() | given.amounts() if agent.budget.per == "turn" and not row.parent else {},
        reviews=answers_a_person and answer_checks.is_any,
        nudges=answers_a_person,
        notify_on=agent.notify_on(is_child=bool(row.parent)),
        wait_timeout=guard.wait_timeout if given.wait_timeout is None else given.wait_timeout,
        remind_every=guard.remind_every,
        searchable=searchable,
        trusts_signals=not runtime.is_open_to_all,
        mode=row.mode,
        submitter=row.submitter,
        agent_version=runtime.version,
        timing=agent.timing,
    )


def _restore(runtime: AgentRuntime, row: RunRow, rules: Rules, is_retry: bool) -> RunState:
    """A retry goes on by itself. Otherwise the signal that started the workflow decides."""
    state = runtime.store.runs.state_of(row.uid)
    if row.order > state.order:
        # It was terminated, and had moved on from its saved state. The chain knows how far.
        state.head, state.step, state.spent = row.head, row.step, row.status.usage
        state.files = files_at(runtime.store.objects.transcripts(row.family), row.head)
        state.calls, state.tally, state.answer = _calls_under_way(runtime, row), None, None
    if state.ending:
        state.ending.signal = None
    elif is_retry:
        state.record(Happening(what="retry", text="the workflow was started again by its retry policy, and goes on"))
    else:
        state.ending = Ending(status="stopped", cause="the run was ended in Temporal")
    state.id, state.rules, state.order, state.started_at = row.id, rules, row.order, row.created_at
    return state


def _calls_under_way(runtime: AgentRuntime, row: RunRow) -> list[Call]:
    """The last step's calls that have a claim and no result. Each is settled from its claim, as after a crash."""
    transcripts, answered, calls = runtime.store.objects.transcripts(row.family), set[str](), list[Call]()
    for entry in transcripts.entries_back(row.head):
        if isinstance(entry, Result):
            answered.add(entry.call)
        ran = runtime.store.ledger.arguments_of(row.uid, [each.id for each in calls_of(entry)])
        for asked in reversed(calls_of(entry)):
            request = asked.model_copy(update={"arguments": ran.get(asked.id, asked.arguments)})  # After any edit.
            key = call_key(row.uid, request.id, request.tool, request.arguments)
            if request.id not in answered and (generation := runtime.store.claims.started_generation(key)) is not None:
                calls.insert(0, call := Vetted(request).as_call(transcripts))
                call.generation, call.doubted, call.interruptible = generation, True, False
        if isinstance(entry, Reply) and entry.use == "step":
            break
    return calls


async def _first(runtime: AgentRuntime, given: RunInput, run: RunContext, state: RunState) -> list[Entry]:
    scrub = runtime.secrets.scrub
    if problem := await _prepare_copy(runtime, run):
        raise PerdureError(problem)
    _make_workspace(runtime, run)
    system = await Briefing(runtime, run, given, state).system_prompt()
    pins: list[Entry] = [Pin(text=scrub(text)) for text in given.pins]
    by: Json = dict(run.submitter) if given.who else {}
    if given.trigger:
        by = dict(trigger_as_sender(run.labels.get("trigger", "")))
    if given.fork:
        event = Happening(what="fork", text=f"of {given.fork.of}, after step {given.fork.step}", **by)
        return [event, *system, *await in_thread(_said_to_fork, run, scrub(given.task), by), *pins]
    # An input from Temporal's own tools may name what is not there.
    for ref in filter(None, [given.holes, *(attachment.ref for attachment in given.attachments)]):
        await in_thread(run.transcripts.text, ref)
    task = Said(text=scrub(given.task), source="task", attachments=given.attachments, holes=given.holes, **by)
    return [*system, task, *pins]


def _make_workspace(runtime: AgentRuntime, run: RunContext) -> None:
    try:
        (workspace := runtime.toolbox.workspace(run)).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PerdureError(f"Cannot make the workspace {workspace}: {error.strerror}.") from None


async def _prepare_copy(runtime: AgentRuntime, run: RunContext) -> str:
    return await call_any(runtime.toolbox.prepare_copy, run) if run.mode == "rehearsal" else ""


def _said_to_fork(run: RunContext, text: str, by: Json) -> list[Entry]:
    """A message that comes after an answer is a follow-up."""
    last = next((entry for entry in run.transcripts.entries_back(run.head) if isinstance(entry, Reply)), None)
    return [Said(text=text, follow_up=bool(last and turns.is_answer(last)), **by)] if text.strip() else []
