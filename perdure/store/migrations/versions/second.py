"""Snapshots of workspaces, verdicts on commands, and places in the queue of a rate limit."""

from alembic import op
from sqlalchemy import BigInteger, Boolean, Column, Double, Integer, LargeBinary, Text

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table("blobs", Column("hash", Text, primary_key=True), Column("body", LargeBinary, nullable=False))
    op.create_table("sweeps", Column("number", Integer, primary_key=True, autoincrement=False))
    op.execute("INSERT INTO sweeps VALUES (0)")
    op.create_table(
        "snapshots",
        Column("id", Text, primary_key=True),
        Column("uid", Text, nullable=False, index=True),
        Column("key", Text, nullable=False, index=True),
        Column("generation", Integer, nullable=False),
        Column("call", Text, nullable=False),
        Column("step", Integer, nullable=False),
        Column("at", Double, nullable=False),
        Column("host", Text, nullable=False),
        Column("workspace", Text, nullable=False),
        Column("before", Text, nullable=False),
        Column("after", Text, nullable=False),
        Column("ended", Boolean, nullable=False),
        Column("unsure", Text, nullable=False),
        Column("problem", Text, nullable=False),
    )
    op.add_column("claims", Column("watched_at", Double))
    op.create_table(
        "commands",
        Column("uid", Text, primary_key=True),
        Column("id", Text, primary_key=True),
        Column("kind", Text, nullable=False),
        Column("who", Text, nullable=False),
        Column("call", Text, nullable=False),
        Column("step", Integer, nullable=False),
        Column("at", Double, nullable=False),
        Column("verdict", Text, nullable=False),
        Column("reason", Text, nullable=False),
        Column("position", BigInteger, nullable=False),
        Column("sent", Boolean, nullable=False),
    )
    op.create_table(
        "turns",
        Column("name", Text, primary_key=True),
        Column("uid", Text, primary_key=True, index=True),
        Column("holder", Text, primary_key=True),
        Column("interval", Double, nullable=False),
        Column("at", Double, nullable=False),
    )
    op.add_column("rates", Column("taken_at", Double))
    op.add_column("runs", Column("cluster", Text))
