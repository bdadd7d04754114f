"""Whether an answer counts: whether it is finished, its schema, the agent's level of review, and its owner's checks."""

import json
import time

from perdure.context import turns
from perdure.context.utility import NoUtilityReply
from perdure.models.text_api import json_values
from perdure.protocol import prompts
from perdure.protocol.activities import ReviewInput, ReviewResult
from perdure.protocol.text import preview
from perdure.protocol.transcript import Entry, Happening, Pin, Result, Said, calls_as_run
from perdure.store.runs import RunContext
from perdure.threads import in_thread
from perdure.tools.results import clip, fitting_chars

from ..asking import nudges
from ..asking.model_request import utility_model
from ..attempt import Attempt
from ..runtime import AgentRuntime
from . import citations

_MAX_OBSERVATIONS = 24


async def review(runtime: AgentRuntime, job: ReviewInput, attempt: Attempt) -> ReviewResult:
    run = await runtime.enter(job.at)
    unfinished = await in_thread(nudges.look, runtime, run, job.answer)
    entries = await in_thread(run.transcripts.entries, run.head)
    if unfinished and nudges.may_help(entries, runtime.agent.guard.nudges) and _has_budget(job) and run.may_ask:
        return await _nudge(run, unfinished)
    job.objections = max(0, job.objections - nudges.count(entries))  # To the workflow, a nudge is an objection.
    reviewed = await _judge(runtime, run, job, attempt) if run.may_ask else ReviewResult()
    if unfinished and reviewed.verdict == "accept":
        reviewed.verified, reviewed.text = False, "\n".join(filter(None, [unfinished.cause, reviewed.text]))
    if run.halt:
        return ReviewResult(head=run.head, halt=run.halt)
    reviewed.text = runtime.secrets.scrub(reviewed.text)[:4000]
    told = {"reflect": prompts.REFLECT, "object": prompts.OBJECTION.format(objections=reviewed.text)}
    now, paid = time.time(), attempt.details.paid
    summary = f"{reviewed.verdict} {reviewed.text}".strip()
    added: list[Entry] = [Happening(step=run.step, at=now, what="review", text=summary, usage=paid)]
    if reviewed.verdict in told:
        added.append(Said(step=run.step, at=now, text=told[reviewed.verdict], source="perdure"))
    reviewed.head = await in_thread(run.transcripts.append, run.head, added)
    return reviewed


async def _nudge(run: RunContext, unfinished: nudges.Unfinished) -> ReviewResult:
    now = time.time()
    entries: list[Entry] = [
        Happening(step=run.step, at=now, what="nudge", text=unfinished.cause),
        Said(step=run.step, at=now, text=unfinished.note, source="perdure"),
    ]
    head = await in_thread(run.transcripts.append, run.head, entries)
    return ReviewResult(verdict="object", text=unfinished.cause, head=head)


def _has_budget(job: ReviewInput) -> bool:
    return all(amount > 0 for amount in job.left.values())


async def _judge(runtime: AgentRuntime, run: RunContext, job: ReviewInput, attempt: Attempt) -> ReviewResult:
    agent, answer_checks = runtime.agent, runtime.answer_checks
    has_budget = _has_budget(job)
    may_object = has_budget and job.objections < agent.max_objections
    output = None
    if answer_checks.schema:
        try:
            output = answer_checks.parse_output(job.answer)
        except ValueError as error:
            cause = f"the answer does not fit output_schema: {error}"
            return ReviewResult(verdict="object" if job.objections < agent.max_objections else "invalid", text=cause)
    if agent.review != "off" and not job.reflected and has_budget:
        return ReviewResult(verdict="reflect")
    try:
        objections = await _objections(runtime, run, job, attempt)
    except NoUtilityReply as error:
        objections, may_object = [f"The reviewing model could not be asked: {error}"], False
    if agent.review != "off" and not job.reflected:
        objections.append("No budget was left for the model to check its answer.")
    listed = "\n".join(f"- {objection}" for objection in objections)
    if objections and may_object:
        return ReviewResult(verdict="object", text=listed)
    verified = not objections if agent.review != "off" or answer_checks.checks else None
    text = f"the answer failed its review:\n{listed}" if objections else ""
    return ReviewResult(verdict="accept", output=output, verified=verified, text=text)


async def _objections(runtime: AgentRuntime, run: RunContext, job: ReviewInput, attempt: Attempt) -> list[str]:
    """The cheap checks come first, and a model is asked only about an answer that passes them."""
    found = await runtime.answer_checks.objections(job.answer)
    if runtime.agent.review not in ("cited", "strict"):
        return found
    entries = await in_thread(run.transcripts.entries, run.head)
    found += await in_thread(_check_citations, run, entries, job.answer)
    if runtime.agent.review == "strict" and not found:
        return await _compare(runtime, run, job, attempt, entries)
    return found


def _said_by_people(entries: list[Entry]) -> str:
    return "\n".join(e.text for e in entries if isinstance(e, Said | Pin) and e.source in ("task", "person"))


def _task_at_hand(entries: list[Entry]) -> str:
    pins = [entry.text for entry in entries if isinstance(entry, Pin) and entry.source == "person"]
    task = f"{turns.question_of(turns.said_in_turn(entries), 1000)} {preview(' '.join(pins), 400)}".strip()
    earlier = turns.requests(entries)[-2:-1]
    return prompts.EARLIER_TASK.format(task=task, earlier=preview(earlier[0].text, 400)) if earlier else task


def _check_citations(run: RunContext, entries: list[Entry], answer: str) -> list[str]:
    results = {entry.call: entry for entry in entries if isinstance(entry, Result)}

    def result_of(call: str) -> tuple[bool, str] | None:
        return (results[call].ok, run.transcripts.whole(results[call])) if call in results else None

    return citations.objections(answer, _said_by_people(entries), result_of)


async def _compare(
    runtime: AgentRuntime, run: RunContext, job: ReviewInput, attempt: Attempt, entries: list[Entry]
) -> list[str]:
    utility = utility_model(runtime, run, job, attempt, 0, 0)
    calls = calls_as_run(entries)
    cited = citations.cited_calls(job.answer)
    results = [e for e in entries if isinstance(e, Result) and e.call in calls]
    chosen = sorted(results, key=lambda result: result.call in cited)[-_MAX_OBSERVATIONS:]

    def observation(result: Result) -> str:
        text, call = run.transcripts.shown(result), calls[result.call]
        text = clip(text, fitting_chars(text, utility.input_tokens // len(chosen)), result.call)
        arguments = preview(json.dumps(call.arguments, ensure_ascii=False))
        return f"[{call.id}] {call.tool} {arguments} {'returned' if result.ok else 'failed'}: {text}"

    specs = runtime.toolbox.gate(run).specs
    text = prompts.COMPARE_INPUT.format(
        task=_task_at_hand(entries),
        tools=preview("; ".join(f"{spec.name} ({preview(spec.description, 60)})" for spec in specs), 1500),
        observations="\n".join(await in_thread(lambda: [observation(r) for r in results if r in chosen])),
        answer=job.answer[: fitting_chars(job.answer, utility.input_tokens // 3)],
    )
    for verdict, _ in json_values(await utility.ask(prompts.COMPARE, text)):
        if isinstance(verdict, dict) and isinstance(verdict.get("ok"), bool):
            return [] if verdict["ok"] else [str(verdict.get("objection") or "The reviewer disagrees.")]
    raise NoUtilityReply("its reply held no verdict")
