"""The web application, put together."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.staticfiles import StaticFiles

from perdure.client import Client

from . import console
from .access import Brake
from .checkpoint import STATIC, Checkpoint
from .failures import EXPECTED, answer_failure
from .origins import public_origin


def create_app(client: Client) -> FastAPI:
    # FastAPI's own documentation pages would fetch scripts from elsewhere.
    app = FastAPI(title="Perdure", version=version("perdure"), docs_url=None, redoc_url=None, redirect_slashes=False)
    app.state.client, app.state.public_origin, app.state.brake = client, public_origin(), Brake()
    app.add_middleware(Checkpoint)
    for kind in (*EXPECTED, Exception):
        app.add_exception_handler(kind, answer_failure)

    @app.get("/healthz")
    async def health() -> dict[str, bool]:
        return {"ok": True}

    app.include_router(console.router, include_in_schema=False)
    app.mount(STATIC, StaticFiles(directory=Path(console.__file__).with_name("static")), name="static")
    return app
