"""Immutable objects named by their content, and the chains of transcript nodes made of them."""

import hashlib
import threading
import zlib
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, TypeVar

import sqlalchemy as sql
from cachetools import LRUCache

from perdure.errors import PerdureError
from perdure.protocol.transcript import Compaction, Entry, Node, Result
from perdure.protocol.values import Ref

from .database import Database
from .tables import objects

T = TypeVar("T")
_CACHE_BYTES = 24_000_000
_PARSED_OVERHEAD_BYTES = 1500
_MISSES_BEFORE_BULK = 8
_BULK_OBJECTS = 3000
_OF_FAMILY = objects.c.family == sql.bindparam("f")
_GET = sql.select(objects.c.body).where(_OF_FAMILY, objects.c.ref == sql.bindparam("r"))
_SMALL = sql.select(objects.c.ref, objects.c.body).where(_OF_FAMILY, sql.func.length(objects.c.body) < 16_000)


def _ref_of(data: bytes) -> Ref:
    return hashlib.sha256(data).hexdigest()[:32]


class Objects:
    def __init__(self, database: Database) -> None:
        self.database = database
        self._insert = database.insert_new(objects)
        self._cache: LRUCache[tuple[str, Ref], tuple[Any, int]] = LRUCache(_CACHE_BYTES, getsizeof=itemgetter(1))
        """Each object as it was parsed, with its size."""
        self._lock = threading.Lock()

    def transcripts(self, family: str, *, preload: bool = False) -> "Transcripts":
        """The objects of one run, its children and its forks. `preload` suits a reader of the whole record."""
        return Transcripts(self, family, self.small_bodies(family, None) if preload else {})

    def small_bodies(self, family: str, limit: int | None) -> dict[Ref, bytes]:
        rows = self.database.rows(_SMALL.limit(limit), {"f": family})
        return {row.ref: row.body for row in rows}

    def put(self, db: sql.Connection, family: str, data: bytes, parsed: object) -> Ref:
        ref = _ref_of(data)
        db.execute(self._insert, {"family": family, "ref": ref, "body": zlib.compress(data, 3)})
        self._remember((family, ref), parsed, len(data))
        return ref

    def put_uncached(self, family: str, data: bytes) -> Ref:
        ref = _ref_of(data)
        self.database.change(self._insert, {"family": family, "ref": ref, "body": zlib.compress(data, 3)})
        return ref

    def copy(self, family: str, to: str, refs: list[Ref]) -> None:
        """The copies stay and go with the other family."""
        if refs:
            found = sql.select(sql.literal(to), *objects.c["ref", "body"]).where(objects.c.family == family)
            copies = self._insert.from_select(["family", "ref", "body"], found.where(objects.c.ref.in_(refs)))
            self.database.change(copies)

    def get_uncached(self, family: str, ref: Ref, body: bytes | None = None) -> bytes:
        if (body := body or self.database.value(_GET, {"f": family, "r": ref})) is None:
            raise PerdureError(f"The store at {self.database.name} has lost object {ref}. Restore it from a backup.")
        return zlib.decompress(body)

    def get(self, family: str, ref: Ref, parse: Callable[[bytes], T], at_hand: Callable[[Ref], bytes | None]) -> T:
        with self._lock:
            if cached := self._cache.get((family, ref)):
                return cached[0]  # type: ignore[no-any-return]
        value = parse(data := self.get_uncached(family, ref, at_hand(ref)))
        self._remember((family, ref), value, len(data))
        return value

    def forget(self, family: str, refs: list[Ref]) -> None:
        with self._lock:
            for ref in refs:
                self._cache.pop((family, ref), None)

    def _remember(self, key: tuple[str, Ref], value: object, size: int) -> None:
        size += _PARSED_OVERHEAD_BYTES
        if size < _CACHE_BYTES // 4:
            with self._lock:
                self._cache[key] = value, size


class Transcripts:
    """What is read from here is shared through a cache, and must not be changed."""

    def __init__(self, objects: Objects, family: str, bodies: dict[Ref, bytes]) -> None:
        self._objects, self.family, self._bodies = objects, family, bodies
        self._misses = 0

    def put_text(self, text: str) -> Ref:
        return self._objects.database.write(lambda db: self._objects.put(db, self.family, text.encode(), text))

    def text(self, ref: Ref) -> str:
        return self._objects.get(self.family, ref, bytes.decode, self._at_hand)

    def put_file(self, data: bytes) -> Ref:
        """Files pass the cache by, which may have the same bytes as a text."""
        return self._objects.put_uncached(self.family, data)

    def file(self, ref: Ref) -> bytes:
        return self._objects.get_uncached(self.family, ref)

    def shown(self, result: Result) -> str:
        """A result as the model first saw it."""
        return self.text(result.ref) if result.ref else result.text

    def whole(self, result: Result) -> str:
        return self.text(result.whole) if result.whole else self.shown(result)

    def readable(self, result: Result, *, whole: bool = False) -> str:
        """A result with Perdure's note on it, for people."""
        text = self.whole(result) if whole else self.shown(result)
        return "\n".join(filter(None, ["" if result.is_json and text == "null" else text, result.note]))

    def append(self, head: Ref, entries: list[Entry], db: sql.Connection | None = None) -> Ref:
        if not entries:
            return head
        parent = self.node(head) if head else Node(entries=[])
        node = Node(parent=head, start=parent.start + len(parent.entries), entries=entries)

        def put(db: sql.Connection) -> Ref:
            return self._objects.put(db, self.family, node.to_json(), node)

        return put(db) if db else self._objects.database.write(put)

    def node(self, ref: Ref) -> Node:
        return self._objects.get(self.family, ref, Node.model_validate_json, self._at_hand)

    def length(self, head: Ref) -> int:
        """How many entries the chain has."""
        return self.node(head).start + len(self.node(head).entries) if head else 0

    def nodes_back(self, head: Ref) -> Iterator[Node]:
        while head:
            node = self.node(head)
            yield node
            head = node.parent

    def entries_back(self, head: Ref) -> Iterator[Entry]:
        return (entry for node in self.nodes_back(head) for entry in reversed(node.entries))

    def entries(self, head: Ref, skip: int = 0) -> list[Entry]:
        """The record, without its first `skip` entries."""
        found: list[Entry] = []
        for node in self.nodes_back(head):
            found += reversed(node.entries[max(0, skip - node.start) :])
            if node.start <= skip:
                break
        return found[::-1]

    def context(self, head: Ref) -> list[Entry]:
        """The entries since the last compaction, led by that compaction."""
        found: list[Entry] = []
        for entry in self.entries_back(head):
            found.append(entry)
            if isinstance(entry, Compaction):
                break
        return found[::-1]

    def release(self, head: Ref) -> None:
        """Drop a context from the cache, once a compaction has replaced it."""
        refs = [head]
        for node in self.nodes_back(head):
            compaction = next((entry for entry in node.entries if isinstance(entry, Compaction)), None)
            entries = compaction.kept if compaction else node.entries
            refs += [node.parent, *(entry.ref for entry in entries if isinstance(entry, Result))]
            if compaction:
                break
        self._objects.forget(self.family, refs)

    def _at_hand(self, ref: Ref) -> bytes | None:
        """A context that the cache has dropped is read in one query, and not in one for each object."""
        self._misses += 1
        if self._misses == _MISSES_BEFORE_BULK and not self._bodies:
            self._bodies = self._objects.small_bodies(self.family, _BULK_OBJECTS)
        return self._bodies.get(ref)
