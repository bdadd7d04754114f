"""Short names for things, shared by the Temporal UI, the terminal and the report."""

import re
import shlex

from .text import preview
from .transcript import Stage
from .values import Json

_STAGE_MARKS = {"pending": " ", "active": ">", "done": "x", "skipped": "-"}


def call_label(tool: str, arguments: Json, max_chars: int = 60) -> str:
    """Such as `edit_file config.yaml`."""
    first = next((value for value in arguments.values() if isinstance(value, str | int | float)), "")
    return preview(f"{tool} {first}", max_chars)


def plan_lines(stages: list[Stage]) -> list[str]:
    return [f"[{_STAGE_MARKS[stage.status]}] {stage.title}" for stage in stages]


def command(verb: str, run_id: str, rest: str = "") -> str:
    return f"perdure {verb} {shlex.quote(run_id)} {rest}".rstrip()


def plain_markdown(text: str) -> str:
    """The Temporal UI reads a summary as Markdown, and would load an image that one names."""
    return re.sub(r"[\\`*\[\]<>]", lambda found: f"\\{found[0]}", text)
