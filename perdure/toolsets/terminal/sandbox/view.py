"""The file system as a command sees it: the machine's, read-only, with parts hidden, shown again or replaced."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

_ROOT = Path("/")
_MAX_LINKS = 40


@dataclass(frozen=True)
class _Mount:
    kind: Literal["shown", "writable", "hidden", "replaced", "private", "covered", "link"]
    source: Path = _ROOT


class View:
    """The deepest mount above a path decides about it. Of two at one place, the later one counts."""

    def __init__(self) -> None:
        self._mounts = {_ROOT: _Mount("shown")}
        self._pinned: set[Path] = set()

    def hide(self, path: Path) -> None:
        """A folder is then empty and read-only, and a file cannot be opened."""
        if (path := Path(os.path.realpath(path))) != _ROOT and os.path.lexists(path):
            self._mounts[path] = _Mount("hidden")
            self._pinned.add(path)

    def let_write(self, path: Path) -> None:
        self._mounts[path] = _Mount("writable", path)

    def protect(self, path: Path, *, pinned: bool = True) -> None:
        """Make it read-only. If it is `pinned`, the folders above it cannot be renamed either."""
        if self.is_writable(path := Path(os.path.realpath(path))) and os.path.lexists(path):
            self._mounts[path] = _Mount("shown", path)
            self._pinned |= {path} if pinned else set()

    def replace(self, path: Path, source: Path, *, writable: bool = False) -> None:
        self._mounts[path] = _Mount("private" if writable else "replaced", source)

    def cover(self, path: Path, source: Path) -> None:
        """Put another folder in the place of this one, and of all that was mounted in it."""
        self._mounts = {each: mount for each, mount in self._mounts.items() if path not in each.parents}
        self._mounts[path] = _Mount("covered", source)

    def show(self, path: Path) -> None:
        """Make it readable, with the links that lead to it, unless it is itself one of the hidden places."""
        found = self.follow(path)
        if found and not self.is_visible(found) and found not in self._mounts and os.path.lexists(found):
            self._mounts[found] = _Mount("shown", found)

    def follow(self, path: Path) -> Path | None:
        """Where it leads, which it then also does inside. `None` if a command could have chosen that."""
        done, rest, links = _ROOT, list(path.parts[1:]), 0
        while rest and path.is_absolute() and links < _MAX_LINKS:
            done = done.parent if (part := rest.pop(0)) == ".." else done / part
            if not os.path.islink(done):  # noqa: PTH114 (this never raises)
                continue
            if self.is_writable(done):
                return None
            if not self.is_visible(done):
                self._mounts.setdefault(done, _Mount("link", done.readlink()))
            done, rest, links = _ROOT, [*(done.parent / done.readlink()).parts[1:], *rest], links + 1
        return None if rest else done

    def is_visible(self, path: Path) -> bool:
        return self._mounts[self._place_of(path)].kind in ("shown", "writable", "covered")

    def is_writable(self, path: Path) -> bool:
        return self._mounts[self._place_of(path)].kind == "writable"

    def unseen_in(self, folder: Path) -> list[Path]:
        return [path for path in self._mounts if path.is_relative_to(folder) and not self.is_visible(path)]

    def options(self) -> list[str]:
        """For bubblewrap. This also clears the way for each mount that lies in a private folder."""
        options: list[object] = []
        last: list[object] = []
        for path, mount in sorted(self._mounts.items(), key=lambda each: len(each[0].parts)):
            above = self._mounts[place := self._place_of(path.parent)]
            if above.kind == "private":
                _clear(above.source, path.relative_to(place), mount, path)
            match mount.kind:
                case "hidden" if path.is_dir():
                    options += ["--tmpfs", path]
                    last += ["--remount-ro", path]
                case "hidden" if self.is_visible(path.parent):
                    options += ["--ro-bind", "/dev/null", path]
                case "link" if not self.is_visible(path.parent):
                    options += ["--symlink", mount.source, path]
                case "shown" | "replaced":
                    options += ["--ro-bind-try", mount.source if mount.kind == "replaced" else path, path]
                case "private" | "covered":
                    options += ["--bind", mount.source, path]
                case "writable":
                    # A folder with a mount on it cannot be renamed. The second mount of the whole covers those
                    # up, or files could not be moved or linked across them.
                    pins = sorted({up for each in self._pinned for up in each.parents if path in up.parents})
                    for each in [path, *pins, path] if pins else [path]:
                        options += ["--bind", each, each]
            if path == _ROOT:
                options += ["--dev", "/dev", "--proc", "/proc"]
        return list(map(str, options + last))

    def _place_of(self, path: Path) -> Path:
        while path not in self._mounts:
            path = path.parent
        return path


def _clear(private: Path, inside: Path, mount: _Mount, path: Path) -> None:
    """An earlier command may have left a link there, which bubblewrap would follow, or a file where a folder goes."""
    is_folder = mount.kind != "link" and (path if mount.kind == "hidden" else mount.source).is_dir()
    for step in [*reversed(inside.parents[:-1]), inside]:
        found = private / step
        with suppress(OSError):
            is_wrong = found.is_dir() != (is_folder or step != inside) or (step == inside and mount.kind == "link")
            if found.is_symlink():
                found.unlink()
            elif is_wrong and found.exists():
                found.rename(f"{found}.{os.urandom(4).hex()}")
