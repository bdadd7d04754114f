"""What a person changes under a read-only mount while a command runs.

A mount covers one inode. A save that renames a new file over the old one so leaves the new one writable.
"""

from contextlib import suppress
from pathlib import Path

from .repositories import config_fingerprints, hook_fingerprints


class Mounts:
    def __init__(self, own_files: list[str], repositories: list[str]) -> None:
        self._own, self._repositories = list(map(Path, own_files)), list(map(Path, repositories))
        in_git = (folder / name for folder in self._repositories for name in ("", "hooks", "config"))
        self._inodes = {path: _inode(path) for path in (*self._own, *in_git)}

    def is_own_file_exposed(self) -> bool:
        return not all(map(self._is_same, self._own))

    def by_a_person(self, *, is_fresh: bool) -> set[str]:
        """The fingerprints of the hooks and settings that the command cannot have made.

        A replaced config counts once, and only if the look `is_fresh`, since the command can write it from then on.
        """
        found = set[str]()
        for folder in filter(self._is_same, self._repositories):
            if not is_fresh and self._is_same(folder / "hooks"):
                found |= hook_fingerprints(folder)
            if is_fresh and self._inodes[config := folder / "config"] and not self._is_same(config):
                found |= config_fingerprints(folder)
                self._inodes[config] = None
        return found

    def _is_same(self, path: Path) -> bool:
        return self._inodes[path] is not None and self._inodes[path] == _inode(path)


def _inode(path: Path) -> int | None:
    with suppress(OSError):
        return path.lstat().st_ino
    return None
