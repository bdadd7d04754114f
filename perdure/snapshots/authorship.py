"""Where a call's changes came from. Two snapshots show what changed, but not whether `undo` may take it back."""

import re
from contextlib import suppress
from pathlib import Path

from perdure.store.snapshots import SnapshotRow

from .rebuilt import is_rebuilt
from .trees import Change, Trees

_PACKED = re.compile(r"\.(gz|bz2|xz|zst|lz4)$")
_CLOCK_SLACK_SECONDS = 0.02
"""The clock that stamps files lags behind the one that we read."""


def arrivals(trees: Trees, row: SnapshotRow, changes: list[Change]) -> list[str]:
    """Files that are older than the call, and so were moved or packed, from a place that no snapshot holds."""
    gone = {_PACKED.sub("", change.path) for change in changes if change.is_held and not change.after}
    old = []
    for path, before, after in () if row.facts.only_copies else changes:
        with suppress(OSError):
            is_new = after and after.kind in ("file", "left out") and (not before or before.value != after.value)
            is_repacked = _PACKED.sub("", path) in gone
            if after and is_new and not is_repacked and _mtime(row, path) < row.at - _CLOCK_SLACK_SECONDS:
                old.append((path, after.value))
    held = {item.value for _, _, item in trees.compare("", row.before) if item and item.kind == "file"} if old else ()
    return [path for path, content in old if content not in held]


def _mtime(row: SnapshotRow, path: str) -> float:
    return Path(row.workspace, path).lstat().st_mtime


def unheld_sizes(row: SnapshotRow, changes: list[Change]) -> dict[str, int]:
    """The sizes that files had which the call changed, and which no snapshot holds. Such a folder counts as 1."""
    workspace = Path(row.workspace)
    return {
        str(workspace / path): int(before.stamp.split()[0]) if before.stamp else 1
        for path, before, _ in changes
        if before and before.kind == "left out" and not is_rebuilt(workspace / path, workspace)
    }


def has_lost_a_source(row: SnapshotRow) -> bool:
    """Whether a file that the call may have read, and that no snapshot holds, has since been deleted or cut."""

    def size_now(path: Path) -> int:
        with suppress(OSError):
            return path.lstat().st_size
        return 0

    return any(size_now(Path(path)) < size for path, size in row.facts.unheld.items())


def shared(trees: Trees, row: SnapshotRow, changes: list[Change], others: list[SnapshotRow]) -> dict[str, list[str]]:
    """For each path, the other runs whose calls may have changed it meanwhile. A call that names it is its author."""
    found: dict[str, list[str]] = {}
    for other in others:
        for path, _, after in changes:
            saw_it = trees.find(other.before, path) != (trees.find(other.after, path) if other.ended else after)
            if saw_it and (path in other.facts.changes or path not in row.facts.changes):
                found.setdefault(path, []).append(other.uid)
    return found
