"""The commands that only read. None needs a worker."""

import asyncio
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.errors import PerdureError
from perdure.protocol.options import Filters
from perdure.protocol.values import checking

from ..options import AsJson, RunId
from ..output import emit, emit_json, print_outcome, print_status, tell, tell_status, to_json
from .batch import batch_status, wait_for_batch, watch_batch

if TYPE_CHECKING:
    from perdure.client import Client

Output = Annotated[Path | None, typer.Option("--output", "-o", metavar="FILE", help="The file to write.")]


async def wait(
    client: "Client",
    run_id: RunId,
    timeout: Annotated[str | None, typer.Option(help="Give up after this long, such as 30 or 5m. Exits 3.")] = None,
    as_json: AsJson = False,
) -> int:
    """Wait until a run or a batch has finished or needs a person."""
    from perdure.protocol.text import parse_seconds

    with checking("--timeout: "):
        seconds = parse_seconds(timeout)
    if await client.batches.is_batch(run_id):
        return await wait_for_batch(client, run_id, seconds, as_json)
    return print_outcome(await client.run(run_id).wait(seconds), as_json)


async def watch(client: "Client", run_id: RunId, as_json: AsJson = False) -> int:
    """Follow a run or a batch live until it has finished. Ctrl-C leaves it running."""
    from perdure.store.database import StoreUnavailable

    from ..progress import Progress

    if await client.batches.is_batch(run_id):
        return await watch_batch(client, run_id, as_json)
    progress, told = Progress(run := client.run(run_id)), ""
    if (await run.last_saved()).rehearsal:
        tell(f"Run {run.id} is a rehearsal.", "dim")
    try:
        while True:
            try:
                status = await run.status()
                await progress.update()
                if status.finished:
                    break
                if status.detail != told and (told := status.detail):
                    tell_status(status)
                for _ in range(4):
                    await asyncio.sleep(0.1)
                    await progress.update()
            except StoreUnavailable as outage:
                if told != str(outage):
                    tell(told := str(outage))
                await asyncio.sleep(1)
    finally:
        progress.pause()
    return print_outcome(status, as_json)


async def status(client: "Client", run_id: RunId, as_json: AsJson = False) -> None:
    """Say where a run or a batch stands, and what moves it on."""
    if await client.batches.is_batch(run_id):
        return await batch_status(client, run_id, as_json)
    run = client.run(run_id)
    return emit_json(await run.status()) if as_json else print_status(await run.status(), await run.link())


async def list_(
    client: "Client",
    *,
    filters: Filters,
    limit: Annotated[int, typer.Option(min=1, help="How many at most.")] = 50,
    before: Annotated[str | None, typer.Option(metavar="ID", help="The page after the one that ended here.")] = None,
    every: Annotated[bool, typer.Option("--all", help="No limit.")] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with labels and answers.")] = False,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest first, and what they cost."""
    from ..tables import print_csv, print_runs, total_of

    statuses = await client.list(limit=None if every else limit, before=before, **filters)
    if as_json:
        emit_json(statuses)
    elif as_csv:
        print_csv(statuses)
    elif statuses:
        print_runs(statuses)
        more = f" There may be more: --before {shlex.quote(statuses[-1].id)}, or --all."
        emit(total_of(statuses) + more * (len(statuses) == limit and not every))
    elif filters.get("waiting"):
        tell("No run is waiting.")
    elif before or any(filters.values()):
        tell("No run matches.")
    else:
        tell(f'There are no runs in {client.store_name}. Start one: perdure run "your task"')


async def show(
    client: "Client",
    run_id: RunId,
    step: Annotated[
        int | None, typer.Option(help="Exactly what the model was sent in this step, and its reply.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show a run's steps and its health."""
    from perdure.record.health import findings

    from ..tables import print_exchange, print_story

    story = await client.run(run_id).story()
    if step is not None:
        exchanges = story.exchanges(step)
        if as_json:
            main = next((each for each in exchanges if each["reply"]["use"] == "step"), exchanges[-1])
            emit_json({"step": step, **main, "other_exchanges": [each for each in exchanges if each is not main]})
        else:
            for exchange in exchanges:
                print_exchange(exchange)
    elif as_json:
        steps, health = [each.as_json() for each in story.steps], list(map(vars, findings(story.steps)))
        files = list(map(vars, story.changes.files))
        emit_json(story.status.model_dump(mode="json") | {"steps": steps, "findings": health, "files": files})
    else:
        print_story(story, await client.run(run_id).link())


async def report(client: "Client", run_id: RunId, output: Output = None, as_json: AsJson = False) -> None:
    """Write a run as one HTML file, ID.html by default."""
    from perdure.record.report import render

    path = output or Path(re.sub(r"[^\w.-]", "_", run_id) + ".html")
    _write(path, render(await client.run(run_id).story()), as_json)


async def export(client: "Client", run_id: RunId, output: Output = None, as_json: AsJson = False) -> None:
    """Print a run's full transcript as JSON Lines."""
    lines = map(to_json, (await client.run(run_id).story()).export())
    if output:
        _write(output, "".join(f"{line}\n" for line in lines), as_json)
    else:
        for line in lines:
            emit(line)


def _write(path: Path, text: str, as_json: bool) -> None:
    try:
        path.write_text(text, encoding="utf-8")
    except OSError as error:
        raise PerdureError(f"Cannot write {path}: {error.strerror}.") from None
    emit_json({"path": str(path)}) if as_json else emit(str(path))
