"""Whether a file or a folder could be had again: from a snapshot, or from a build."""

import os
from pathlib import Path

from perdure.snapshots import rebuilt
from perdure.snapshots.rebuilt import is_among
from perdure.tools.tool import Holds

from .targets import TargetPath


def is_rebuilt_name(name: str) -> bool:
    return is_among(name, [*rebuilt.FOLDERS, *rebuilt.FILES])


class Recovery:
    def __init__(self, workspace: Path, holds: Holds) -> None:
        self.workspace = workspace.resolve()
        self._as_given, self._holds = workspace, holds

    def covers(self, target: TargetPath) -> bool:
        """Whether nothing would be lost with it. A repository is never covered, not even among builds' products."""
        path = target.path
        if not path.is_relative_to(self.workspace) or ".git" in path.relative_to(self.workspace).parts:
            return False
        if path.is_symlink() or not path.is_dir():
            return not os.path.lexists(path) or self.is_rebuilt(path) or self._is_held(path)
        return not target.with_contents or (path != self.workspace and self._covers_contents(path))

    def is_rebuilt(self, path: Path) -> bool:
        return rebuilt.is_rebuilt(path, self.workspace)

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
                    folders.append((Path(entry), is_rebuilt or is_among(entry.name, rebuilt.FOLDERS)))
                elif not (is_rebuilt or is_among(entry.name, rebuilt.FILES) or self._is_held(Path(entry))):
                    return False
        return True

    def _is_held(self, path: Path) -> bool:
        return self._holds(self._as_given / path.relative_to(self.workspace))
