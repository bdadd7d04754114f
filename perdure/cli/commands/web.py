"""`perdure web`."""

import asyncio
import signal
from typing import TYPE_CHECKING, Annotated

import typer

from perdure.extras import require
from perdure.links import web_link

from ..options import AsJson
from ..output import emit, emit_json

if TYPE_CHECKING:
    from perdure.client import Client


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
