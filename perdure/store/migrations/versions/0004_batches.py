"""Batches and their rows."""

from alembic import op
from sqlalchemy import Column, Double, Integer, Text

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "batches",
        Column("name", Text, primary_key=True),
        Column("uid", Text, nullable=False),
        Column("plan", Text, nullable=False),
        Column("parallel", Integer, nullable=False),
        Column("stop", Text),
        Column("created_at", Double, nullable=False),
        Column("updated_at", Double, nullable=False),
    )
    op.create_table(
        "batch_rows",
        Column("batch", Text, primary_key=True),
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("uid", Text, nullable=False, unique=True),
        Column("stage", Text, nullable=False),
        Column("cells", Text),
    )
    op.create_index("batch_rows_by_stage", "batch_rows", ["batch", "stage", "number"])
