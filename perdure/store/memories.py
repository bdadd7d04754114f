"""Long-term memories, with search by words and by meaning."""

import json
import math
import operator
import re
import sqlite3
import time
import unicodedata
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import date
from typing import Any, Literal, NamedTuple

import sqlalchemy as sql
from pydantic import BaseModel

from perdure.protocol.values import digest

from .database import Database, StoreUnavailable
from .runs import RunContext
from .tables import memories, memory_makers

MemoryKind = Literal["fact", "preference", "run"]

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_STOP_WORDS = frozenset(
    "a an and are as at be by do does for from how i in is it me my of on or our s that the this to was we what when "
    "where which who why with you your".split()
)
_MAX_QUERY_TERMS = 64
_CANDIDATES = 100
_IDS_AT_ONCE = 500
_MAX_DISTANCE = 0.75
_COLUMNS = "m.id, m.agent, m.kind, m.text, m.run, m.created_at, m.scope"
_VISIBLE = "m.agent = :agent AND m.scope IN (:scope, :wider) AND m.project IN ('', :project)"
_BY_WORDS = {
    "sqlite": f"SELECT {_COLUMNS} FROM memory_search JOIN memories m ON m.id = memory_search.id "
    f"WHERE memory_search MATCH :query AND {_VISIBLE} ORDER BY ",
    "postgresql": f"SELECT {_COLUMNS} FROM memories m, websearch_to_tsquery('english', :query) q "
    f"WHERE to_tsvector('english', terms) @@ q AND {_VISIBLE} ORDER BY ",
}
_BEST_FIRST = {"sqlite": "rank", "postgresql": "ts_rank(to_tsvector('english', terms), q) DESC"}
_DISTANCE = {
    "sqlite": "vec_distance_cosine(embedding, :vector)",
    "postgresql": "CAST(embedding AS vector) <=> CAST(:vector AS vector)",
}


class Memory(BaseModel):
    """Something that an agent remembers across runs."""

    id: str
    agent: str
    kind: MemoryKind
    text: str
    run: str
    created_at: float
    scope: str = ""
    """Such as `customer=c-7`. Only runs of that scope recall it."""

    @property
    def line(self) -> str:
        """As the model is shown it."""
        return f"- {date.fromtimestamp(self.created_at)}: {self.text}"


class Shelf(NamedTuple):
    """The memories that a run may see."""

    agent: str
    scope: str = ""
    project: str = ""
    """That of an agent with no name."""
    wider: str | None = None
    """Another scope, which the run reads and does not write."""

    def holds(self) -> sql.ColumnElement[bool]:
        is_own = (memories.c.agent == self.agent) & memories.c.scope.in_([self.scope, self.wider])
        return is_own & memories.c.project.in_(["", self.project])


def terms(text: str) -> list[str]:
    """Words, and for scripts without spaces each pair of characters, spelt in ASCII so that any index keeps it."""
    found = []
    for run in re.findall(rf"[{_CJK}]+|[^\W_{_CJK}]+", unicodedata.normalize("NFKC", text).casefold()):
        if re.match(f"[{_CJK}]", run):
            found += ["u" + run[i : i + 2].encode().hex() for i in range(max(1, len(run) - 1))]
        elif run not in _STOP_WORDS:
            found.append(run)
    return found


class Memories:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, shelf: Shelf, kind: MemoryKind, text: str, run: RunContext) -> None:
        """Remembering the same text again only renews its date."""
        memory_id = digest(shelf.agent, kind, text, *filter(None, [shelf.scope, shelf.project]), chars=12)
        words = {"id": memory_id, "terms": " ".join(terms(text))}
        maker = {"memory": memory_id, "run": run.id, "family": run.transcripts.family, "labels": json.dumps(run.labels)}
        place = {"agent": shelf.agent, "scope": shelf.scope, "project": shelf.project}
        row = place | words | {"run": run.id, "kind": kind, "text": text, "created_at": time.time()}

        def insert(db: sql.Connection) -> None:
            if not db.scalar(self._database.insert_new(memories).values(row).returning(memories.c.id)):
                db.execute(memories.update().where(memories.c.id == memory_id).values(created_at=time.time()))
            elif self._database.is_sqlite:
                db.execute(sql.text("INSERT INTO memory_search VALUES (:id, :terms)"), words)
            db.execute(self._database.insert_new(memory_makers).values(maker))

        self._database.write(insert)

    def move(self, project: str, to: str) -> None:
        self._database.change(memories.update().filter_by(project=project).values(project=to))

    def forget(self, memory_id: str) -> bool:
        return self._forget(memory_makers.c.memory, [memory_id])

    def forget_made_by(self, families: Collection[str]) -> None:
        """Apart from those that another run remembered too."""
        self._forget(memory_makers.c.family, list(families))

    def forget_labelled(self, labels: Mapping[str, str]) -> None:
        """Those of such a scope, and those of such runs, which may have been pruned."""
        query = sql.select(*memory_makers.c["memory", "family", "labels"], memories.c.scope).where(
            memories.c.id == memory_makers.c.memory, (memories.c.scope != "") | (memory_makers.c.labels != "")
        )

        def matches(scope: str, of_run: str) -> bool:
            parts = (part.partition("=")[::2] for part in scope.split("\n"))
            return labels.items() <= {*parts, *json.loads(of_run or "{}").items()}

        rows = self._database.rows(query)
        keys = [(row.memory, row.family) for row in rows if matches(row.scope, row.labels)]
        self._forget(sql.tuple_(*memory_makers.primary_key), keys)

    def _forget(self, makers: sql.ColumnElement[Any], among: list[Any]) -> bool:
        other = sql.select(memory_makers.c.run).where(memory_makers.c.memory == memories.c.id)

        def delete(db: sql.Connection) -> bool:
            found = 0
            for start in range(0, len(among), _IDS_AT_ONCE):
                going = makers.in_(among[start : start + _IDS_AT_ONCE])
                touched = memories.c.id.in_(sql.select(memory_makers.c.memory).where(going))
                found += db.execute(memories.delete().where(touched, ~other.where(~going).exists())).rowcount
                db.execute(memories.update().where(touched).values(run=other.where(~going).limit(1).scalar_subquery()))
                db.execute(memory_makers.delete().where(going))
            if found and self._database.is_sqlite:
                db.execute(sql.text("DELETE FROM memory_search WHERE id NOT IN (SELECT id FROM memories)"))
                # Until then the index keeps their words.
                db.execute(sql.text("INSERT INTO memory_search(memory_search) VALUES ('optimize')"))
            return bool(found)

        if found := self._database.write(delete):
            self._database.empty_log()
        return found

    def latest(self, agent: str | None) -> list[Memory]:
        query = memories.select().order_by(memories.c.created_at.desc())
        return self._fetch(query.where(memories.c.agent == agent) if agent else query)

    def preferences(self, shelf: Shelf, most: int) -> list[Memory]:
        """The newest first."""
        query = memories.select().where(shelf.holds(), memories.c.kind == "preference")
        return self._fetch(query.order_by(memories.c.created_at.desc()).limit(most))

    def by_words(self, shelf: Shelf, query: str, most: int) -> list[Memory]:
        """The best first. Those that have the same words of the query are a tie, which the newest wins."""
        if not (wanted := list(dict.fromkeys(terms(query)))[:_MAX_QUERY_TERMS]):
            return []
        backend, ties = self._database.url.get_backend_name(), dict[frozenset[str], dict[str, Memory]]()
        given = shelf._asdict() | {"query": " OR ".join(f'"{term}"' for term in wanted)}
        for order in (_BEST_FIRST[backend], "m.created_at DESC"):
            for found in self._fetch(sql.text(f"{_BY_WORDS[backend]}{order} LIMIT {_CANDIDATES}").bindparams(**given)):
                ties.setdefault(frozenset(terms(found.text)).intersection(wanted), {})[found.id] = found
        return [each for tie in ties.values() for each in sorted(tie.values(), key=lambda m: -m.created_at)][:most]

    def without_embedding(self, shelf: Shelf, embedder: str, most: int) -> list[Memory]:
        stale = memories.c.embedder.is_distinct_from(embedder)
        return self._fetch(memories.select().where(shelf.holds(), stale).limit(most))

    def set_embedding(self, memory_id: str, embedder: str, vector: list[float]) -> None:
        update = memories.update().where(memories.c.id == memory_id)
        self._database.change(update.values(embedder=embedder, embedding=json.dumps(vector)))

    def enable_vectors(self) -> None:
        if not self._database.is_sqlite:
            try:
                self._database.write(lambda db: db.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector"))
            except StoreUnavailable as error:
                raise StoreUnavailable(f"[embedding_model] needs PostgreSQL's pgvector extension. {error}") from None

    def by_meaning(self, shelf: Shelf, embedder: str, vector: list[float], most: int) -> list[Memory]:
        distance = _DISTANCE[self._database.url.get_backend_name()]
        search = sql.text(
            f"SELECT {_COLUMNS}, {distance} AS distance FROM memories m "
            f"WHERE {_VISIBLE} AND embedder = :embedder ORDER BY distance, created_at DESC LIMIT :most"
        ).bindparams(**shelf._asdict(), embedder=embedder, vector=json.dumps(vector), most=most)

        def run(db: sql.Connection) -> list[Memory]:
            if isinstance(raw := db.connection.driver_connection, sqlite3.Connection) and not db.info.get("vectors"):
                db.info["vectors"] = _teach_distance(raw)
            rows = db.execute(search).mappings()
            return [Memory(**row) for row in rows if row["distance"] is not None and row["distance"] < _MAX_DISTANCE]

        return self._database.read(run)

    def _fetch(self, query: sql.Executable) -> list[Memory]:
        return [Memory(**row) for row in self._database.read(lambda db: db.execute(query).mappings().all())]


def _teach_distance(connection: sqlite3.Connection) -> str:
    # Many builds of Python, macOS's and pyenv's among them, cannot load extensions.
    with suppress(AttributeError, sqlite3.OperationalError):
        import sqlite_vec

        connection.enable_load_extension(True)
        sqlite_vec.load(connection)
        connection.enable_load_extension(False)
        return "sqlite-vec"
    connection.create_function("vec_distance_cosine", 2, _cosine_distance, deterministic=True)
    return "python"


def _cosine_distance(first: str, second: str) -> float:
    a, b = json.loads(first), json.loads(second)
    return float(1 - sum(map(operator.mul, a, b)) / (math.hypot(*a) * math.hypot(*b) or 1))
