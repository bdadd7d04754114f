"""What only some features need is installed apart, as an extra of the package."""

from importlib.util import find_spec
from typing import Literal

from perdure.errors import PerdureError, ToolError

Extra = Literal["apprise", "code", "images", "mcp", "otel", "pdf", "postgres", "slack", "web"]

MODULES: dict[Extra, str] = {
    "apprise": "apprise",
    "code": "pydantic_monty",
    "images": "PIL",
    "mcp": "mcp",
    "otel": "opentelemetry.exporter.otlp.proto.http",
    "pdf": "pypdfium2",
    "postgres": "psycopg",
    "slack": "slack_sdk",
    "web": "fastapi",
}
"""A module that shows each extra to be there."""


class MissingExtra(PerdureError, ToolError):
    """A tool that meets this tells the model, who can tell the user."""


def require(extra: Extra, feature: str) -> None:
    """Raises `MissingExtra`. The module is not imported, so this is quick."""
    try:
        is_there = find_spec(MODULES[extra]) is not None
    except ModuleNotFoundError:  # Its parent is missing too.
        is_there = False
    if not is_there:
        raise MissingExtra(f'{feature} needs the "{extra}" extra. In a clone of Perdure: pip install ".[{extra}]"')
