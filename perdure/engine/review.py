"""Whether an answer counts: its schema, the agent's level of review, and its owner's checks."""

import asyncio
import json
import time

from perdure.context.utility import Unavailable
from perdure.models.text_api import json_values
from perdure.protocol import prompts
from perdure.protocol.activities import Review, Reviewed
from perdure.protocol.text import preview
from perdure.protocol.transcript import Entry, Event, Pin, Result, Said, requests_of
from perdure.store.runs import Place
from perdure.tools.results import clip, fitting_chars

from . import citations
from .attempt import Attempt
from .model_request import utility_model
from .runtime import Runner

_MAX_OBSERVATIONS = 24


async def review(runner: Runner, job: Review, attempt: Attempt) -> Reviewed:
    place = await runner.arrive(job.at)
    reviewed = await _judge(runner, place, job, attempt) if place.may_ask else Reviewed()
    if place.halt:
        return Reviewed(head=place.head, halt=place.halt)
    reviewed.text = runner.secrets.scrub(reviewed.text)[:4000]
    told = {"reflect": prompts.REFLECT, "object": prompts.OBJECTION.format(objections=reviewed.text)}
    now, paid = time.time(), attempt.handover.paid
    summary = f"{reviewed.verdict} {reviewed.text}".strip()
    entries: list[Entry] = [Event(step=place.step, at=now, what="review", text=summary, usage=paid)]
    if reviewed.verdict in told:
        entries.append(Said(step=place.step, at=now, text=told[reviewed.verdict], source="perdure"))
    reviewed.head = await asyncio.to_thread(place.family.append, place.head, entries)
    return reviewed


async def _judge(runner: Runner, place: Place, job: Review, attempt: Attempt) -> Reviewed:
    agent, expectations = runner.agent, runner.expectations
    has_budget = all(amount > 0 for amount in job.left.values())
    may_object = has_budget and job.objections < agent.max_objections
    output = None
    if expectations.schema:
        try:
            output = expectations.parse_output(job.answer)
        except ValueError as error:
            cause = f"the answer does not fit output_schema: {error}"
            return Reviewed(verdict="object" if job.objections < agent.max_objections else "invalid", text=cause)
    if agent.review != "off" and not job.reflected and has_budget:
        return Reviewed(verdict="reflect")
    try:
        objections = await _objections(runner, place, job, attempt)
    except Unavailable as error:
        objections, may_object = [f"The reviewing model could not be asked: {error}"], False
    if agent.review != "off" and not job.reflected:
        objections.append("No budget was left for the model to check its answer.")
    listed = "\n".join(f"- {objection}" for objection in objections)
    if objections and may_object:
        return Reviewed(verdict="object", text=listed)
    verified = not objections if agent.review != "off" or expectations.checks else None
    text = f"the answer failed its review:\n{listed}" if objections else ""
    return Reviewed(verdict="accept", output=output, verified=verified, text=text)


async def _objections(runner: Runner, place: Place, job: Review, attempt: Attempt) -> list[str]:
    """The cheap checks come first, and a model is asked only about an answer that passes them."""
    found = await runner.expectations.objections(job.answer)
    if runner.agent.review not in ("cited", "strict"):
        return found
    entries = await asyncio.to_thread(place.family.entries, place.head)
    found += await asyncio.to_thread(_check_citations, place, entries, job.answer)
    if runner.agent.review == "strict" and not found:
        return await _compare(runner, place, job, attempt, entries)
    return found


def _said_by_people(entries: list[Entry]) -> str:
    return "\n".join(e.text for e in entries if isinstance(e, Said | Pin) and e.source in ("task", "person"))


def _check_citations(place: Place, entries: list[Entry], answer: str) -> list[str]:
    results = {entry.call: entry for entry in entries if isinstance(entry, Result)}

    def result_of(call: str) -> tuple[bool, str] | None:
        return (results[call].ok, place.family.whole(results[call])) if call in results else None

    return citations.objections(answer, _said_by_people(entries), result_of)


async def _compare(runner: Runner, place: Place, job: Review, attempt: Attempt, entries: list[Entry]) -> list[str]:
    utility = utility_model(runner, place, job, attempt, 0, 0)
    calls = {call.id: call for entry in entries for call in requests_of(entry)}
    cited = citations.cited_calls(job.answer)
    results = [e for e in entries if isinstance(e, Result) and e.call in calls]
    chosen = sorted(results, key=lambda result: result.call in cited)[-_MAX_OBSERVATIONS:]

    def observation(result: Result) -> str:
        text, call = place.family.shown(result), calls[result.call]
        text = clip(text, fitting_chars(text, utility.input_tokens // len(chosen)), result.call)
        arguments = preview(json.dumps(call.arguments, ensure_ascii=False))
        return f"[{call.id}] {call.tool} {arguments} {'returned' if result.ok else 'failed'}: {text}"

    specs = runner.gate(place).specs
    text = prompts.COMPARE_INPUT.format(
        task=preview(_said_by_people(entries), 1000),
        tools=preview("; ".join(f"{spec.name} ({preview(spec.description, 60)})" for spec in specs), 1500),
        observations="\n".join(await asyncio.to_thread(lambda: [observation(r) for r in results if r in chosen])),
        answer=job.answer[: fitting_chars(job.answer, utility.input_tokens // 3)],
    )
    for verdict, _ in json_values(await utility.ask(prompts.COMPARE, text)):
        if isinstance(verdict, dict) and isinstance(verdict.get("ok"), bool):
            return [] if verdict["ok"] else [str(verdict.get("objection") or "The reviewer disagrees.")]
    raise Unavailable("its reply held no verdict")
