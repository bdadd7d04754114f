"""The commands that start runs."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.protocol.options import RunOptions

from ..options import AgentFile, AsJson, NewId, Task, agent_to_start, warn_if_unserved
from ..output import emit, emit_json, print_outcome, tell

if TYPE_CHECKING:
    from perdure.client import Client, Run


async def run(
    client: "Client",
    task: Task,
    agent: AgentFile = None,
    run_id: NewId = None,
    *,
    options: RunOptions,
    model: Annotated[str | None, typer.Option(help="The model's name, in place of the agent's.")] = None,
    workspace: Annotated[Path | None, typer.Option(help="The folder to work in, in place of the agent's.")] = None,
    as_json: AsJson = False,
) -> int:
    """Do a task here and now: host a worker, show progress and print the answer."""
    from perdure.client.starting import check_mode, checked_input, read_attachments, signed
    from perdure.hosting import launches

    from ..foreground import Foreground, hosted

    given, files = checked_input(options, task=task), read_attachments(options.get("attach"))
    client.backend.actor.sender(given.who)  # Before a worker is started for nothing.
    earlier = await client.queue_of(run_id) if run_id else None
    if run_id and earlier and (status := await client.run(run_id).status()).finished:
        check_mode(f"run {status.id}", status.rehearsal, given.rehearse)
        tell(f"Run {status.id} exists, so nothing new was started.")
        return print_outcome(status, as_json)
    queue = earlier or launches.Launch.here(agent, model, workspace).save()
    started = None
    try:
        async with hosted(queue, needs_price="usd" in options) as runtime:
            name = runtime.agent.name if runtime else "default"
            signed(given, client.backend.actor, name)
            if runtime and not earlier:
                runtime.agent.check_labels(given.labels)
            started = await client.launch(given, run_id, name, queue, files)
            await _announce(started)
            await Foreground(started).stay()
    finally:
        if not started and not earlier:
            launches.forget(queue)
    return print_outcome(await started.status(), as_json)


async def submit(
    client: "Client",
    task: Task,
    agent: AgentFile = None,
    run_id: NewId = None,
    *,
    options: RunOptions,
    as_json: AsJson = False,
) -> None:
    """Start a run on the agent's queue and print its id."""
    settings = agent_to_start(agent, needs_price="usd" in options)
    started = await client.submit(task, agent=settings, id=run_id, **options)
    await _announce(started)
    if started.is_new:
        await warn_if_unserved(client, settings, agent, "run")
    emit_json(await started.status()) if as_json else emit(started.id)


async def _announce(started: "Run") -> None:
    kind = "Rehearsal" if (await started.last_saved()).rehearsal else "Run"
    name = f"{kind} {started.id}" + ("" if started.is_new else " exists, so nothing new was started")
    tell(": ".join(filter(None, [name, await started.link()])), "dim")
