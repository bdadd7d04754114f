"""Fixtures for pytest. They need pytest-asyncio."""

import os
from collections.abc import AsyncIterator, Iterator
from pathlib import Path

import pytest
import pytest_asyncio

from perdure.hosting.server import EmbeddedServer, Server

from .isolation import isolated
from .model import ScriptedModel
from .stack import Stack


@pytest.fixture(scope="session")
def temporal_server(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Server]:
    """A real Temporal server, shared by the session's tests."""
    embedded = EmbeddedServer(tmp_path_factory.mktemp("temporal"), Server(port=0, ui_port=0))
    yield embedded.start()
    embedded.stop()


@pytest.fixture
def model(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ScriptedModel]:
    """A scripted model that the environment points to, in place of any real key, server or store."""
    with isolated(tmp_path_factory.mktemp("home")) as scripted:
        yield scripted
    assert not scripted.violations, f"A strict server would have refused a request: {scripted.violations}"


@pytest_asyncio.fixture
async def stack(temporal_server: Server, model: ScriptedModel, tmp_path: Path) -> AsyncIterator[Stack]:
    os.environ.update(TEMPORAL_ADDRESS=temporal_server.address, PERDURE_UI_URL=temporal_server.ui)  # Undone by `model`.
    async with Stack(tmp_path, model) as opened:
        yield opened
