"""The commands of `perdure token`."""

from collections.abc import Callable
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from perdure.protocol.run_labels import labels_from

from ..invoking import agent_name
from ..options import AsJson
from ..output import emit, emit_json, tell

if TYPE_CHECKING:
    from perdure.client import Client
    from perdure.store.tokens import Person

Name = Annotated[str, typer.Argument(metavar="NAME", help="The person or program that the token belongs to.")]


async def add(
    client: "Client",
    name: Name,
    read_only: Annotated[bool, typer.Option("--read-only", help="It can see runs, and change nothing.")] = False,
    role: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="A role that a tool's `approvers` may name. Repeats.")
    ] = None,
    agent: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="It sees only this agent's runs. Its file will do. Repeats."),
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="It sees only runs with this label. Repeats.")
    ] = None,
    expires: Annotated[str | None, typer.Option(metavar="DURATION", help="How long it lasts, such as 90d.")] = None,
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it. It cannot be shown again."""
    labels: dict[str, list[str]] = {}
    for key, value in (pair for each in label or () for pair in labels_from([each]).items()):
        labels.setdefault(key, []).append(value)
    agents = [agent_name(each) or "" for each in agent or ()]
    made = await client.tokens.add(
        name, read_only=read_only, roles=role or (), agents=agents, labels=labels, expires=expires
    )
    if not as_json:
        return emit(made)
    return emit_json({"token": made} | next(_as_json(each) for each in await client.tokens.list() if each.name == name))


async def list_(client: "Client", as_json: AsJson = False) -> None:
    """List who has a token, and what each may do."""
    people = await client.tokens.list()
    if as_json:
        return emit_json(list(map(_as_json, people)))
    width = max((len(each.name) for each in people), default=0)
    for each in people:
        rights = "expired: " * each.has_expired + each.rights
        emit(f"{each.name:{width}}  since {each.created_at:%Y-%m-%d %H:%M} UTC  {rights}")
    return None if people else tell("There are no tokens. Make one: perdure token add NAME")


async def revoke(client: "Client", name: Name, as_json: AsJson = False) -> None:
    """End a token, with its browsers' sign-ins and its open streams."""
    await client.tokens.revoke(name)
    emit_json({"revoked": name}) if as_json else tell("Revoked.")


def _as_json(person: "Person") -> dict[str, Any]:
    times = {"created_at": person.created_at, "expires_at": person.expires_at}
    return asdict(person) | {name: time and time.isoformat() for name, time in times.items()}


COMMANDS: list[Callable[..., Any]] = [add, list_, revoke]
