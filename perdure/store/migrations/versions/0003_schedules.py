"""Schedules, and their past firings."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "schedules",
        Column("name", Text, primary_key=True),
        Column("uid", Text, nullable=False),
        Column("definition", Text, nullable=False),
        Column("progress", Text, nullable=False),
    )
    op.create_table(
        "firings",
        Column("schedule", Text, primary_key=True),
        Column("at", Double, primary_key=True),
        Column("source", Text, nullable=False),
        Column("run", Text),
        Column("skipped", Text),
        Column("notice", Text),
    )
