"""Copying a folder, within limits."""

import shutil
import stat
from collections.abc import Iterator
from contextlib import suppress
from os import stat_result
from pathlib import Path

from perdure.home import home, remove
from perdure.protocol.limits import MAX_COPY_BYTES, MAX_COPY_FILES
from perdure.store import Store

from .rebuilt import is_cache


class CannotCopy(Exception):
    def __init__(self, why: str, *, is_too_large: bool = True) -> None:
        super().__init__(why)
        self.is_too_large = is_too_large


def own_paths(store: Store) -> set[Path]:
    """Perdure's home and its store's files, which no copy and no snapshot takes."""
    return {path.resolve() for path in (home(), *store.database.files)}


def copy_folder(source: Path, draft: Path, place: Path, left_out: set[Path], *, with_caches: bool) -> None:
    """Make `draft`, which will be renamed to `place`. Caches are `.git`, `node_modules`, virtualenvs and the like."""
    if Path.home().resolve().is_relative_to(source):
        raise CannotCopy(f"{source} holds a home folder")
    found = list(_within_limits(_walk(source, left_out, with_caches), source))
    try:
        draft.mkdir()
        for path, info in found:
            target = draft / path.relative_to(source)
            with suppress(FileNotFoundError, PermissionError):
                if stat.S_ISLNK(info.st_mode) and (named := path.readlink()).is_relative_to(source):
                    target.symlink_to(place / named.relative_to(source))
                elif stat.S_ISDIR(info.st_mode):
                    target.mkdir()
                else:
                    shutil.copy2(path, target, follow_symlinks=False)
        for path, info in reversed(found):
            if stat.S_ISDIR(info.st_mode):
                (draft / path.relative_to(source)).chmod(stat.S_IMODE(info.st_mode))
    except OSError as error:
        remove(draft)
        raise CannotCopy(f"the copy in {draft.parent} failed: {error.strerror}", is_too_large=False) from None


def _walk(folder: Path, left_out: set[Path], with_caches: bool) -> Iterator[tuple[Path, stat_result]]:
    """A folder comes before its contents."""
    pending = [folder]
    while pending:
        with suppress(OSError):
            for path in pending.pop().iterdir():
                with suppress(OSError):
                    kind = stat.S_IFMT((info := path.lstat()).st_mode)
                    is_bulk = kind == stat.S_IFDIR and (path.name in (".git", "node_modules") or is_cache(path))
                    if path in left_out or (is_bulk and not with_caches):
                        continue
                    if kind in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                        yield path, info
                        pending += [path] * (kind == stat.S_IFDIR)


def _within_limits(found: Iterator[tuple[Path, stat_result]], source: Path) -> Iterator[tuple[Path, stat_result]]:
    total_bytes = 0
    for number, (path, info) in enumerate(found, 1):
        if number > MAX_COPY_FILES or (total_bytes := total_bytes + info.st_size) > MAX_COPY_BYTES:
            raise CannotCopy(f"{source} has over {MAX_COPY_FILES:,} files or {MAX_COPY_BYTES // 10**9} GB")
        yield path, info
