"""Making a call's changes again in another folder. As in `undo`, what someone else has changed is not touched."""

import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from perdure.protocol.limits import MAX_SNAPSHOT_FILE_BYTES
from perdure.store.snapshots import SnapshotRow

from .rebuilt import is_among
from .restore import Undone, enact
from .trees import Change, Item, Trees, name_of

_CACHES = ("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", "*.pyc")
_CHANGED = "something else has changed it since"


def changes_of(trees: Trees, row: SnapshotRow) -> list[Change]:
    """Without caches, which any run of a program changes."""
    changes = trees.compare(row.before, row.after)
    return [each for each in changes if not any(is_among(part, _CACHES) for part in each.path.split("/"))]


def conflicts(changes: Iterable[Change], workspace: Path) -> dict[str, str]:
    """The paths at which these changes, made in this order, would not fit. Each has its reason."""
    return {change.path: why for change, why in _judged(changes, workspace) if why}


def carry(trees: Trees, changes: Iterable[Change], workspace: Path) -> Undone:
    """What is so already is passed over, so a second call does no harm."""
    judged = list(_judged(changes, workspace))
    plan = [change for change, why in judged if not why]
    done = enact(trees, plan, workspace, orphans={change.path for change in plan})
    # A folder that is to go may hold what no snapshot did.
    done.kept = {path: why for path, why in done.kept.items() if not _is_emptied(path, plan)}
    done.kept |= {change.path: why for change, why in judged if why}
    return done


def item_at(path: Path) -> Item | None:
    """What a snapshot would have there."""
    try:
        info = path.lstat()
        if stat.S_ISLNK(info.st_mode):
            return Item("link", 0, os.readlink(path))  # noqa: PTH115
        if stat.S_ISDIR(info.st_mode):
            return Item("folder", stat.S_IMODE(info.st_mode))
        if stat.S_ISREG(info.st_mode) and info.st_size <= MAX_SNAPSHOT_FILE_BYTES:
            return Item("file", stat.S_IMODE(info.st_mode), name_of(path.read_bytes()))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        pass
    return Item("left out")


def _judged(changes: Iterable[Change], workspace: Path) -> Iterator[tuple[Change, str]]:
    """Each change that is still to be made, with why it cannot be."""
    expected: dict[str, Item | None] = {}
    for change in (each for each in changes if each.is_held):
        path = workspace / change.path
        now = expected[change.path] if change.path in expected else item_at(path)
        if now == change.after or (not change.before and _are_folders(now, change.after)):
            continue
        if change.path.rpartition("/")[0] not in expected and path.parent.resolve() != path.parent:
            yield change, "its folder has become a link"
        elif now == change.before or _are_folders(now, change.before):
            expected[change.path] = change.after
            yield change._replace(before=now), ""
        else:
            yield change, _CHANGED


def _are_folders(*items: Item | None) -> bool:
    return all(item and item.kind == "folder" for item in items)


def _is_emptied(path: str, plan: list[Change]) -> bool:
    return any(each.path == path and _are_folders(each.before) and not each.after for each in plan)
