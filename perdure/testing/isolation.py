"""Keeping a test or a demo away from the user's own keys, servers and store."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

from perdure.hosting.server import EmbeddedServer, Server

from .model import ScriptedModel


@contextmanager
def isolated(home: Path) -> Iterator[ScriptedModel]:
    """A scripted model, and an environment that points to it and to `home`."""
    theirs = ("OPENAI_", "ANTHROPIC_", "PERDURE_", "TEMPORAL_", "OTEL_")
    with ScriptedModel() as model:
        environment = {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | {
            "OPENAI_BASE_URL": model.url,
            "ANTHROPIC_BASE_URL": model.url,
            "PERDURE_HOME": str(home),
            "PERDURE_MODEL": "scripted",
            "PERDURE_TOKENIZER": "estimate",
            "TEMPORAL_CONFIG_FILE": str(home / "none.toml"),
        }
        with patch.dict(os.environ, environment, clear=True):
            yield model


@contextmanager
def scratch_world() -> Iterator[tuple[Path, ScriptedModel]]:
    """For use outside pytest: the same in a temporary folder, with a Temporal server that ends with the block."""
    with tempfile.TemporaryDirectory(prefix="perdure-") as folder, isolated(Path(folder, "home")) as model:
        (server := EmbeddedServer(wanted=Server(port=0, ui_port=0))).start()
        try:
            yield Path(folder), model
        finally:
            server.stop()
