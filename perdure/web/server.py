"""Serving the application on a port."""

import asyncio
import socket
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, asynccontextmanager, nullcontext

import uvicorn

from perdure.client import Client
from perdure.errors import PerdureError

from .app import create_app

_DRAIN_SECONDS = 3


class _Server(uvicorn.Server):
    def capture_signals(self) -> AbstractContextManager[None]:  # type: ignore[override]
        """Signals are the caller's to handle."""
        return nullcontext()


@asynccontextmanager
async def serve_web(client: Client, host: str = "127.0.0.1", port: int = 0) -> AsyncIterator[str]:
    """Serve the API and the console while the block lasts, and give their address. Port 0 is any free one."""
    app = create_app(client)
    config = uvicorn.Config(
        app,
        lifespan="off",
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        timeout_graceful_shutdown=_DRAIN_SECONDS,
    )
    with _listen(host, port) as listener:
        serving = asyncio.create_task((server := _Server(config)).serve([listener]))
        try:
            yield _address(listener)
        finally:
            server.should_exit = True
            app.state.streams.end_all()
            await serving


def _listen(host: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, TypeError) as error:
        raise PerdureError(f"Cannot listen on {host}, port {port}: {error}. Choose another --port or --host.") from None
    # asyncio does this only for sockets of its own making. Without it, each body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
