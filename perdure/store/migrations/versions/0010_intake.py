"""Triggers and their deliveries, threads in Slack, and the folders that runs were given."""

from alembic import op
from sqlalchemy import Column, Double, Integer, LargeBinary, Text

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.create_table(
        "triggers",
        Column("name", Text, primary_key=True),
        Column("uid", Text, nullable=False, unique=True),
        *(Column(name, Text, nullable=False) for name in ("definition", "lane", "refusal")),
        *(Column(name, Integer, nullable=False) for name in ("minute", "in_minute", "received")),
        Column("refused_at", Double, nullable=False),
    )
    op.create_table(
        "deliveries",
        Column("number", Integer, primary_key=True),
        Column("key", Text, nullable=False, unique=True),
        *(Column(name, Text, nullable=False) for name in ("source", "lane", "conversation", "state")),
        *(Column(name, Text, nullable=False) for name in ("event", "cause", "refused_at")),
        Column("run", Text, nullable=False, index=True),
        *(Column(name, Double, nullable=False) for name in ("at", "due_at")),
        Column("tries", Integer, nullable=False),
        Column("body", LargeBinary, nullable=False),
    )
    op.create_index("deliveries_by_lane", "deliveries", ["state", "lane", "due_at"])
    op.create_index("deliveries_in_order", "deliveries", ["source", "state", "conversation", "number"])
    op.create_table(
        "threads",
        Column("run", Text, primary_key=True),
        *(Column(name, Text, nullable=False) for name in ("channel", "lane", "ts", "uid")),
        Column("told", Integer, nullable=False),
        Column("held_until", Double, nullable=False),
    )
    op.create_index("threads_by_message", "threads", ["channel", "ts"])
    op.create_table(
        "posts",
        *(Column(name, Text, primary_key=True) for name in ("thread", "key")),
        *(Column(name, Text, nullable=False) for name in ("ts", "uid", "call", "blocks")),
        Column("at", Double, nullable=False),
    )
    op.create_table(
        "folders",
        *(Column(name, Text, primary_key=True) for name in ("family", "path")),
        Column("left_at", Double, index=True),
    )
