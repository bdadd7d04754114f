"""The commands that move a run on."""

from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.protocol.options import Filters, Limits

from ..options import AnyRun, AsJson, Attach, CallId, NewId, RunId, Who, Yes, json_object
from ..output import emit, emit_json, print_outcome, tell, tell_status, to_json
from .batch import stop_batch
from .many import Every, one_or_all, resume_all, stop_all
from .workspace import able_to_undo, tell_undone

if TYPE_CHECKING:
    from perdure.client import Client, Run

Seen = Annotated[
    str | None, typer.Option(metavar="WAIT", help="The wait that you saw, by its wait_id. Refused if that is over.")
]
Send = Callable[["Run"], Awaitable[object]]


async def _deliver(
    client: "Client", run_id: str, command: Send, as_json: bool, *, hosts: bool = True, ends: bool = False
) -> int:
    """Send a command. If the run's `perdure run` is gone, take its place."""
    run = client.run(run_id)
    if hosts and (queue := await run.unhosted_queue()):
        return await _host(run, queue, command, as_json, ends)
    sent = await command(run)
    if hosts and (queue := await run.unhosted_queue()) and not (await run.status()).finished:
        return await _host(run, queue, None, as_json, ends)  # It left just now.
    status = await run.wait(timeout=3) if ends else await run.status()
    if getattr(sent, "verdict", None) == "queued" and not status.finished:
        tell("The command is queued. `perdure show` gives its verdict once the run has heard it.", "dim")
    tell_status(status)
    if as_json:
        emit_json(status)
    return 0


async def _host(run: "Run", queue: str, command: Send | None, as_json: bool, ends: bool) -> int:
    from ..foreground import Foreground, hosted

    # The worker serves the whole tree, so it stays until the run at its top comes to rest.
    foreground = Foreground(top := await run.top(), await top.cursor())
    if command:
        await command(run)  # Before there is a worker, so that it cannot start what this command would stop.
    async with hosted(queue, only_to_end=ends):
        await foreground.stay()
    code = print_outcome(status := await top.status(), as_json)
    return 0 if ends and status.finished else code


async def stop(
    run_id: AnyRun = None,
    every: Every = False,
    *,
    filters: Filters,
    yes: Yes = False,
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """End a run or a batch now and keep its work. With --all, each open one that matches the filters."""
    from perdure.client import Client
    from perdure.client.delivery import stop_without_store
    from perdure.store.database import StoreUnavailable

    run_id = one_or_all(run_id, every, filters)
    try:
        async with await Client.connect() as client:
            if not run_id:
                return await stop_all(client, filters, yes, who, as_json)
            if await client.batches.is_batch(run_id):
                return await stop_batch(client, run_id, who, as_json)
            return await _deliver(client, run_id, lambda run: run.stop(who=who), as_json, ends=True)
    except StoreUnavailable as error:
        if not run_id:
            raise
        await stop_without_store(run_id, who)
        tell(f"{error}\nTemporal has the stop, and a worker ends what is running. The run ends once the store is back.")
        if as_json:
            emit_json({"id": run_id, "verdict": "queued"})
        return 0


async def takeover(client: "Client", run_id: RunId, who: Who = None, as_json: AsJson = False) -> int:
    """Freeze the model and hand the run to you. Then: show, call, and resume, finish or stop."""
    return await _deliver(client, run_id, lambda run: run.takeover(who=who), as_json, hosts=False)


async def finish(
    client: "Client",
    run_id: RunId,
    text: Annotated[str, typer.Argument(help="The answer.")],
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """End a run with your own answer."""
    return await _deliver(client, run_id, lambda run: run.finish(text, who=who), as_json, ends=True)


async def send(
    client: "Client",
    run_id: RunId,
    text: Annotated[str, typer.Argument(help="The message.")],
    message_id: Annotated[str | None, typer.Option(metavar="NAME", help="With this, a repeat counts once.")] = None,
    attach: Attach = None,
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """Send a message, whatever the run is doing: it steers, answers a question, or starts the next turn."""
    return await _deliver(
        client, run_id, lambda run: run.send(text, attach=attach or [], who=who, id=message_id), as_json
    )


async def resume(
    client: "Client",
    run_id: AnyRun = None,
    text: Annotated[str, typer.Argument(help="A note, the answer to a question, or a follow-up.")] = "",
    *,
    amounts: Limits,
    seen: Seen = None,
    every: Every = False,
    filters: Filters,
    yes: Yes = False,
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """Go on, whatever halted the run. The budget flags add to its limits. With --all, each run that matches."""
    if not (run_id := one_or_all(run_id, every, filters)):
        return await resume_all(
            client, filters, yes, lambda run, seen: run.resume(seen=seen, who=who, **amounts), as_json
        )

    async def command(run: "Run") -> object:
        from ..foreground import can_ask

        is_bare = not (text or amounts)
        comes_back = is_bare and can_ask() and (await run.status()).waiting_for in ("approval", "question")
        # Whoever left a prompt for later gets it again.
        if comes_back and await run.unhosted_queue():
            return None
        return await run.resume(text, seen=seen, who=who, **amounts)

    return await _deliver(client, run_id, command, as_json)


async def steer(
    client: "Client",
    run_id: RunId,
    text: Annotated[str, typer.Argument(help="The message.")],
    now: Annotated[bool, typer.Option("--now", help="Interrupt the current step.")] = False,
    pin: Annotated[bool, typer.Option("--pin", help="Keep it in every request.")] = False,
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """Send the model a message for its next step."""
    return await _deliver(client, run_id, lambda run: run.steer(text, now=now, pin=pin, who=who), as_json, hosts=False)


async def approve(
    client: "Client",
    run_id: RunId,
    call: CallId = None,
    args: Annotated[str | None, typer.Option(metavar="JSON", help="Run it with these arguments instead.")] = None,
    always: Annotated[bool, typer.Option("--always", help="Allow calls like it for the rest of the run.")] = False,
    reason: Annotated[str, typer.Option(help="Why, for the record.")] = "",
    seen: Seen = None,
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """Let a pending call run."""
    arguments = None if args is None else json_object(args)

    async def command(run: "Run") -> object:
        guarded = {each.call for each in (await run.status()).pending if each.approvers}
        sent = await run.approve(call, arguments=arguments, always=always, reason=reason, seen=seen, who=who)
        if sent.call in guarded and (always or args):
            why = "whoever changes a call is not its approver" if args else "--always counts only for this call"
            tell(f"This tool has approvers, so {why}.", "yellow")
        return sent

    return await _deliver(client, run_id, command, as_json)


async def deny(
    client: "Client",
    run_id: RunId,
    call: CallId = None,
    reason: Annotated[str, typer.Option(help="What the model is told.")] = "",
    seen: Seen = None,
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """Refuse a pending call."""
    return await _deliver(client, run_id, lambda run: run.deny(call, reason=reason, seen=seen, who=who), as_json)


async def resolve(
    client: "Client",
    run_id: RunId,
    call: CallId = None,
    happened: Annotated[str | None, typer.Option(metavar="RESULT", help="It took effect, with this result.")] = None,
    retry: Annotated[bool, typer.Option("--retry", help="It did not. Run it again.")] = False,
    skip: Annotated[bool, typer.Option("--skip", help="Go on without it.")] = False,
    seen: Seen = None,
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """Settle a call whose outcome is unknown."""

    async def command(run: "Run") -> object:
        sent = await run.resolve(call, happened=happened, retry=retry, skip=skip, seen=seen, who=who)
        if retry:
            tell("Warning: if the first attempt took effect, or its worker is only frozen, this repeats it.", "yellow")
        return sent

    return await _deliver(client, run_id, command, as_json)


async def call(
    client: "Client",
    run_id: RunId,
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    arguments: Annotated[str, typer.Argument(metavar="JSON", help="Its arguments, as one object.")] = "{}",
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """Run a tool yourself in a waiting run. The model will see the call and its result."""
    given = json_object(arguments)
    from ..foreground import hosted

    run = client.run(run_id)
    if (await run.status()).waiting_for == "worker":
        await run.takeover(who=who)  # Else hosting it would set the model going.
    async with hosted(await run.unhosted_queue() or ""):
        result = await run.call(tool, given, who=who)
    emit_json(vars(result)) if as_json else emit(result.text)
    return 0 if result.ok else 3 if result.waits else 1


async def fork(
    client: "Client",
    run_id: RunId,
    at: Annotated[int, typer.Option(metavar="STEP", help="The last step to keep.")],
    text: Annotated[str, typer.Argument(help="A message for the new run.")] = "",
    new_id: NewId = None,
    restore: Annotated[bool, typer.Option("--restore", help="First put the files back, as undo does.")] = False,
    who: Who = None,
    as_json: AsJson = False,
) -> int:
    """Start a new run from an earlier step. Later effects are listed, and only files can be undone."""
    from perdure.protocol.text import preview

    async with able_to_undo(client.run(run_id)) if restore else nullcontext():
        forked = await client.run(run_id).fork(at, text, id=new_id, restore=restore, who=who)
    if forked.undone:
        tell_undone(forked.undone)
    how = f"goes on from step {at} of {run_id}" if forked.run.is_new else "exists, so nothing new was started"
    is_rehearsal = (await forked.run.status()).rehearsal
    tell(f"{'Rehearsal' if is_rehearsal else 'Run'} {forked.run.id} {how}. {await forked.run.link() or ''}".strip())
    if forked.later_effects and is_rehearsal:
        tell(f"These later calls were rehearsed, and stay on the list of {run_id}:", "yellow")
    elif forked.later_effects:
        tell(f"These later calls are not undone{', apart from those files' * restore}:", "yellow")
    for effect in forked.later_effects:
        tell(f"  {effect.id} {effect.tool} {preview(to_json(effect.arguments), 200)}")
    if forked.run.is_new and (queue := await forked.run.unhosted_queue()):
        return await _host(forked.run, queue, None, as_json, ends=False)
    status = (await forked.run.status()).model_dump(mode="json")
    more = {"later_effects": forked.later_effects} | ({"undone": vars(forked.undone)} if forked.undone else {})
    emit_json(status | more) if as_json else emit(forked.run.id)
    return 0
