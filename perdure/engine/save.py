"""Telling the store and the webhook where a run stands, at each wait and at its end."""

import asyncio

import httpx2

from perdure.protocol.activities import Done, Save
from perdure.protocol.status import RunStatus
from perdure.store.runs import Place
from perdure.telemetry import Attributes
from perdure.tools.gate import arguments_of

from .runtime import Runner


async def save(runner: Runner, job: Save) -> Done:
    runs, status = runner.store.runs, job.status

    def write() -> Place:
        if any(call.whole for call in job.state.calls):
            family = runner.store.objects.family(runs.get(job.at.uid).family)
            calls = {call.id: call for call in job.state.calls}
            # Whoever approves a call must see all of it, and the workflow holds only a preview.
            for pending in status.pending:
                pending.arguments = arguments_of(calls[pending.call], family)
        return runs.save(job.at, job.state, status)

    place = await asyncio.to_thread(write)
    if place.is_late:
        return Done(head=place.head)
    if status.status == "completed" and status.verified is not False and runner.memory and not place.depth:
        await runner.memory.keep_run(place.id, status.task, status.answer or "")
    if status.finished and runner.telemetry.is_on:
        about: Attributes = {"gen_ai.conversation.id": place.id, "perdure.status": status.status}
        about |= {"error.type": status.status} if status.status == "failed" else {}
        runner.telemetry.root(place.uid, status.agent, (await asyncio.to_thread(runs.get, place.uid)).created_at, about)
    return Done(head=place.head)


async def notify(runner: Runner, status: RunStatus) -> None:
    """Raises `ConnectionError`, with no part of the URL, which is often a secret."""
    if not runner.agent.notify_url:
        return
    body = status.model_dump(mode="json") | {"text": f"{status.id}: {status.detail}"}
    try:
        async with httpx2.AsyncClient(timeout=10) as http:
            response = await http.post(runner.agent.notify_url, json=body)
    except httpx2.HTTPError as error:
        raise ConnectionError(f"notify_url cannot be reached: {type(error).__name__}") from None
    if not response.is_success:
        raise ConnectionError(f"notify_url answered {response.status_code}")
