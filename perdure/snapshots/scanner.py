"""Taking a snapshot: from a workspace's files to blobs. A file whose `stat` is unchanged is not read again."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from pathlib import Path

from perdure.masking import Secrets
from perdure.protocol.limits import MAX_SNAPSHOT_BYTES, MAX_SNAPSHOT_FILE_BYTES, MAX_SNAPSHOT_FILES
from perdure.store import Store

from .copying import own_paths
from .trees import TOO_LARGE, Item, Listing, encode, name_of
from .walk import walk

_KINDS = (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK)
_BATCH_BYTES = 8_000_000
_SETTLED_NANOSECONDS = 2_000_000_000
"""A file that changed this recently could change again and keep its times, on a file system with a coarse clock."""

_Known = dict[str, tuple[tuple[int, ...], Item]]
"""For each file, its `stat` and what it held then."""
_Listed = dict[str, tuple[Listing, str]]
"""For each folder, its listing and the hash of that."""


class TooLarge(Exception):
    pass


class Scanner:
    def __init__(
        self, workspace: Path, store: Store, secrets: Secrets, put: Callable[[dict[str, bytes]], None] | None = None
    ) -> None:
        """`put` gets the content that the store lacks, in place of the store."""
        self._workspace, self._blobs, self._secrets = workspace, store.snapshots, secrets
        self._put = put or store.snapshots.put
        own = own_paths(store)
        self._own = {path.relative_to(workspace).as_posix() for path in own if path.is_relative_to(workspace)}
        self.sweeps: int | None = None
        """The store's count when the last scan began. What is remembered here is only true while that stands."""
        self.extra: set[str] = set()
        """The paths that the last scan took only because they were named."""
        self._known: _Known = {}
        self._listings: _Listed = {}
        self._batch: dict[str, bytes] = {}
        self._batch_bytes = 0

    def scan(self, named: Iterable[str] = (), *, is_partial: bool = False, aside: Path | None = None) -> str:
        """Store what is new, and give the hash of the top folder's listing. Raises `TooLarge`.

        Args:
            named: Paths to take even if they are ignored or, if it `is_partial`, the only ones.
            aside: A folder for the content of such files, which are often private, in place of the store.
        """
        if (sweeps := self._blobs.sweeps()) != self.sweeps:
            self._known, self._listings, self.sweeps = {}, {}, sweeps
        folders: dict[str, Listing] = defaultdict(dict)
        known, listings, settled = _Known(), _Listed(), time.time_ns() - _SETTLED_NANOSECONDS
        survey = _Survey(self._workspace, self._own, named, is_partial)
        self.extra = survey.extra

        def close(folder: str) -> str:
            listing, last = folders[folder], self._listings.get(folder)
            listings[folder] = last if last and last[0] == listing else (listing, self._keep(encode(listing)))
            return listings[folder][1]

        # Backwards, so that a folder comes after all that it contains.
        for path, (info, why_not) in reversed(survey.paths().items()):
            if why_not:
                item = _left_out(why_not, info)
            elif stat.S_ISDIR(info.st_mode):
                item = Item("folder", stat.S_IMODE(info.st_mode), close(path))
            else:
                signature = info.st_ino, info.st_size, info.st_mode, info.st_mtime_ns, info.st_ctime_ns
                last = self._known.get(path)
                place = aside if path in survey.extra else None
                item = last[1] if last and last[0] == signature else self._read(path, info, place)
                if info.st_ctime_ns < settled and not place:
                    known[path] = signature, item
            folder, _, name = path.rpartition("/")
            folders[folder][name] = item
        root = close("")
        self._flush()
        self._known, self._listings = known, listings
        return root

    def _read(self, path: str, info: os.stat_result, aside: Path | None) -> Item:
        try:
            if stat.S_ISLNK(info.st_mode):
                return Item("link", 0, os.readlink(self._workspace / path))  # noqa: PTH115
            with open(self._workspace / path, "rb", opener=_open_as_it_is) as file:
                content = file.read(MAX_SNAPSHOT_FILE_BYTES + 1) or b""
        except OSError:
            return _left_out("unreadable", info)
        if len(content) > MAX_SNAPSHOT_FILE_BYTES:
            return _left_out(TOO_LARGE, info)
        if self._secrets.are_in(content):
            return _left_out("holds a secret", info)
        return Item("file", stat.S_IMODE(info.st_mode), _set_aside(aside, content) if aside else self._keep(content))

    def _keep(self, content: bytes) -> str:
        self._batch[name := name_of(content)] = content
        self._batch_bytes += len(content)
        if self._batch_bytes > _BATCH_BYTES:
            self._flush()
        return name

    def _flush(self) -> None:
        batch, self._batch, self._batch_bytes = self._batch, {}, 0
        if batch:
            self._put({name: batch[name] for name in self._blobs.missing(batch)})


class _Survey:
    def __init__(self, workspace: Path, own: Container[str], named: Iterable[str], is_partial: bool) -> None:
        self._workspace, self._own, self._is_partial = workspace, own, is_partial
        self._named = {each.as_posix() for name in named for each in (Path(name), *Path(name).parents)}
        self._found: dict[str, tuple[os.stat_result, str]] = {}
        self._why_not = ""
        self.extra: set[str] = set()

    def paths(self) -> dict[str, tuple[os.stat_result, str]]:
        """Each path's `stat`, and why it is left out, if it is. Nothing is read before the limits are known to hold."""
        found, files, total_bytes = self._found, 0, 0
        for path, entry in walk(self._workspace, left_out=self._leave_out, takes=self._takes):
            try:
                info = entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            if stat.S_IFMT(info.st_mode) not in _KINDS:
                found[path] = info, "not a regular file"
            elif info.st_size > MAX_SNAPSHOT_FILE_BYTES and not stat.S_ISDIR(info.st_mode):
                found[path] = info, TOO_LARGE
            else:
                found[path] = info, ""
            if path not in self.extra:  # Those have limits of their own.
                files, total_bytes = files + 1, total_bytes + info.st_size * (not found[path][1])
            if files > MAX_SNAPSHOT_FILES or total_bytes > MAX_SNAPSHOT_BYTES:
                raise TooLarge(
                    f"the workspace has over {MAX_SNAPSHOT_FILES:,} files or {MAX_SNAPSHOT_BYTES // 10**6} MB. "
                    "Name what need not be kept in a .gitignore"
                )
        return found

    def _takes(self, path: str, is_ignored: bool) -> bool:
        self._why_not = "ignored" if is_ignored else "not named by the call" if self._is_partial else ""
        if self._why_not and path in self._named:
            self.extra.add(path)
        return path not in self._own and (not self._why_not or path in self._named)

    def _leave_out(self, path: str) -> None:
        if not path:
            raise FileNotFoundError(f"{self._workspace} cannot be listed")
        with suppress(OSError):
            if path not in self._own:
                why_not = "unreadable" if path in self._found else self._why_not
                self._found[path] = os.lstat(self._workspace / path), why_not


def _set_aside(folder: Path, content: bytes) -> str:
    if not (file := folder / name_of(content)).exists():
        folder.mkdir(0o700, exist_ok=True)
        (draft := folder / "draft").write_bytes(content)
        draft.replace(file)
    return file.name


def _left_out(why: str, info: os.stat_result) -> Item:
    return Item("left out", 0, why, stamp_of(info))


def stamp_of(info: os.stat_result) -> str:
    return f"{info.st_size} {info.st_mtime_ns}" if stat.S_ISREG(info.st_mode) else ""


def _open_as_it_is(path: str, flags: int) -> int:
    """It may have become a link or a pipe since it was listed."""
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK)
