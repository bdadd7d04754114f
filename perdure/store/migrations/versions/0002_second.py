"""Snapshots, verdicts, places in a rate limit's queue, labels, milestones, memory scopes, and what runs share."""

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
        Column("sent_at", Double),
        Column("always", Boolean),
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
    _add_labels_and_filters()
    _add_what_runs_share()


def _add_labels_and_filters() -> None:
    op.create_table(
        "labels",
        Column("uid", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
        Column("created_at", Double, nullable=False),
    )
    op.create_table(
        "milestones",
        Column("uid", Text, primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("source", Text, nullable=False),
        Column("entries", Integer, nullable=False),
        Column("status", Text, nullable=False),
    )
    op.add_column("memories", Column("scope", Text, nullable=False, server_default=""))
    for name in ("labels", "scopes", "standing"):
        op.add_column("runs", Column(name, Text, nullable=False, server_default=""))
    is_sqlite = op.get_bind().dialect.name == "sqlite"
    standing = "json_extract(status, '$.status')" if is_sqlite else "CAST(status AS json) ->> 'status'"
    op.execute(f"UPDATE runs SET standing = {standing}")
    op.create_index("labels_by_time", "labels", ["name", "value", "created_at"])
    op.create_index("runs_by_time", "runs", ["created_at"])
    for name in ("agent", "standing", "finished"):
        op.create_index(f"runs_by_{name}", "runs", [name, "created_at"])
    op.create_index("memories_by_run", "memories", ["run"])


def _add_what_runs_share() -> None:
    op.create_table(
        "pools", Column("name", Text, primary_key=True), Column("spent", Double, nullable=False), Column("cap", Double)
    )
    op.create_table(
        "events",
        Column("id", Text, primary_key=True),
        Column("key", Text, nullable=False, index=True),
        Column("payload", Text, nullable=False),
        Column("who", Text, nullable=False),
        Column("at", Double, nullable=False, index=True),
        Column("is_taken", Boolean, nullable=False, index=True),
    )
    op.create_table("event_ids", Column("id", Text, primary_key=True))
    op.create_table(
        "waiters",
        Column("uid", Text, primary_key=True),
        Column("call", Text, primary_key=True),
        Column("key", Text, primary_key=True, index=True),
        Column("until", Double),
        Column("event", Text, index=True),
        Column("needs_waking", Boolean, nullable=False, index=True),
    )
    op.create_table(
        "effect_keys",
        Column("hash", Text, primary_key=True),
        Column("claim", Text),
        Column("uid", Text, index=True),
        Column("call", Text),
        Column("audience", Text),
        Column("at", Double),
        Column("freed", Text),
    )
