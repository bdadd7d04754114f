"""The commands that concern all runs: `event` and `free`."""

from typing import TYPE_CHECKING, Annotated

import typer

from perdure.errors import PerdureError

from ..options import AsJson, Who, json_value
from ..output import emit_json, tell

if TYPE_CHECKING:
    from perdure.client import Client


async def event(
    client: "Client",
    key: Annotated[str, typer.Argument(help="What the tool gave to `WaitFor`.")],
    payload: Annotated[str, typer.Argument(metavar="JSON", help="It becomes the call's result.")] = "null",
    event_id: Annotated[
        str | None, typer.Option("--id", metavar="NAME", help="An id of your own. A repeat counts once.")
    ] = None,
    who: Who = None,
    as_json: AsJson = False,
) -> None:
    """Deliver an outside event to the calls that wait for it, or keep it for the next one."""
    from perdure.protocol.limits import MAX_EVENT_DAYS

    try:
        value = json_value(payload)
    except ValueError as error:
        raise PerdureError(f"""The event must be JSON, such as '{{"passed": true}}' or '"done"' ({error}).""") from None
    delivered = await client.event(key, value, id=event_id, who=who)
    if delivered.is_repeat:
        tell("An event with this id came before, so this one does not count.")
    elif delivered.runs:
        tell(f"Delivered to {', '.join(delivered.runs)}.")
    else:
        tell(f"No call waits for it yet. It is kept for {MAX_EVENT_DAYS} days.")
    if as_json:
        emit_json(delivered)


async def free(
    client: "Client",
    tool: Annotated[str, typer.Argument(help="The tool's name.")],
    key: Annotated[str, typer.Argument(help="The key, as the tool makes it.")],
    reason: Annotated[str, typer.Option(help="Why, for the record.")] = "",
    who: Who = None,
    as_json: AsJson = False,
) -> None:
    """Free a tool's key, so that its effect may happen once more."""
    await client.free_key(tool, key, reason=reason, who=who)
    emit_json({"tool": tool, "key": key}) if as_json else tell("The next call with this key will run.")
