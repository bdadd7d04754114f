"""A run as it happens: each call and its outcome, and on a terminal the text that is arriving and the budget."""

import sys

from rich.console import Group
from rich.live import Live
from rich.text import Text

from perdure.client import Run
from perdure.masking import masked_preview
from perdure.protocol.captions import call_label, plan_lines
from perdure.protocol.state import UNDO_TOOL
from perdure.protocol.status import RunStatus
from perdure.record.events import CallEvent, CommandEvent, NoteEvent, ReplyEvent, ResultEvent, RunEvent
from perdure.record.steps import Note
from perdure.record.undoing import describe_undone, undone_in

from .output import console, sign_of, styled, tell

_LIVE_LINES = 6
_BAR_CELLS = 12


class Progress:
    def __init__(self, run: Run, after: str | None = None, *, with_steps: bool = True) -> None:
        self._run, self._cursor, self._with_steps = run, after, with_steps
        self._live: Live | None = None
        self._undoing = ""

    async def update(self) -> RunStatus | None:
        """Show what is new. Gives the store's last word, once there is one."""
        arriving, width = "", max(40, console().width - 12)
        async for event in self._run.events(self._cursor, follow=False):
            self._cursor, arriving = event.cursor, event.text if event.kind == "text" else ""
            for text, style in _lines(self._in_words(event), width) if self._with_steps else ():
                tell(text, style)
        if not self._cursor:
            return None
        status = await self._run.last_saved()
        if sys.stderr.isatty():
            # A display that is started again would first erase as many lines as it last had.
            self._live = self._live or Live(
                console=console(), transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._live.start()
            self._live.update(_footer(arriving, status), refresh=True)
        return status

    def _in_words(self, event: RunEvent) -> RunEvent:
        """The result of an undo is JSON, for the model."""
        if event.kind == "call" and event.call.tool == UNDO_TOOL:
            self._undoing = event.call.id
        if event.kind == "result" and event.call == self._undoing and (undone := undone_in(event.text)):
            return event.model_copy(update={"text": describe_undone(undone)})
        return event

    def pause(self) -> None:
        """Clear the lines that change, until the next update."""
        if self._live:
            self._live.stop()
        self._live = None


def _lines(event: RunEvent, width: int) -> list[tuple[str, str]]:
    match event:
        case ReplyEvent() if event.calls and (thinking := masked_preview(event.text or event.reasoning, width)):
            return [(f"{'':6} {thinking}", "italic dim")]
        case CallEvent(call=call):
            label = masked_preview(call_label(call.tool, call.arguments, width), width)
            return [(f"{call.id:>6} {label}{f' (by {event.who})' if event.who else ''}", "bold")]
        case ResultEvent():
            text = masked_preview(event.text, width)
            return [(f"{event.call:>6} {sign_of(event.outcome)} {text}", "dim" if event.ok else "red")]
        case NoteEvent(what="plan"):
            return [(f"{'':6} {line}", "cyan") for line in plan_lines(event.plan)]
        case NoteEvent() | CommandEvent() if event.what not in ("task", "summary"):
            note = Note(event.what, event.text, getattr(event, "who", ""), None, getattr(event, "verified", False))
            return [(f"{'':6} {masked_preview(str(note), 400)}", "magenta" if note.who else "yellow")]
    return []


def _footer(arriving: str, status: RunStatus) -> Group:
    lines = styled(arriving, "italic dim").wrap(console(), console().width)[-_LIVE_LINES:] if arriving else []
    return Group(*lines, _bars(status))


def _bars(status: RunStatus) -> Text:
    line = Text("rehearsal  " * status.rehearsal, no_wrap=True, overflow="ellipsis")
    for limit, amount in status.budget.items():
        share = min(1, status.usage.of(limit) / amount)
        full = round(share * _BAR_CELLS)
        line.append("━" * full, "red" if share > 0.9 else "cyan").append("─" * (_BAR_CELLS - full), "dim")
        line.append(f" {status.usage.out_of(limit, amount)}  ")
    return line.append(f"waiting for {status.waiting_for}" if status.waiting_for else "working…", "dim")
