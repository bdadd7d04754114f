"""Snapshots of workspaces."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Integer, LargeBinary, Text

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
