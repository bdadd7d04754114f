"""The snapshots around a call with an effect, whatever becomes of the worker in between."""

import os
import socket
import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from perdure.home import scratch
from perdure.masking import Secrets
from perdure.store import Store
from perdure.store.snapshots import SnapshotRow

from .scanner import Scanner, TooLarge
from .trees import Trees

_WATCH_SECONDS = 0.5
"""How often a worker renews the claim on a call."""
_FINISHING_SECONDS = 5
_TOO_LARGE_SECONDS = 300


@dataclass
class _Workspace:
    scanner: Scanner
    lock: threading.Lock = field(default_factory=threading.Lock)
    too_large: tuple[float, str] = (0, "")
    """Finding that out takes long, so it is believed for a while."""


class Recorder:
    def __init__(self, store: Store, secrets: Secrets) -> None:
        self._store = store
        self.trees = Trees(store.snapshots.get)
        self._workspace = lru_cache(16)(lambda path: _Workspace(Scanner(Path(path), store, secrets)))

    def begin(self, uid: str, step: int, call: str, key: str, generation: int, workspace: Path) -> SnapshotRow:
        """For a call that has not started."""
        earlier = self._store.snapshots.open_row(key, generation)
        row_id = earlier.id if earlier else uuid.uuid4().hex
        row = SnapshotRow(row_id, uid, key, generation, call, step, time.time(), socket.gethostname(), str(workspace))
        return self._record(row, lambda now: replace(row, before=now, after=now))

    def catch_up(self, row: SnapshotRow) -> SnapshotRow:
        """For a call that an earlier attempt started."""
        if not (row.before and is_here(row)):
            return row
        return self._record(row, lambda now: caught_up(self._store, self.trees, row, now))

    def end(self, row: SnapshotRow) -> SnapshotRow:
        if not (row.before and is_here(row)):
            problem = row.problem or "the call was ended from another host"
            self._store.snapshots.save(row := replace(row, ended=True, problem=problem), None)
            return row
        return self._record(row := replace(row, ended=True), lambda now: replace(row, after=now))

    def holds(self, row: SnapshotRow, path: Path) -> bool:
        """Whether the row's first snapshot holds the file or link at this absolute path."""
        if not path.is_relative_to(row.workspace):
            return False
        item = self.trees.find(row.before, path.relative_to(row.workspace).as_posix())
        return item is not None and item.kind in ("file", "link")

    def _record(self, row: SnapshotRow, with_snapshot: Callable[[str], SnapshotRow]) -> SnapshotRow:
        workspace = self._workspace(row.workspace)
        with workspace.lock:
            until, problem = workspace.too_large
            try:
                while time.monotonic() > until:
                    if self._store.snapshots.save(
                        taken := with_snapshot(workspace.scanner.scan()), workspace.scanner.sweeps
                    ):
                        return taken
            except TooLarge as error:
                workspace.too_large = time.monotonic() + _TOO_LARGE_SECONDS, (problem := str(error))
            except Exception as error:  # A failed snapshot never fails a run.
                problem = f"{type(error).__name__}: {error}"
        self._store.snapshots.save(row := replace(row, problem=problem), None)
        return row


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
