"""The web application, put together."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from perdure.client import Client

from . import api, console, hooks
from .access import Brake
from .api.events import describe_stream
from .api.replies import failures
from .checkpoint import STATIC, Checkpoint
from .failures import EXPECTED, answer_failure
from .origins import public_origin
from .streams import OpenStreams


def create_app(client: Client) -> FastAPI:
    client = client.acting_for(None)  # Each request acts for its own sender.
    app = FastAPI(
        title="Perdure",
        version=version("perdure"),
        docs_url=None,  # These two pages would fetch scripts from elsewhere.
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.client, app.state.public_origin, app.state.brake = client, public_origin(), Brake()
    app.state.streams = OpenStreams(client)
    app.add_middleware(Checkpoint)
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, answer_failure)

    @app.get("/healthz", responses=failures(400, 503))
    async def health() -> dict[str, bool]:
        """Say whether this server can read the store. It needs no token."""
        await client.tokens.list()
        return {"ok": True}

    app.include_router(hooks.router)
    app.include_router(api.router)
    app.openapi = lambda: describe_stream(FastAPI.openapi(app))  # type: ignore[method-assign]
    app.include_router(console.router, include_in_schema=False)
    app.mount(STATIC, StaticFiles(directory=Path(console.__file__).with_name("static")), name="static")
    return app
