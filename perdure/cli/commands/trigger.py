"""The commands of `perdure trigger`."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.errors import PerdureError
from perdure.protocol.limits import MAX_DELIVERY_BYTES
from perdure.protocol.options import RunOptions
from perdure.protocol.text import count
from perdure.signing import Scheme

from ..options import AgentFile, AsJson, OtherAgent, agent_to_start, read_task
from ..output import emit, emit_json, quoted, tell

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.client.triggers import Trigger

_TASK = 'A template, as in `"Fix: {issue.title}"`. - reads it from standard input.'
_VERIFY = typer.Option(help="How its sender signs.")
_SECRET = typer.Option(metavar="NAME", help="The variable of `perdure web` that holds the secret.")
Name = Annotated[str, typer.Argument(help="The trigger's name.")]
When = Annotated[str | None, typer.Option(metavar="FILTER", help="JMESPath, as in `\"action == 'opened'\"`.")]
Conversation = Annotated[
    str | None, typer.Option(metavar="TEMPLATE", help="Deliveries for which it gives the same go to one run.")
]
Trust = Annotated[
    list[str] | None, typer.Option(metavar="FIELD", help="A hole that no stranger can fill, and so a record. Repeats.")
]


async def add(
    client: "Client",
    name: Name,
    task: Annotated[str, typer.Argument(help=_TASK, callback=read_task)],
    verify: Annotated[Scheme, _VERIFY],
    secret_env: Annotated[str, _SECRET],
    when: When = None,
    conversation: Conversation = None,
    trust: Trust = None,
    agent: AgentFile = None,
    *,
    options: RunOptions,
    as_json: AsJson = False,
) -> None:
    """Start a run for each signed webhook that reaches `/hooks/NAME`. Given again, it changes nothing."""
    rules: dict[str, Any] = {"verify": verify, "secret_env": secret_env, "when": when, "conversation": conversation}
    settings = agent_to_start(agent, needs_price="usd" in options)
    _show(await client.triggers.add(name, task, agent=settings, trust=trust or (), **rules, **options), as_json)


async def edit(
    client: "Client",
    name: Name,
    task: Annotated[str | None, typer.Argument(help=_TASK, callback=read_task)] = None,
    verify: Annotated[Scheme | None, _VERIFY] = None,
    secret_env: Annotated[str | None, _SECRET] = None,
    when: When = None,
    conversation: Conversation = None,
    trust: Trust = None,
    agent: OtherAgent = None,
    *,
    options: RunOptions,
    as_json: AsJson = False,
) -> None:
    """Change a trigger's task or flags. What is not given stays, and `""` removes a filter, conversation or trust."""
    rules: dict[str, Any] = {"verify": verify, "secret_env": secret_env, "when": when, "conversation": conversation}
    settings = agent_to_start(agent, needs_price="usd" in options) if agent else None
    edited = await client.triggers.edit(name, task, agent=settings, trust=trust, **rules, **options)
    _show(edited if as_json else edited.model_copy(update={"deliveries": []}), as_json)


async def list_(client: "Client", as_json: AsJson = False) -> None:
    """List the triggers, each with its last delivery."""
    from ..deliveries import print_triggers

    found = await client.triggers.list()
    if as_json:
        return emit_json(found)
    return print_triggers(found) if found else tell("There are no triggers. See: perdure trigger add --help")


async def show(
    client: "Client",
    name: Name,
    limit: Annotated[int, typer.Option(min=1, help="How many deliveries to show.")] = 20,
    body: Annotated[str | None, typer.Option(metavar="DELIVERY", help="Print only this delivery's body.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show a trigger's last deliveries, and what became of each."""
    if not body:
        return _show(await client.triggers.get(name, limit=limit), as_json)
    text = (await client.triggers.body(name, body)).decode(errors="replace")
    return emit_json({"body": text}) if as_json else emit(text)


async def test(
    client: "Client",
    name: Name,
    file: Annotated[Path, typer.Argument(help="A saved body.")],
    event: Annotated[str, typer.Option(metavar="NAME", help="GitHub's name for the event, such as issues.")] = "",
    as_json: AsJson = False,
) -> int:
    """Say what a saved body would start, and start nothing. Exits with 2 if it would fail."""
    try:
        with file.open("rb") as opened:
            body = opened.read(MAX_DELIVERY_BYTES + 1)
    except OSError as error:
        raise PerdureError(f"Cannot read {file}: {error.strerror}.") from None
    if len(body) > MAX_DELIVERY_BYTES:
        raise PerdureError(f"{file} is over the limit of {MAX_DELIVERY_BYTES:,} bytes for a delivery.")
    found = await client.triggers.test(name, body, event=event)
    uses_event = not event and "_event" in ((await client.triggers.get(name, limit=1)).when or "")
    told = {
        "start": f"It would start {f'the run {found.run}' if found.run else 'a run'}:",
        "send": f"It would be sent to the run {found.run}:",
        "filtered": "It would be filtered out." + " The filter asks for _event, which --event gives." * uses_event,
        "failed": f"It would fail: {found.cause}.",
    }
    emit_json(found) if as_json else emit(told[found.outcome] + quoted(found.task or ""))
    return 2 * (found.outcome == "failed")


async def retry(
    client: "Client",
    name: Name,
    delivery: Annotated[str | None, typer.Argument(help="Its id. Default: all that have failed.")] = None,
    as_json: AsJson = False,
) -> int:
    """Try deliveries again, as the trigger now is. Exits with 2 if one fails again."""
    from ..deliveries import print_deliveries

    tried = await client.triggers.retry(name, delivery)
    emit_json(tried) if as_json else print_deliveries(tried) if tried else tell("None has failed.")
    return 2 * any(each.state == "failed" for each in tried)


async def pause(client: "Client", name: Name, as_json: AsJson = False) -> None:
    """Keep what is delivered, and start nothing for now. Open runs go on."""
    paused = await client.triggers.pause(name)
    emit_json(paused) if as_json else tell(f"Paused. Deliveries are kept until: perdure trigger resume {name}")


async def resume(client: "Client", name: Name, as_json: AsJson = False) -> None:
    """Go on, with the deliveries that have waited first."""
    resumed = await client.triggers.resume(name)
    emit_json(resumed) if as_json else tell(f"Resumed, with {resumed.waiting:,} waiting.")


async def remove(client: "Client", name: Name, as_json: AsJson = False) -> None:
    """Delete a trigger and its deliveries, also those that wait. Its runs stay."""
    waiting = (await client.triggers.get(name, limit=1)).waiting
    await client.triggers.remove(name)
    dropped = f", with {count(waiting, 'webhook')} that had not reached a run" * bool(waiting)
    emit_json({"removed": name}) if as_json else tell(f"Removed{dropped}.")


def _show(shown: "Trigger", as_json: bool) -> None:
    from ..deliveries import print_trigger

    emit_json(shown) if as_json else print_trigger(shown)


COMMANDS: list[Callable[..., Any]] = [add, edit, list_, show, test, retry, pause, resume, remove]
