"""What a run did to its workspace, for people."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from perdure.errors import PerdureError
from perdure.masking import Secrets
from perdure.protocol.text import clean, count
from perdure.protocol.transcript import Result, calls_of
from perdure.snapshots.history import Edit, Span, edits_of, gaps_in, net_changes, others_work
from perdure.snapshots.recorder import aside_of, caught_up, is_here
from perdure.snapshots.scanner import Scanner, TooLarge
from perdure.snapshots.trees import Change, Trees
from perdure.snapshots.unified import is_spelled_out, unified
from perdure.store import Store
from perdure.store.runs import RunRow


@dataclass
class ChangedFile:
    """A path that a run changed. A folder's ends with a slash."""

    path: str
    change: Literal["added", "deleted", "modified"]
    left_out: str = ""
    """Why no snapshot holds it, so that it is neither in the diff nor undone."""

    def __str__(self) -> str:
        return f"{self.change} {self.path}" + (f" (not kept: {self.left_out})" if self.left_out else "")


@dataclass
class Diff:
    """What a run, or one step, did to the workspace."""

    text: str = ""
    """A unified diff."""
    files: list[ChangedFile] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    """What the latest snapshot does not hold, and why. A change inside such a folder is not seen."""
    notes: list[str] = field(default_factory=list)
    """Why this may not be the whole story."""


def checked_edits(store: Store, run: RunRow, step: int | None) -> list[Edit]:
    """Raises `PerdureError` if there is no such step, or if the run had effects and took no snapshots."""
    if step is not None and not 0 <= step <= run.step:
        raise _no_step(run, step)
    if not (edits := edits_of(store, run)):
        entries = store.objects.transcripts(run.family, preload=True).entries(run.head)
        ran = {entry.call for entry in entries if isinstance(entry, Result) and entry.ran}
        if any(call.effect in ("once", "idempotent") and call.id in ran for e in entries for call in calls_of(e)):
            raise PerdureError(
                f"Run {run.id} has no snapshots. An agent takes them if it has file or shell tools, "
                "unless it sets snapshots = false."
            )
    return edits


def _no_step(run: RunRow, step: int) -> PerdureError:
    return PerdureError(f"There is no step {step}. Run {run.id} has {count(run.step, 'step')}.")


def list_changes(store: Store, run: RunRow) -> Diff:
    """Without the text, and from the store alone."""
    return _summary(Trees(store.snapshots.get), edits_of(store, run))


def read_edits(store: Store, run: RunRow, span: Span | None) -> tuple[Trees, list[Edit]]:
    """A call that is still under way on this machine shows what it has done so far."""
    edits = [
        edit for edit in checked_edits(store, run, span.step if span else None) if not span or span.has(edit, run.uid)
    ]
    unstored: dict[str, bytes] = {}
    trees = Trees(lambda name: unstored[name] if name in unstored else store.snapshots.get(name))
    for edit in edits:
        if not edit.row.ended and edit.row.before and is_here(edit.row):
            with suppress(OSError, TooLarge):
                unstored |= {copy.name: copy.read_bytes() for copy in aside_of(edit.row).glob("*")}
                scanner = Scanner(Path(edit.row.workspace), store, Secrets(), unstored.update)
                now = scanner.scan(edit.row.facts.named, is_partial=edit.row.facts.is_partial)
                edit.row = caught_up(store, trees, edit.row, now)
    return trees, edits


def read_diff(store: Store, run: RunRow, step: int | None) -> Diff:
    if step is not None and step < 0:
        raise _no_step(run, step)
    trees, edits = read_edits(store, run, None if step is None else Span(only=str(step)))
    diff = _summary(trees, edits)
    held = [change for change in net_changes(trees, edits) if change.is_held]
    diff.text = "".join(part for change in held for part in unified(trees, change))
    if inexact := [change.path for change in held if is_spelled_out(trees, change)]:
        paths = clean(", ".join(inexact[:20]))
        diff.notes.append(f"Not for `git apply`, since control characters or bytes outside UTF-8 are escaped: {paths}")
    return diff


def _summary(trees: Trees, edits: list[Edit]) -> Diff:
    diff = Diff(files=[file for file, _ in changed_files(trees, edits)], notes=notes_on(edits))
    if latest := next((edit.row.after for edit in reversed(edits) if edit.row.after), None):
        diff.left_out = {clean(path): why for path, why in trees.left_out(latest)}
    return diff


def notes_on(edits: list[Edit]) -> list[str]:
    """Why their changes may not be the whole story."""
    notes = gaps_in(edits)
    for row in (edit.row for edit in edits):
        if not row.ended:
            notes.append(f"No worker has seen call {row.call} end, so it may change more.")
        if row.unsure:
            paths = clean(", ".join(row.unsure[:20]))
            notes.append(f"Changed while no worker watched call {row.call}, so perhaps not by the run: {paths}")
    if shared := sorted({path for paths in others_work(edits).values() for path in paths}):
        notes.append(f"Changed while another run was at work, so perhaps by that: {clean(', '.join(shared[:20]))}")
    return notes


def changed_files(trees: Trees, edits: list[Edit]) -> list[tuple[ChangedFile, Change]]:
    """A folder that came or went shows through what it holds."""
    changes = net_changes(trees, edits)
    parents = {change.path.rpartition("/")[0] for change in changes}
    return [(_described(change), change) for change in changes if change.path not in parents or _is_same_kind(change)]


def _is_same_kind(change: Change) -> bool:
    return bool(change.before and change.after and change.before.kind == change.after.kind)


def _described(change: Change) -> ChangedFile:
    items = [item for item in (change.after, change.before) if item]
    path = clean(change.path) + "/" * (items[0].kind == "folder")
    why = next((item.value for item in items if item.kind == "left out"), "")
    return ChangedFile(path, "modified" if len(items) == 2 else "added" if change.after else "deleted", why)
