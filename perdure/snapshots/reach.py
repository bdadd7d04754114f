"""The files that a call names. They are kept before it runs, even if a snapshot would leave them out."""

import os
import stat
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

from perdure.protocol.limits import MAX_SNAPSHOT_BYTES, MAX_SNAPSHOT_FILE_BYTES, MAX_SNAPSHOT_FILES

from .rebuilt import is_cache, is_rebuilt


@dataclass
class Reach:
    """What a call may do to files, as far as its arguments tell. Paths are absolute, and need not exist."""

    mentions: list[Path] = field(default_factory=list)
    """It may read or change these."""
    changes: list[Path] = field(default_factory=list)
    moves: list[Path] = field(default_factory=list)
    """With all that is in them."""
    destroys: list[Path] = field(default_factory=list)
    """It deletes or overwrites these, with all that is in them."""
    folders: list[Path] = field(default_factory=list)
    """Those that it mentions."""
    combs: bool = False
    """Whether it may change any file in those."""
    allowed: list[Path] = field(default_factory=list)
    """Those of the above that the agent's settings let it touch unasked."""
    is_unknown: bool = False
    """Whether it destroys files that are only known when it runs."""
    only_copies: bool = False
    """Whether an old file that turns up is sure to be a copy, as from an archive."""
    goes_on: bool = False
    """Whether it may get to its work after the call has ended."""

    def to_keep(self, workspace: Path) -> list[str]:
        """Relative paths, within the limits of a snapshot. What is surest to be lost comes first."""
        whole = [path for path in (*self.destroys, *self.moves) if path.is_relative_to(workspace)]
        folders = [path for path in self.folders if self.combs and path.is_relative_to(workspace)]
        combed = (path for path in _with_contents(folders, workspace) if ".git" not in path.parts)
        paths = chain(_with_contents(whole, workspace), self.changes, self.mentions, combed)
        chosen, room_bytes = dict[str, None](), MAX_SNAPSHOT_BYTES
        for path in islice(paths, 0 if self.goes_on else MAX_SNAPSHOT_FILES):
            with suppress(OSError, ValueError):
                name, size = path.relative_to(workspace).as_posix(), path.lstat().st_size
                room_bytes -= size * (name not in chosen and size <= MAX_SNAPSHOT_FILE_BYTES)
                if room_bytes >= 0 and name != "." and ".git" not in name.split("/"):
                    chosen[name] = None
        return list(chosen)

    def to_be_made(self, workspace: Path) -> list[str]:
        """Relative paths that it writes, and that are not there yet."""
        new = (path for path in self.destroys if path.is_relative_to(workspace) and not os.path.lexists(path))
        return [path.relative_to(workspace).as_posix() for path in new if ".git" not in path.parts]

    def outer_folders(self, workspace: Path) -> list[Path]:
        """Those that it may copy from, and that no snapshot holds."""
        return [path for path in self.folders if not (path.is_relative_to(workspace) or _is_scratch(path, workspace))]

    def at_stake(self, workspace: Path) -> Iterator[Path]:
        """The files whose content it would destroy, and that a person could miss."""
        doomed = [path for path in self.destroys if path not in self.allowed]
        return (path for path in _with_contents(doomed, workspace) if worth_bytes(path, workspace))


def worth_bytes(path: Path, workspace: Path) -> int:
    """The size of a regular file, unless it is scratch or a build makes it again."""
    with suppress(OSError):
        if stat.S_ISREG((info := path.lstat()).st_mode) and not is_rebuilt(path, workspace):
            return 0 if _is_scratch(path, workspace) else info.st_size
    return 0


def is_never_kept(path: Path, workspace: Path) -> bool:
    """By its place and size alone."""
    is_inside = path.is_relative_to(workspace) and ".git" not in path.relative_to(workspace).parts
    return not is_inside or worth_bytes(path, workspace) > MAX_SNAPSHOT_FILE_BYTES


def is_folder(path: Path) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)  # noqa: PTH112, PTH114 (these never raise)


def _is_scratch(path: Path, workspace: Path) -> bool:
    """Where the workspace itself lies in the temporary folder, so may other work."""
    folders = {Path(tempfile.gettempdir()).resolve(), Path("/tmp").resolve()}
    return not path.is_relative_to(workspace) and any(
        path.parent == each or (path.is_relative_to(each) and not workspace.is_relative_to(each)) for each in folders
    )


def _with_contents(tops: Iterable[Path], workspace: Path) -> Iterator[Path]:
    for top in tops:
        pending = [top]
        while pending:
            path = pending.pop()
            if not is_folder(path):
                yield path
                continue
            with suppress(OSError):
                if not (is_rebuilt(path, workspace) or is_cache(path)):
                    yield path
                    pending += path.iterdir()
