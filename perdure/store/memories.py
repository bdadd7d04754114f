"""Long-term memories, with search by words and by meaning."""

import json
import math
import operator
import re
import sqlite3
import time
import unicodedata
from contextlib import suppress
from typing import Literal

import sqlalchemy as sql
from pydantic import BaseModel

from perdure.protocol.values import digest

from .database import Database, StoreUnavailable
from .tables import memories

MemoryKind = Literal["fact", "preference", "run"]

_CJK = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af"
_STOP_WORDS = frozenset(
    "a an and are as at be by do does for from how i in is it me my of on or our s that the this to was we what when "
    "where which who why with you your".split()
)
_MAX_QUERY_TERMS = 64
_MAX_DISTANCE = 0.75
_COLUMNS = "m.id, m.agent, m.kind, m.text, m.run, m.created_at, m.scope"
_BY_WORDS = {
    "sqlite": f"SELECT {_COLUMNS} FROM memory_search JOIN memories m ON m.id = memory_search.id "
    "WHERE memory_search MATCH :query AND m.agent = :agent AND m.scope = :scope ORDER BY rank LIMIT :most",
    "postgresql": f"SELECT {_COLUMNS} FROM memories m, websearch_to_tsquery('english', :query) q "
    "WHERE to_tsvector('english', terms) @@ q AND agent = :agent AND scope = :scope "
    "ORDER BY ts_rank(to_tsvector('english', terms), q) DESC LIMIT :most",
}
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

    def add(self, agent: str, kind: MemoryKind, text: str, run: str, scope: str = "") -> None:
        """Remembering the same text again changes nothing."""
        words = {"id": digest(agent, kind, text, *filter(None, [scope]), chars=12), "terms": " ".join(terms(text))}
        row = {
            "agent": agent,
            "kind": kind,
            "text": text,
            "run": run,
            "scope": scope,
            "created_at": time.time(),
            **words,
        }

        def insert(db: sql.Connection) -> None:
            added = db.scalar(self._database.insert_new(memories).values(row).returning(memories.c.id))
            if added and self._database.is_sqlite:
                db.execute(sql.text("INSERT INTO memory_search VALUES (:id, :terms)"), words)

        self._database.write(insert)

    def forget(self, memory_id: str) -> bool:
        def delete(db: sql.Connection) -> bool:
            if self._database.is_sqlite:
                db.execute(sql.text("DELETE FROM memory_search WHERE id = :id"), {"id": memory_id})
            return db.execute(memories.delete().where(memories.c.id == memory_id)).rowcount > 0

        return self._database.write(delete)

    def forget_all(self, run_ids: list[str], scope: str | None = None) -> None:
        """Those that these runs made, and those of a scope, such as `customer=c-7`."""

        def delete(db: sql.Connection) -> None:
            parts = sql.literal("\n") + memories.c.scope + "\n"
            where = memories.c.run.in_(run_ids) | (parts.contains(f"\n{scope}\n", autoescape=True) if scope else False)
            found = db.execute(sql.select(memories.c.id, memories.c.run, memories.c.scope).where(where))
            # SQLite's LIKE ignores case.
            ids = [row.id for row in found if row.run in run_ids or scope in row.scope.split("\n")]
            db.execute(memories.delete().where(memories.c.id.in_(ids)))
            if ids and self._database.is_sqlite:
                db.execute(sql.text("DELETE FROM memory_search WHERE id NOT IN (SELECT id FROM memories)"))
                # Until then the index keeps their words.
                db.execute(sql.text("INSERT INTO memory_search(memory_search) VALUES ('optimize')"))

        self._database.write(delete)

    def latest(
        self, agent: str | None, kind: MemoryKind | None = None, most: int | None = None, scope: str | None = None
    ) -> list[Memory]:
        wanted = {name: value for name, value in (("agent", agent), ("kind", kind)) if value}
        wanted |= {} if scope is None else {"scope": scope}
        return self._fetch(memories.select().filter_by(**wanted).order_by(memories.c.created_at.desc()).limit(most))

    def by_words(self, agent: str, query: str, most: int, scope: str = "") -> list[Memory]:
        quoted = [f'"{term}"' for term in dict.fromkeys(terms(query))][:_MAX_QUERY_TERMS]
        if not quoted:
            return []
        search = sql.text(_BY_WORDS[self._database.url.get_backend_name()])
        return self._fetch(search.bindparams(query=" OR ".join(quoted), agent=agent, scope=scope, most=most))

    def without_embedding(self, agent: str, embedder: str, most: int, scope: str = "") -> list[Memory]:
        stale = memories.c.embedder.is_distinct_from(embedder)
        return self._fetch(
            memories.select().where(memories.c.agent == agent, memories.c.scope == scope, stale).limit(most)
        )

    def set_embedding(self, memory_id: str, embedder: str, vector: list[float]) -> None:
        update = memories.update().where(memories.c.id == memory_id)
        self._database.write(lambda db: db.execute(update.values(embedder=embedder, embedding=json.dumps(vector))))

    def enable_vectors(self) -> None:
        if not self._database.is_sqlite:
            try:
                self._database.write(lambda db: db.exec_driver_sql("CREATE EXTENSION IF NOT EXISTS vector"))
            except StoreUnavailable as error:
                raise StoreUnavailable(f"[embedding_model] needs PostgreSQL's pgvector extension. {error}") from None

    def by_meaning(self, agent: str, embedder: str, vector: list[float], most: int, scope: str = "") -> list[Memory]:
        distance = _DISTANCE[self._database.url.get_backend_name()]
        search = sql.text(
            f"SELECT {_COLUMNS}, {distance} AS distance FROM memories m "
            "WHERE agent = :agent AND scope = :scope AND embedder = :embedder ORDER BY distance LIMIT :most"
        ).bindparams(agent=agent, scope=scope, embedder=embedder, vector=json.dumps(vector), most=most)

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
