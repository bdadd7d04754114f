"""A few steps of a run's record. The latest ones cost the same to read, however long the run is."""

import base64
from dataclasses import dataclass, field

from perdure.models.messages import RequestSettings, ToolSpec
from perdure.protocol.status import RunStatus
from perdure.protocol.transcript import Attachment, Entry, Reply, Result, Said
from perdure.store import Store
from perdure.store.objects import Transcripts
from perdure.store.runs import RunRow

from .changes import Diff, list_changes
from .story import Step, arrange, read_side_notes


@dataclass
class Excerpt:
    status: RunStatus
    task: str
    """In full."""
    steps: list[Step]
    last_step: int
    """The number of the run's latest step, which may be past this excerpt."""
    live: str
    """Text that is still arriving."""
    attached: dict[int, list[Attachment]] = field(default_factory=dict)
    """What people attached, by step."""
    tools: list[ToolSpec] = field(default_factory=list)
    """Those that the model was last offered."""
    children: list[RunStatus] = field(default_factory=list)
    changes: Diff | None = None
    """Without the text. `None` unless the excerpt is the whole run."""

    @property
    def first_step(self) -> int:
        return self.steps[0].number if self.steps else 0


def read_excerpt(store: Store, row: RunRow, status: RunStatus, steps: int | None, until: int | None) -> Excerpt:
    """So many steps, or all, up to the step `until` or the latest."""
    last = row.step if until is None else min(until, row.step)
    first = last - steps + 1 if steps and last > steps else 0
    transcripts = store.objects.transcripts(row.family, preload=steps is None or last < row.step)
    entries = _entries_since(transcripts, row, first)
    numbers = range(first, last + 1 if last < row.step else last + 2)  # A reply is saved before its step is.
    shown = [entry for entry in [*read_side_notes(store, row), *entries] if entry.step in numbers]
    arranged = [step for step in arrange(shown, transcripts) if step.number >= first]
    excerpt = Excerpt(status, store.runs.input_of(row.uid).task or status.task, arranged, row.step, row.live)
    for said in (entry for entry in shown if isinstance(entry, Said)):
        excerpt.attached.setdefault(said.step, []).extend(said.attachments)
    if shape := next((step.reply.shape for step in reversed(arranged) if step.reply), None):
        excerpt.tools = RequestSettings.model_validate_json(transcripts.text(shape)).tools
    excerpt.children = [child.status for child in store.runs.children(row.uid)]
    excerpt.changes = list_changes(store, row) if not first and last == row.step else None
    return excerpt


def read_image(store: Store, row: RunRow, ref: str) -> tuple[str, bytes] | None:
    """The media type and the bytes, if the run's record has such an image."""
    transcripts = store.objects.transcripts(row.family)
    for entry in transcripts.entries_back(row.head):
        for each in entry.attachments if isinstance(entry, Said | Result) else ():
            if each.ref == ref and each.is_image:
                return each.media_type, base64.b64decode(transcripts.text(ref))
    return None


def _entries_since(transcripts: Transcripts, row: RunRow, step: int) -> list[Entry]:
    found = []
    for entry in transcripts.entries_back(row.head):
        if isinstance(entry, Reply) and entry.use == "step" and entry.step < step:
            break
        found.append(entry)
    return found[::-1]
