"""A run as it happens: each call and its outcome, and on a terminal the text that is arriving and the budget."""

import sys

from rich.console import Group
from rich.live import Live
from rich.text import Text

from perdure.client import Client
from perdure.masking import masked_preview
from perdure.protocol.labels import call_label, plan_lines
from perdure.protocol.status import RunStatus
from perdure.protocol.transcript import Action, Entry, Plan, Reply, Result, ToolCall
from perdure.record.story import notes_of
from perdure.store.objects import Transcripts
from perdure.store.runs import RunRow
from perdure.threads import in_thread

from .output import console, styled, tell

_LIVE_LINES = 6
_BAR_CELLS = 12


class Progress:
    def __init__(self, client: Client, run_id: str, *, from_start: bool, with_steps: bool = True) -> None:
        self._store, self._run_id = client.backend.store, run_id
        self._from_start, self._with_steps = from_start, with_steps
        self._seen: tuple[int, int] | None = None
        """How many entries and notices have been shown."""
        self._live: Live | None = None

    async def update(self) -> RunRow | None:
        if not (row := await in_thread(self._store.runs.find, self._run_id)):
            return None
        for text, style in await in_thread(self._new_lines, row):
            if self._with_steps:
                tell(text, style)
        if sys.stderr.isatty():
            # A display that is started again would first erase as many lines as it last had.
            self._live = self._live or Live(
                console=console(), transient=True, auto_refresh=False, redirect_stdout=False
            )
            self._live.start()
            self._live.update(_footer(row), refresh=True)
        return row

    def pause(self) -> None:
        """Clear the lines that change, until the next update."""
        if self._live:
            self._live.stop()
        self._live = None

    def _new_lines(self, row: RunRow) -> list[tuple[str, str]]:
        transcripts = self._store.objects.transcripts(row.family)
        if not self._seen:
            head = transcripts.node(row.head) if row.head and not self._from_start else None
            self._seen = (head.start + len(head.entries), len(self._store.runs.notices(row.uid))) if head else (0, 0)
        entries = transcripts.entries(row.head, self._seen[0])
        notices = self._store.runs.notices(row.uid, self._seen[1])
        self._seen = self._seen[0] + len(entries), self._seen[1] + len(notices)
        merged: list[Entry] = list(entries)
        for notice in notices:  # Each belongs before the first thing that happened after it.
            merged.insert(next((i for i, entry in enumerate(merged) if entry.at > notice.at), len(merged)), notice)
        width = max(40, console().width - 12)
        return [line for entry in merged for line in _lines(entry, transcripts, width)]


def _lines(entry: Entry, transcripts: Transcripts, width: int) -> list[tuple[str, str]]:
    def call_line(call: ToolCall, by: str = "") -> tuple[str, str]:
        return f"{call.id:>6} {masked_preview(call_label(call.tool, call.arguments, width), width)}{by}", "bold"

    match entry:
        case Reply(use="step") if entry.calls:
            thinking = masked_preview(entry.text or entry.reasoning, width)
            lines = [(f"{'':6} {thinking}", "italic dim")] * bool(thinking) + list(map(call_line, entry.calls))
        case Action():
            lines = [call_line(entry.call, f" (by {entry.who})" if entry.who else "")]
        case Result():
            text = masked_preview(transcripts.readable(entry), width)
            lines = [(f"{entry.call:>6} {'✓' if entry.ok else '✗'} {text}", "dim" if entry.ok else "red")]
        case Plan():
            return [(f"{'':6} {line}", "cyan") for line in plan_lines(entry.stages)]
        case _:
            lines = []
    notes = [note for note in notes_of(entry) if note.kind not in ("task", "summary")]
    return lines + [(f"{'':6} {masked_preview(str(n), 400)}", "magenta" if n.who else "yellow") for n in notes]


def _footer(row: RunRow) -> Group:
    arriving = styled(row.live, "italic dim").wrap(console(), console().width)[-_LIVE_LINES:] if row.live else []
    return Group(*arriving, _bars(row.status))


def _bars(status: RunStatus) -> Text:
    line = Text(no_wrap=True, overflow="ellipsis")
    for limit, amount in status.budget.items():
        share = min(1, status.usage.of(limit) / amount)
        full = round(share * _BAR_CELLS)
        line.append("━" * full, "red" if share > 0.9 else "cyan").append("─" * (_BAR_CELLS - full), "dim")
        line.append(f" {status.usage.out_of(limit, amount)}  ")
    return line.append(f"waiting for {status.waiting_for}" if status.waiting_for else "working…", "dim")
