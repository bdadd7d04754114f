"""Taking a run's changes back. Only what is still as the run left it is touched, and only what a snapshot holds."""

import errno
import os
import stat
import uuid
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from perdure.protocol.text import clean
from perdure.store.snapshots import SnapshotRow

from .authorship import has_lost_a_source
from .history import Edit, gaps_in, others_work
from .reach import Reach
from .trees import Change, Item, Trees

_REASONS = {errno.ENOTEMPTY: "it holds other files", errno.ENOENT: "its folder is gone"}


@dataclass
class Undone:
    """What `Run.undo` did. Paths are relative to the workspace."""

    restored: list[str] = field(default_factory=list)
    deleted: list[str] = field(default_factory=list)
    kept: dict[str, str] = field(default_factory=dict)
    """Paths that the run changed and that were not put back, each with the reason."""
    notes: list[str] = field(default_factory=list)
    """Which calls have no snapshot, and why."""


def reach_of(trees: Trees, edits: list[Edit], workspace: Path) -> Reach:
    """What the snapshots around an undo must hold, ignored or not."""
    names = [change.path for edit in edits for change in trees.compare(edit.row.before, edit.row.after)]
    names += [name for edit in edits for name in edit.row.facts.named]
    paths = [workspace / name for name in dict.fromkeys(names)]
    return Reach(changes=paths, destroys=[path for path in paths if not os.path.lexists(path)], only_copies=True)


def undo(trees: Trees, edits: list[Edit], now: str, workspace: Path) -> Undone:
    """`now` is a snapshot of the workspace that has just been taken."""
    plan, blocked = _plan(trees, edits, now)
    named = {name for edit in edits for name in edit.row.facts.named}  # No snapshot shows who removed their folders.
    undone = enact(trees, plan, workspace, {each.path for each in plan if each.path.partition(".before")[0] in named})
    for change in plan:
        is_missed = change.path in undone.kept and change.after and change.after.kind == "file"
        if is_missed and (path := _past_obstacle(workspace, change.path)):
            with suppress(OSError):
                path.parent.mkdir(parents=True, exist_ok=True)
                _make(path, change.after, trees)
                undone.restored.append(clean(path.relative_to(workspace).as_posix()))
    undone.kept = {clean(path): why for path, why in sorted((blocked | undone.kept).items())}
    undone.notes = gaps_in(edit for edit in edits if edit.row.ended or edit.row.after != now)
    return undone


def enact(trees: Trees, plan: list[Change], workspace: Path, orphans: Container[str]) -> Undone:
    """`plan` has a folder before its contents. The folders of `orphans` are made if they are missing."""
    undone = Undone()

    def make(path: Path, change: Change) -> None:
        if change.path in orphans:
            path.parent.mkdir(parents=True, exist_ok=True)
        _make(path, change.after, trees)

    def attempt(change: Change, action: Callable[[Path, Change], object]) -> None:
        path = workspace / change.path
        try:
            if path.parent.resolve() == path.parent:
                action(path, change)
            elif action is make:
                undone.kept[change.path] = "its folder has become a link"
        except OSError as error:
            why = _REASONS.get(error.errno or 0) or str(error.strerror).lower()
            undone.kept.setdefault(change.path, why)

    for change in plan:
        attempt(change, _unlock)
    for change in reversed(plan):
        attempt(change, _remove)
    for change in plan:
        if change.after and change.path not in undone.kept:
            attempt(change, make)
    for change in reversed(plan):
        attempt(change, _set_folder_mode)
        if change.path not in undone.kept:
            (undone.restored if change.after else undone.deleted).insert(0, clean(change.path))
    return undone


def _plan(trees: Trees, edits: list[Edit], now: str) -> tuple[list[Change], dict[str, str]]:
    """From what each path is to what it should be, a folder before its contents. And why some cannot go all the way."""
    kept: dict[str, str] = {}
    wanted: dict[str, Item | None] = {}
    displaced: dict[str, Item | None] = {}
    shared = others_work(edits)
    for row in (edit.row for edit in reversed(edits)):
        has_lost = has_lost_a_source(row)
        for change in trees.compare(row.before, row.after):
            path, state = change.path, wanted.get(change.path, trees.find(now, change.path))
            if path in displaced:
                displaced[path] = change.before
            is_siblings_work = path in wanted and path in row.facts.shared and path not in shared[row.id]
            if path in kept or state == change.before or (is_siblings_work and not change.is_held):
                continue
            is_file = change.after and (change.after.kind == "file" or change.after.stamp)
            if why := _why_kept(change, state, row, shared[row.id], is_begun=path in wanted):
                kept[path] = why
            elif is_file and (has_lost or path in row.facts.arrived):
                kept[path] = "it may be the only copy of a file that no snapshot holds"
            else:
                wanted[path] = change.before
            if path in kept and (not why or not change.is_held or path in row.facts.named):
                displaced[path] = change.before
    for path, item in displaced.items():  # What stood there at first comes back beside it.
        is_missed = item and item.kind == "file" and item != wanted.get(path, trees.find(now, path))
        if item and is_missed and (name := _name_beside(trees, now, path, item)):
            wanted[name] = item
    planned = (Change(path, trees.find(now, path), wanted[path]) for path in sorted(wanted, key=lambda p: p.split("/")))
    return [change for change in planned if change.before != change.after], kept


def _why_kept(change: Change, state: Item | None, row: SnapshotRow, shared: set[str], is_begun: bool) -> str:
    if not change.is_held:
        left_out = next(item for item in (change.before, change.after) if item and item.kind == "left out")
        why = f"no snapshot holds it ({left_out.value})"
        return f"put back only as far as call {row.call} left it, since before that {why}" if is_begun else why
    if change.path in row.unsure:
        return "it changed while no worker watched, so perhaps not by the run"
    if change.path in shared:
        return "another run was at work there, and may have made this change"
    if state != change.after and is_begun:
        return "put back only as far as a change that someone else made between two calls"
    return "something else has changed it since" if state != change.after else ""


def _name_beside(trees: Trees, now: str, path: str, item: Item) -> str | None:
    names = (f"{path}.before{f'-{number}' * (number > 1)}" for number in range(1, 100))
    return next((name for name in names if trees.find(now, name) in (None, item)), None)


def _past_obstacle(workspace: Path, name: str) -> Path | None:
    """A free place for a file whose own is now a folder, or lies below what is no longer one."""
    path = workspace / name
    folders = (workspace / each for each in reversed(Path(name).parents))
    obstacle = next((each for each in folders if each.is_file()), path if path.is_dir() else None)
    beside = obstacle and obstacle.with_name(f"{obstacle.name}.before") / path.relative_to(obstacle)
    return beside if beside and beside.resolve() == beside and not os.path.lexists(beside) else None


def _is_folder(item: Item | None) -> bool:
    return item is not None and item.kind == "folder"


def _unlock(path: Path, change: Change) -> None:
    if change.before and _is_folder(change.before):
        path.chmod(change.before.mode | stat.S_IRWXU)


def _remove(path: Path, change: Change) -> None:
    """A file or link that another one replaces stays until then."""
    if _is_folder(change.before) and not _is_folder(change.after):
        path.rmdir()
    elif change.before and not _is_folder(change.before) and (not change.after or _is_folder(change.after)):
        path.unlink()


def _make(path: Path, item: Item | None, trees: Trees) -> None:
    if not item:
        return
    if item.kind == "folder":
        path.mkdir(0o700, exist_ok=True)
        return
    draft = path.with_name(f".perdure-{uuid.uuid4().hex[:12]}")
    try:
        if item.kind == "link":
            draft.symlink_to(item.value)
        else:
            draft.touch(0o600, exist_ok=False)
            draft.write_bytes(trees.content(item.value))
            with suppress(OSError):  # A worker that runs as root must not take the user's files for itself.
                owner = (path if path.exists() else path.parent).lstat()
                os.chown(draft, owner.st_uid, owner.st_gid)
            draft.chmod(item.mode)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _set_folder_mode(path: Path, change: Change) -> None:
    item = change.after if _is_folder(change.after) else change.before
    if item and _is_folder(item) and path.is_dir() and not path.is_symlink():
        path.chmod(item.mode)
