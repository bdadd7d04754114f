"""The snapshots around a call with an effect, whatever becomes of the worker in between."""

import os
import shutil
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from pathlib import Path

from perdure.home import scratch
from perdure.masking import Secrets
from perdure.store import Store
from perdure.store.snapshots import Facts, SnapshotRow

from . import authorship
from .reach import Reach, worth_bytes
from .scanner import Scanner, TooLarge, stamp_of
from .trees import Trees

_WATCH_SECONDS = 0.5
"""How often a worker renews the claim on a call."""
_FINISHING_SECONDS = 5
_REST_FACTOR = 20
_MAX_LISTED_CHANGES = 1000
OFF = "snapshots are off"


@dataclass
class _Workspace:
    scanner: Scanner
    lock: threading.Lock = field(default_factory=threading.Lock)
    too_large: tuple[float, str] = (0, "")
    """Finding that out can take long, so it is believed for `_REST_FACTOR` times as long."""


class Recorder:
    def __init__(self, store: Store, secrets: Secrets) -> None:
        self._store = store
        self.trees = Trees(store.snapshots.get)
        self._workspace = lru_cache(16)(lambda path: _Workspace(Scanner(Path(path), store, secrets)))

    def begin(
        self,
        uid: str,
        step: int,
        call: str,
        key: str,
        generation: int,
        workspace: Path,
        reach: Reach | None = None,
        *,
        is_partial: bool = False,
    ) -> SnapshotRow:
        """For a call that has not started. If it `is_partial`, only what the call names is recorded."""
        earlier, reach = self._store.snapshots.open_row(key, generation), reach or Reach()
        row_id = earlier.id if earlier else uuid.uuid4().hex
        row = SnapshotRow(row_id, uid, key, generation, call, step, time.time(), socket.gethostname(), str(workspace))
        touched = dict.fromkeys([*reach.changes, *reach.moves, *reach.destroys][:_MAX_LISTED_CHANGES])
        changes = [path.relative_to(workspace).as_posix() for path in touched if path.is_relative_to(workspace)]
        new = reach.to_be_made(workspace)
        row.facts = Facts(named=reach.to_keep(workspace) + new, changes=changes)
        row.facts.only_copies, row.facts.goes_on = reach.only_copies, reach.goes_on
        row.facts.is_partial, row.problem = is_partial, OFF * is_partial

        def with_first(row: SnapshotRow, scanner: Scanner, now: str) -> SnapshotRow:
            row = replace(row, before=now, after=now, facts=row.facts.model_copy())
            row.facts.named = sorted({*scanner.extra, *new})
            sizes = {path: worth_bytes(path, workspace) for path in (*reach.mentions, *touched)}
            sizes |= dict.fromkeys(reach.outer_folders(workspace), 1)
            row.facts.unheld = {str(path): size for path, size in sizes.items() if size and not self.holds(row, path)}
            return row

        return self._record(row, with_first)

    def catch_up(self, row: SnapshotRow) -> SnapshotRow:
        """For a call that an earlier attempt started."""
        if not (row.before and is_here(row)):
            return row
        return self._record(row, lambda row, _, now: self._judged(caught_up(self._store, self.trees, row, now)))

    def end(self, row: SnapshotRow) -> SnapshotRow:
        if row.before and is_here(row):
            row = self._record(replace(row, ended=True), lambda row, _, now: self._judged(replace(row, after=now)))
        else:
            problem = row.problem or "the call was ended from another host"
            self._store.snapshots.save(row := replace(row, ended=True, problem=problem), None)
        self.let_go(row)
        return row

    def let_go(self, row: SnapshotRow) -> None:
        """Drop the copies of the files that the call named, for a call that has ended or has not started."""
        shutil.rmtree(aside_of(row), ignore_errors=True)

    def holds(self, row: SnapshotRow, path: Path) -> bool:
        """Whether the row's first snapshot holds the file or link at this absolute path."""
        if not path.is_relative_to(row.workspace):
            return False
        item = self.trees.find(row.before, path.relative_to(row.workspace).as_posix())
        return item is not None and item.kind in ("file", "link")

    def is_runs_own(self, uid: str, workspace: Path, path: Path) -> bool:
        """Whether a call of the run wrote this file out of nothing, and nobody but its job has changed it since."""
        if not path.is_relative_to(workspace):
            return False
        name, info = path.relative_to(workspace).as_posix(), path.lstat()
        for row in reversed(self._store.snapshots.of_run(uid)):
            if row.ended and name in row.facts.named and not self.trees.find(row.before, name):
                made = self.trees.find(row.after, name)
                is_as_left = made and (row.facts.goes_on or made.stamp == stamp_of(info))
                return bool(is_as_left) and name not in row.facts.arrived and not authorship.has_lost_a_source(row)
        return False

    def _judged(self, row: SnapshotRow) -> SnapshotRow:
        """With what `undo` must know of its changes. Of the files set aside, those that changed enter the store."""
        changes, facts = list(self.trees.compare(row.before, row.after)), row.facts.model_copy()
        for item in (item for change in changes for item in (change.before, change.after) if item):
            if item.kind == "file" and (copy := aside_of(row) / item.value).exists():
                self._store.snapshots.put({item.value: copy.read_bytes()})
        if changes:
            facts.unheld = authorship.unheld_sizes(row, changes) | facts.unheld
            facts.arrived = authorship.arrivals(self.trees, row, changes)
            facts.shared = authorship.shared(self.trees, row, changes, self._store.snapshots.beside(row))
        return replace(row, facts=facts)

    def _record(
        self, row: SnapshotRow, with_snapshot: Callable[[SnapshotRow, Scanner, str], SnapshotRow]
    ) -> SnapshotRow:
        workspace = self._workspace(row.workspace)
        with workspace.lock:
            try:
                while True:
                    row, now = self._scan(workspace, row)
                    taken = with_snapshot(row, workspace.scanner, now) if now else row
                    if self._store.snapshots.save(taken, workspace.scanner.sweeps if now else None):
                        return taken
            except Exception as error:  # A failed snapshot never fails a run.
                row = replace(row, problem=f"{type(error).__name__}: {error}")
        self._store.snapshots.save(row, None)
        return row

    def _scan(self, workspace: _Workspace, row: SnapshotRow) -> tuple[SnapshotRow, str]:
        """A workspace past the limits is recorded in part: what the call names, or what its first snapshot holds."""
        scan, facts, began = partial(workspace.scanner.scan, aside=aside_of(row)), row.facts, time.monotonic()
        if not facts.is_partial:
            try:
                if row.before or began > workspace.too_large[0]:
                    return row, scan(facts.named)
            except TooLarge as error:
                workspace.too_large = began + _REST_FACTOR * (time.monotonic() - began), str(error)
            row = replace(row, problem=workspace.too_large[1])
            if row.before:
                held = (
                    path for path, _, item in self.trees.compare("", row.before) if item and item.value != "ignored"
                )
                return row, scan(held, is_partial=True)
            row.facts = facts.model_copy(update={"is_partial": True})
        return row, scan(facts.named, is_partial=True) if facts.named else ""


def aside_of(row: SnapshotRow) -> Path:
    """Where the copies of ignored files wait on this host, to see whether the call changes them."""
    return scratch(row.key, row.generation).with_suffix(".kept")


def is_here(row: SnapshotRow) -> bool:
    """A container gets a new name each time, and keeps its volumes, so the call's own folder counts too."""
    return row.host == socket.gethostname() or scratch(row.key, row.generation).exists()


def caught_up(store: Store, trees: Trees, row: SnapshotRow, now: str) -> SnapshotRow:
    """The row with a later snapshot. A file that changed after the worker was lost may be a person's work."""
    watched_at = store.claims.watched_at(row.key, row.generation) or 0
    sure_until = watched_at + _WATCH_SECONDS
    with suppress(OSError):
        if (ended_at := (scratch(row.key, row.generation) / "ended").stat().st_mtime) < watched_at + _FINISHING_SECONDS:
            sure_until = ended_at
    if time.time() < watched_at + 2 * _WATCH_SECONDS:
        return replace(row, after=now)
    unsure = set(row.unsure)
    for path, _, item in trees.compare(row.after, now):
        with suppress(OSError):
            if item and item.kind != "folder" and os.lstat(Path(row.workspace, path)).st_ctime > sure_until:
                unsure.add(path)
    return replace(row, after=now, unsure=sorted(unsure))
