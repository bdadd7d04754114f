"""Short names for things, shared by the Temporal UI, the terminal and the report."""

import html
import re

from .state import UNDO_TOOL
from .text import preview, visible
from .transcript import Stage
from .values import Json

_STAGE_MARKS = {"pending": " ", "active": ">", "done": "x", "skipped": "-"}
_MARKDOWN = re.compile(r"[\\`*~\[\]<>]|&(?=#?\w+;)|(?<![^\W_])_|_(?![^\W_])")
_CHAT_MARKUP = re.compile(r"(?<![A-Za-z0-9])@|@(?=everyone|here)|\](?=[(:])")


def call_label(tool: str, arguments: Json, max_chars: int = 60) -> str:
    """Such as `edit_file config.yaml`."""
    return preview(f"{'undo' if tool == UNDO_TOOL else tool} {gist(tool, arguments)}", max_chars)


def gist(tool: str, arguments: Json) -> str:
    """A call's most telling argument. A text says more than a number, and a flag says nothing."""
    if tool == UNDO_TOOL:
        only = str(arguments.get("only", ""))
        return f"{'step' if only.isdigit() else 'call'} {only}" if only else f"to step {arguments.get('to')}"
    telling = (value for kinds in ((str,), (int, float)) for value in arguments.values() if type(value) in kinds)
    return next(filter(str.strip, map(str, telling)), "")


def marked(text: str, is_rehearsal: bool) -> str:
    return " · ".join(filter(None, ["Rehearsal" * is_rehearsal, text]))


def plan_lines(stages: list[Stage]) -> list[str]:
    return [f"[{_STAGE_MARKS[stage.status]}] {stage.title}" for stage in stages]


def plain_markdown(text: str) -> str:
    """The Temporal UI reads a summary as Markdown, and would load an image that one names. Its CLI prints it."""
    return _MARKDOWN.sub(lambda found: f"\\{found[0]}", visible(text))


def plain_chat(text: str) -> str:
    """Text that calls nobody and hides no link in a chat, be that Slack or one that reads Markdown.

    Slack knows no backslash escapes, so mentions and links are broken by a space of no width.
    """
    return _CHAT_MARKUP.sub(lambda found: f"{found[0]}\u200b", html.escape(visible(text), quote=False))
