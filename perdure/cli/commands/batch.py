"""`perdure batch`, and what `status`, `wait`, `watch` and `stop` do with a batch's name."""

import asyncio
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.errors import PerdureError
from perdure.protocol.budget import describe
from perdure.protocol.options import RunOptions
from perdure.protocol.status import how_to_apply
from perdure.protocol.text import command_line, count, utc

from ..options import AgentFile, AsJson, agent_to_start, warn_if_unserved
from ..output import STYLES, console, emit, emit_json, styled, tell

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.client.batches import Batch

_MAX_LOG_SECONDS = 30
_ENDING_SECONDS = 5


async def batch(
    client: "Client",
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The rows: a CSV, xlsx or JSON Lines file.")],
    template: Annotated[str, typer.Argument(help='The task, with columns in braces: "Check order {order}".')],
    name: Annotated[
        str, typer.Option("--id", metavar="NAME", help="The batch's name. Given again, it repeats nothing.")
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="FILE", help="A .csv, .xlsx or .jsonl file for the results. Default: print CSV."
        ),
    ] = None,
    parallel: Annotated[int | None, typer.Option(help="How many rows work at once. Default: 4.")] = None,
    total_usd: Annotated[float | None, typer.Option(help="Dollars for all rows together.")] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="NAME", help="The file's, such as cp1250. Default: UTF-8, or else a guess.")
    ] = None,
    trust: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FIELD", help="A column that no stranger wrote, so that what it names needs no approval. Repeats."
        ),
    ] = None,
    agent: AgentFile = None,
    *,
    options: RunOptions,
    as_json: AsJson = False,
) -> int:
    """Start a run for each row of a file on the agent's queue, follow them, and write the results."""
    settings = agent_to_start(agent, needs_price=bool(options.get("usd") or total_usd))
    if output:
        _check_output(output, file)
    is_new = not await client.batches.is_batch(name)
    started = await client.batches.start(
        file,
        template,
        id=name,
        agent=settings,
        parallel=parallel,
        total_usd=total_usd,
        encoding=encoding,
        trust=trust or (),
        **options,
    )
    how = f"has {count(started.rows, 'row')}" if is_new else "exists, so no row is run twice"
    tell(f"Batch {name} {how}.", "dim")
    if guess := started.guessed_encoding:
        advice = f"If that is wrong: perdure stop {name}, and start another with --encoding"
        tell(f"{file} was read as {guess}, which is a guess. {advice}", "yellow")
    if not started.finished:
        await warn_if_unserved(client, settings, agent, "batch")
    return await _write_results(client, await _follow(client, name), output, as_json)


def _check_output(output: Path, file: Path) -> None:
    from perdure.client.batches.writing import check_output

    check_output(output)
    if output.exists() and file.exists() and output.samefile(file):
        raise PerdureError(f"The results would replace the rows in {file}. Give -o another file.")


async def _write_results(client: "Client", ended: "Batch", output: Path | None, as_json: bool) -> int:
    _tell_batch(ended)
    if deleted := ended.counts.get("deleted"):
        tell(
            f"The runs of {count(deleted, 'row')} were deleted. Those rows are empty, and were not run again.", "yellow"
        )
    if output:
        await client.batches.write(ended.name, output)
        emit_json(ended.model_dump(mode="json") | {"path": str(output)}) if as_json else emit(str(output))
    elif as_json:
        emit_json(ended.model_dump(mode="json") | {"results": await client.batches.results(ended.name)})
    else:
        await client.batches.write(ended.name, sys.stdout.buffer)
        sys.stdout.flush()
    return ended.exit_code


async def batch_status(client: "Client", name: str, as_json: bool) -> None:
    found = await client.batches.get(name)
    lines = [_headline(found), f"Agent: {found.agent}", f"Template: {found.template}"]
    lines += [f"Started: {utc(found.started_at)}", found.detail, _next_step(found)]
    emit_json(found) if as_json else emit("\n".join(filter(None, lines)))


async def wait_for_batch(client: "Client", name: str, seconds: float | None, as_json: bool) -> int:
    return _conclude(await client.batches.wait(name, seconds), as_json)


async def watch_batch(client: "Client", name: str, as_json: bool) -> int:
    return _conclude(await _follow(client, name), as_json)


async def stop_batch(client: "Client", name: str, who: str | None, as_json: bool) -> int:
    await client.batches.stop(name, who)
    _conclude(await client.batches.wait(name, _ENDING_SECONDS), as_json)
    return 0


def _conclude(found: "Batch", as_json: bool) -> int:
    _tell_batch(found)
    if as_json:
        emit_json(found)
    return found.exit_code


async def _follow(client: "Client", name: str) -> "Batch":
    try:
        with _progress() as show:
            return await client.batches.wait(name, on_progress=show)
    except asyncio.CancelledError:
        tell(f"\nThe batch goes on. Give the command again to follow it, or end it with: {command_line('stop', name)}")
        raise


@contextmanager
def _progress() -> Iterator[Callable[["Batch"], None]]:
    """A line that is kept up to date on a terminal, and elsewhere a new one now and then."""
    if sys.stderr.isatty():
        with console().status("") as spinner:
            yield lambda found: spinner.update(styled(f"{_headline(found)}\n{found.detail}".strip()))
        return
    told, told_at, pause = "", time.monotonic(), 1

    def log(found: "Batch") -> None:
        nonlocal told, told_at, pause
        if time.monotonic() - told_at > pause and told != (line := f"{_headline(found)} {found.detail}".strip()):
            tell(told := line)
            told_at, pause = time.monotonic(), min(pause * 2, _MAX_LOG_SECONDS)

    yield log


def _headline(found: "Batch") -> str:
    counts = ", ".join(f"{number:,} {status.replace('not_run', 'not run')}" for status, number in found.counts.items())
    counts += f"; {found.fall_short:,} with something not done" * bool(found.fall_short)
    total = f" of {describe('usd', found.total_usd)}" if found.total_usd else ""
    cost = f"; {describe('usd', found.usd)}{total}" if found.usd or total else ""
    state = "rehearsal, " * found.rehearsal + found.status
    return f"Batch {found.name}: {state} ({count(found.rows, 'row')}: {counts}{cost})"


def _tell_batch(found: "Batch") -> None:
    tell(_headline(found), STYLES["completed"] if not (found.exit_code or found.fall_short) else "yellow")
    if found.detail:
        tell(found.detail)
    if hint := _next_step(found):
        tell(hint)


def _next_step(found: "Batch") -> str:
    return how_to_apply(found.name) if found.rehearsal and found.status == "completed" else ""
