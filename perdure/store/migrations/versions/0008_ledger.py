"""The ledger of effects. The runs that are there already are entered when it is first read."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Integer, Text, false

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.add_column("runs", Column("is_in_ledger", Boolean, nullable=False, server_default=false()))
    op.create_index("ix_runs_is_in_ledger", "runs", ["is_in_ledger"])
    texts = "call agent mode tool outcome submitter approver reason agent_version arguments".split()
    op.create_table(
        "effects",
        Column("number", Integer, primary_key=True),
        Column("key", Text, nullable=False, unique=True),
        Column("uid", Text, nullable=False, index=True),
        Column("at", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in texts),
    )
    op.create_index("effects_by_time", "effects", ["at", "number"])
    for name in ("agent", "tool"):
        op.create_index(f"effects_by_{name}", "effects", [name, "at", "number"])
    op.create_table(
        "effect_labels",
        Column("number", Integer, primary_key=True, autoincrement=False),
        Column("name", Text, primary_key=True),
        Column("value", Text, nullable=False),
        Column("at", Double, nullable=False),
    )
    op.create_index("effect_labels_by_time", "effect_labels", ["name", "value", "at", "number"])
