"""A snapshot is a tree of listings, one for each folder, so two snapshots share every folder that is the same."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from perdure.store.snapshots import Snapshots

TOO_LARGE = "too large"


class Item(NamedTuple):
    kind: Literal["file", "link", "folder", "left out"]
    mode: int = 0
    value: str = ""
    """The hash of a file or of a folder's listing, a link's target, or why it was left out."""
    stamp: str = ""
    """The size and time of a file that was left out, which at least tell that it changed."""

    def alone(self) -> "Item":
        """Without what it contains."""
        return self._replace(value="") if self.kind == "folder" else self


Listing = dict[str, Item]


class Change(NamedTuple):
    path: str
    before: Item | None
    after: Item | None

    @property
    def is_held(self) -> bool:
        """Whether snapshots hold both sides."""
        return all(item.kind != "left out" for item in (self.before, self.after) if item)


def name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def encode(listing: Listing) -> bytes:
    return json.dumps(listing, separators=(",", ":")).encode()


class Trees:
    def __init__(self, content: Callable[[str], bytes]) -> None:
        self.content = content
        self._listing = lru_cache(20_000)(self.read)

    def find(self, root: str, path: str) -> Item | None:
        """What lies in a folder that was left out is itself left out."""
        item: Item | None = Item("folder", 0, root)
        for name in path.split("/"):
            if item and item.kind == "left out":
                return None if item.stamp else item  # Only a file has a stamp.
            item = self._inside(item).get(name)
        return item and item.alone()

    def compare(self, before: str, after: str) -> Iterator[Change]:
        """Each path that differs, a folder before its contents."""
        pairs: list[Change] = [Change("", Item("folder", 0, before), Item("folder", 0, after))]
        while pairs:
            path, old, new = pair = pairs.pop()
            if (old and old.alone()) != (new and new.alone()):
                yield Change(path, old and old.alone(), new and new.alone())
            # If a folder is ignored on one side only, its files were neither made nor deleted.
            if pair.is_held:
                olds, news = self._inside(old), self._inside(new)
                names = sorted((name for name in olds | news if olds.get(name) != news.get(name)), reverse=True)
                pairs += [Change(f"{path}/{name}".lstrip("/"), olds.get(name), news.get(name)) for name in names]

    def left_out(self, root: str) -> list[tuple[str, str]]:
        """Each path that the snapshot does not hold, and why."""
        added = self.compare("", root)
        return [(path, item.value) for path, _, item in added if item and item.kind == "left out"]

    def _inside(self, item: Item | None) -> Listing:
        return self._listing(item.value) if item and item.kind == "folder" and item.value else {}

    def read(self, name: str) -> Listing:
        return {entry: Item(*fields) for entry, fields in json.loads(self.content(name)).items()}


def free_unused(store: Snapshots) -> None:
    """Delete the content that no run's snapshots hold."""
    trees = Trees(store.get)

    @cache
    def contents(folder: str) -> tuple[list[str], list[str]]:
        items = trees.read(folder).values()
        return [i.value for i in items if i.kind == "file"], [i.value for i in items if i.kind == "folder"]

    def reachable(roots: Iterable[str]) -> set[str]:
        unread, files, folders = list(roots), set[str](), set[str]()
        while unread:
            if (name := unread.pop()) not in folders:
                folders.add(name)
                files.update(contents(name)[0])
                unread += contents(name)[1]
        return files | folders

    store.sweep(reachable)
