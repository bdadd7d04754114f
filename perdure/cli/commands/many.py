"""Acting on many runs at once. Each of these says what it will touch, and asks first."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.errors import NotDelivered, PerdureError
from perdure.protocol.options import Filters
from perdure.protocol.text import command_line, count, first_of

from ..options import AnyRun, AsJson, Who, Yes, confirm
from ..output import emit, emit_json, tell

if TYPE_CHECKING:
    from perdure.client import Client, Run

Every = Annotated[bool, typer.Option("--all", help="Each run that matches the filters, in place of one.")]
_ENDING_SECONDS = 30
_AT_ONCE = 16


def one_or_all(run_id: str | None, every: bool, filters: Filters) -> str | None:
    if bool(run_id) == every or (run_id and any(filters.values())):
        raise PerdureError("Name one run, or give --all. Filters go with --all.")
    return run_id


async def stop_all(client: "Client", filters: Filters, yes: bool, who: str | None, as_json: bool) -> int:
    """A batch that matches is stopped too, since it would only start its next rows."""
    hosting = asyncio.Lock()  # An agent is loaded in its own folder, and this process has only one at a time.
    of_batches: set[str] = set()

    async def stop(run: "Run") -> None:
        from ..foreground import hosted, let_notices_go

        with suppress(NotDelivered) if run.id in of_batches else nullcontext():
            await run.stop(who=who)
        if queue := await run.unhosted_queue():
            async with hosting, hosted(queue, only_to_end=True):
                await run.wait(_ENDING_SECONDS)
                await let_notices_go(run)

    batches, runs = await client.batches.stoppable(**filters), await client.stoppable(**filters)
    names, ids = [each.name for each in batches], [each.id for each in runs]
    of_batches.update(each.id for each in runs if each.labels.get("batch") in names)
    _confirm("stop", ids, yes, names)
    for name in names:
        with suppress(NotDelivered):  # It has just finished.
            await client.batches.stop(name, who)
    return await _act(client, ids, stop, as_json)


async def resume_all(
    client: "Client", filters: Filters, yes: bool, send: Callable[["Run", str], Awaitable[object]], as_json: bool
) -> int:
    """`send` is given the wait that was listed. A run that has moved on to a question since must not lose it."""
    waits: dict[str, str] = {}

    async def resume(run: "Run") -> None:
        if await run.unhosted_queue():
            raise PerdureError(f"It began with `perdure run`, and needs a process: {command_line('resume', run.id)}")
        await send(run, waits[run.id])

    waits.update({each.id: each.wait_id for each in await client.resumable(**filters)})
    _confirm("resume", ids := list(waits), yes)
    return await _act(client, ids, resume, as_json)


async def delete(
    client: "Client",
    run_id: AnyRun = None,
    *,
    filters: Filters,
    yes: Yes = False,
    who: Who = None,
    as_json: AsJson = False,
) -> None:
    """Delete finished runs or a batch for good: children and forks, files, memories and Temporal histories too."""
    if run_id and any(filters.values()):
        raise PerdureError("Name one run or give filters, not both.")
    deleting = client.run(run_id).delete if run_id else partial(client.delete, **filters)
    if batches := [run_id] if run_id and await client.batches.is_batch(run_id) else []:
        deleting = partial(client.batches.delete, batches[0])
    _confirm("delete", planned := await deleting(dry_run=True, who=who), yes, batches)
    if set(await deleting(dry_run=True)) - set(planned):
        raise PerdureError("Nothing was deleted: more runs match by now. Give the command again.")
    deleted = await deleting(who=who)
    if as_json:
        emit_json({"deleted": deleted})
    elif deleted:
        emit("\n".join(deleted))
    tell(f"Deleted {'the batch, and ' * len(batches)}{count(len(deleted), 'run')}.")


async def _act(client: "Client", ids: Sequence[str], act: Callable[["Run"], Awaitable[None]], as_json: bool) -> int:
    """One run's refusal does not keep the others from their turn."""
    refused: dict[str, str] = {}
    room = asyncio.Semaphore(_AT_ONCE)

    async def one(run_id: str) -> None:
        async with room:
            try:
                await act(client.run(run_id))
            except PerdureError as error:
                refused[run_id] = str(error)
                tell(f"{run_id}: {error}", "red")

    await asyncio.gather(*map(one, ids))
    done = [run_id for run_id in ids if run_id not in refused]
    if as_json:
        emit_json({"delivered": done, "refused": refused})
    elif done:
        emit("\n".join(done))
    return 2 if refused else 0


def _confirm(verb: str, ids: Sequence[str], yes: bool, batches: Sequence[str] = ()) -> None:
    for name in batches:
        tell(f"This will {verb} the batch {name}.")
    if ids:
        tell(f"This will {verb} {count(len(ids), 'run')}: {', '.join(first_of(list(ids)))}")
    if ids or batches:
        confirm("Go on?", yes, "Nothing was done")
    else:
        tell(f"There is no run to {verb}.")
