"""The commands about a run's files: what it did to them, and which it delivered."""

import asyncio
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.errors import PerdureError
from perdure.protocol.text import command_line, count, first_of, visible

from ..options import AsJson, RunId, Who
from ..output import console, emit, emit_json, file_line, styled, tell

if TYPE_CHECKING:
    from perdure.client import Client, Run
    from perdure.snapshots.restore import Undone

_COLOURS = {"+": "green", "-": "red", "@": "cyan", "d": "bold"}
_PATIENCE_SECONDS = 8


async def diff(
    client: "Client",
    run_id: RunId,
    step: Annotated[int | None, typer.Option(help="Only this step.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a run did to its workspace, as a unified diff."""
    found = await client.run(run_id).diff(step)
    if as_json:
        return emit_json(asdict(found))
    for line in found.text.split("\n")[:-1]:
        text, ending = line.removesuffix("\r"), "\r" * line.endswith("\r")
        if sys.stdout.isatty():
            console(stderr=False).print(styled(text, _COLOURS.get(text[:1], "")), soft_wrap=True)
        else:
            print(visible(text) + ending)
    unshown = [str(file) for file in found.files if file.left_out or file.path.endswith("/")]
    for line in [*(f"Also {each}" for each in first_of(unshown)), *found.notes]:
        tell(line, "yellow")
    return None if found.files or found.notes else tell("No file was changed.")


async def files(
    client: "Client",
    run_id: RunId,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Save them there. It replaces no file.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the files that a run has delivered, or save them."""
    found = (await (run := client.run(run_id)).last_saved()).files
    saved = {path.name: str(path) for path in await run.save_files(output)} if output else {}
    if as_json:
        return emit_json([each.model_dump() | {"path": saved.get(each.name)} for each in found])
    lines = list(saved.values()) or list(map(file_line, found))
    return emit("\n".join(lines)) if lines else tell("It has delivered no file.")


async def undo(
    client: "Client",
    run_id: RunId,
    to: Annotated[int | None, typer.Option(metavar="STEP", help="The last step to keep. 0 is the start.")] = None,
    only: Annotated[
        str | None, typer.Option(metavar="STEP", help="Take back just this step, or a call of yours, such as p1.")
    ] = None,
    who: Who = None,
    as_json: AsJson = False,
) -> None:
    """Put the workspace back as it was after a step. A file that someone else has changed since stays."""
    if (to is None) == (only is None):
        raise PerdureError("Give one of --to STEP and --only STEP. To undo the whole run: --to 0")
    async with able_to_undo(run := client.run(run_id)):
        undone = await run.undo(to, only=only, who=who)
    tell_undone(undone)
    if (await run.status()).waiting_for == "takeover":
        tell(f"The run is taken over. To hand it back: {command_line('resume', run.id)}")
    if as_json:
        emit_json(asdict(undone))


@asynccontextmanager
async def able_to_undo(run: "Run") -> AsyncIterator[None]:
    """Host the run's worker if it needs one, without setting the model going."""
    from ..foreground import hosted

    if (await run.status()).waiting_for == "worker":
        await run.takeover()
    waiting = (
        f"Waiting for a worker, or for a call that is still running. To end that call: {command_line('stop', run.id)}"
    )
    async with hosted(await run.unhosted_queue() or ""):
        hint = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, tell, waiting)
        try:
            yield
        finally:
            hint.cancel()


def tell_undone(undone: "Undone") -> None:
    for verb, paths in (("Restored", undone.restored), ("Deleted", undone.deleted)):
        if paths:
            tell(f"{verb} {count(len(paths), 'path')}: {', '.join(first_of(paths))}")
    if undone.kept:
        tell("Not put back:", "yellow")
    for line in [*first_of([f"  {path}: {why}" for path, why in undone.kept.items()], 100), *undone.notes]:
        tell(line, "yellow")
    if not (undone.restored or undone.deleted):
        tell("No file was changed.")
