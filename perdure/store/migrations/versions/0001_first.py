"""The first schema."""

import uuid

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text, text

revision = "0001"
down_revision = None


def upgrade() -> None:
    op.create_table("identity", Column("id", Text, primary_key=True))
    op.create_table(
        "objects",
        Column("family", Text, primary_key=True),
        Column("ref", Text, primary_key=True),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_table(
        "runs",
        Column("uid", Text, primary_key=True),
        Column("id", Text, nullable=False, unique=True),
        Column("agent", Text, nullable=False),
        Column("queue", Text, nullable=False),
        Column("family", Text, nullable=False, index=True),
        Column("origin", Text, nullable=False),
        Column("parent", Text, nullable=False, index=True),
        Column("depth", Integer, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("finished", Boolean, nullable=False, index=True),
        Column("execution", Text),
        Column("input", Text, nullable=False),
        Column("status", Text, nullable=False),
        Column("state", Text),
        Column("heard", Text),
    )
    op.create_table(
        "places",
        Column("uid", Text, primary_key=True),
        Column("position", BigInteger, nullable=False),
        Column("head", Text, nullable=False),
        Column("step", Integer, nullable=False),
        Column("spent", Text, nullable=False),
        Column("updated_at", Double, nullable=False),
        Column("live", Text, nullable=False),
        Column("halt", Text),
        Column("sent", Text),
    )
    op.create_table(
        "notices",
        Column("id", Integer, primary_key=True),
        Column("uid", Text, nullable=False, index=True),
        Column("event", Text, nullable=False),
    )
    op.create_table(
        "claims",
        Column("key", Text, primary_key=True),
        Column("family", Text, nullable=False, index=True),
        Column("generation", Integer, nullable=False),
        Column("holder", Text, nullable=False),
        Column("lease_until", Double, nullable=False),
        Column("process", Text),
        Column("note", Text),
        Column("stopped", Boolean, nullable=False),
        Column("doubted", Boolean, nullable=False),
        Column("outcome", Text),
    )
    op.create_table("rates", Column("name", Text, primary_key=True), Column("free_at", Double, nullable=False))
    op.create_table(
        "memories",
        Column("id", Text, primary_key=True),
        Column("agent", Text, nullable=False, index=True),
        Column("kind", Text, nullable=False),
        Column("text", Text, nullable=False),
        Column("run", Text, nullable=False),
        Column("created_at", Double, nullable=False),
        Column("terms", Text, nullable=False),
        Column("embedder", Text),
        Column("embedding", Text),
    )
    op.get_bind().execute(text("INSERT INTO identity VALUES (:id)"), {"id": uuid.uuid4().hex[:12]})
    if op.get_bind().dialect.name == "sqlite":
        op.execute("CREATE VIRTUAL TABLE memory_search USING fts5(id UNINDEXED, terms, tokenize='porter unicode61')")
    else:
        op.execute("CREATE INDEX memory_search ON memories USING gin (to_tsvector('english', terms))")
