"""The web server, and its tokens."""

import asyncio
import signal
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.extras import require
from perdure.links import web_link

from ..options import AsJson
from ..output import emit, emit_json, tell

if TYPE_CHECKING:
    from perdure.client import Client

Name = Annotated[str, typer.Argument(metavar="NAME", help="The person or program that the token belongs to.")]


async def web(
    client: "Client",
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on. 0 is any free one.")] = 8400,
    host: Annotated[str, typer.Option(help="The address to listen on. 0.0.0.0 is all of them.")] = "127.0.0.1",
    as_json: AsJson = False,
) -> None:
    """Serve the HTTP API and the console, until SIGTERM or Ctrl-C."""
    require("web", "The web server")
    from perdure.client.tokens import INVITATION_MINUTES
    from perdure.home import login_name
    from perdure.web.server import serve_web

    from ..logs import configure_logs

    configure_logs(as_json=as_json)
    ending = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, ending.set)
    async with serve_web(client, host, port) as address:
        url, first = web_link() or address, await client.tokens.invite(login_name() or "owner")
        link = first and f"{url}/sign-in#token={first}"
        if as_json:
            emit_json({"address": address, "url": url, "sign_in": link})
        else:
            emit(f"Serving at {address}" + (f", for {url}" if url != address else ""))
            once = f"Sign in with this link. It works once, within {INVITATION_MINUTES} minutes: {link}"
            emit(once if link else _HOW_TO_SIGN_IN)
        await ending.wait()


_HOW_TO_SIGN_IN = "Sign in with your token. To make one: perdure token add NAME"


async def add(
    client: "Client",
    name: Name,
    read_only: Annotated[bool, typer.Option("--read-only", help="It can see runs, and change nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Make a token, and print it. It cannot be shown again."""
    made = await client.tokens.add(name, read_only=read_only)
    emit_json({"name": name, "token": made, "read_only": read_only}) if as_json else emit(made)


async def list_(client: "Client", as_json: AsJson = False) -> None:
    """List who has a token."""
    people = await client.tokens.list()
    if as_json:
        return emit_json([asdict(each) | {"created_at": each.created_at.isoformat()} for each in people])
    width = max((len(each.name) for each in people), default=0)
    for each in people:
        may = "read-only" if each.read_only else "full     "
        emit(f"{each.name:{width}}  {may}  since {each.created_at:%Y-%m-%d %H:%M} UTC")
    return None if people else tell("There are no tokens. Make one: perdure token add NAME")


async def revoke(client: "Client", name: Name, as_json: AsJson = False) -> None:
    """End a token, with its browsers' sign-ins and its open streams."""
    await client.tokens.revoke(name)
    emit_json({"revoked": name}) if as_json else tell("Revoked.")
