"""Whether a file or a folder could be had again: from a snapshot, or from a build."""

import os
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from perdure.tools.tool import Holds

from . import guard_rules as rules
from .targets import Target


def is_rebuilt_name(name: str) -> bool:
    return _is_among(name, rules.REBUILT_FOLDERS | rules.REBUILT_FILES)


def _is_among(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


class Recovery:
    def __init__(self, workspace: Path, holds: Holds) -> None:
        self.workspace = workspace.resolve()
        self._as_given, self._holds = workspace, holds

    def covers(self, target: Target) -> bool:
        """Whether nothing would be lost with it. A repository is never covered, not even among builds' products."""
        path = target.path
        if not path.is_relative_to(self.workspace) or ".git" in path.relative_to(self.workspace).parts:
            return False
        if path.is_symlink() or not path.is_dir():
            return not os.path.lexists(path) or self.is_rebuilt(path) or self._is_held(path)
        return not target.with_contents or (path != self.workspace and self._covers_contents(path))

    def is_rebuilt(self, path: Path) -> bool:
        """A file or a link that is merely called `build` is no build's folder."""
        parts = path.relative_to(self.workspace).parts
        is_folder = not os.path.lexists(path) or (path.is_dir() and not path.is_symlink())
        in_folder = any(_is_among(part, rules.REBUILT_FOLDERS) for part in (parts if is_folder else parts[:-1]))
        return in_folder or (not path.is_dir() and _is_among(path.name, rules.REBUILT_FILES))

    def _covers_contents(self, top: Path) -> bool:
        folders = [(top, self.is_rebuilt(top))]
        while folders:
            folder, is_rebuilt = folders.pop()
            try:
                entries = list(os.scandir(folder))
            except OSError:
                return False
            for entry in entries:
                if entry.name == ".git":
                    return False
                if entry.is_dir(follow_symlinks=False):
                    folders.append((Path(entry), is_rebuilt or _is_among(entry.name, rules.REBUILT_FOLDERS)))
                elif not (is_rebuilt or _is_among(entry.name, rules.REBUILT_FILES) or self._is_held(Path(entry))):
                    return False
        return True

    def _is_held(self, path: Path) -> bool:
        return self._holds(self._as_given / path.relative_to(self.workspace))
