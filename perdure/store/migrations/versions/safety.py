"""Whose a claim and a memory are, more facts of a snapshot, and the seals of signals."""

from alembic import op
from sqlalchemy import Column, Double, Text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    for name in ("uid", "call", "tool"):
        op.add_column("claims", Column(name, Text))
    op.create_index("claims_in_doubt", "claims", ["family", "doubted"])

    op.add_column("snapshots", Column("facts", Text, nullable=False, server_default="{}"))
    op.add_column("snapshots", Column("ended_at", Double))
    op.create_index("snapshots_by_time", "snapshots", ["workspace", "ended", "ended_at"])

    for name in ("family", "labels", "project"):
        op.add_column("memories", Column(name, Text, nullable=False, server_default=""))
    op.create_index("memories_by_family", "memories", ["family"])
    # A run that has the id now may have begun after the memory was made.
    maker = "FROM runs WHERE runs.id = memories.run AND runs.created_at <= memories.created_at"
    op.execute(f"UPDATE memories SET family = (SELECT runs.family {maker}) WHERE EXISTS (SELECT 1 {maker})")
    op.execute(f"UPDATE memories SET labels = (SELECT runs.labels {maker}) WHERE EXISTS (SELECT 1 {maker})")

    op.create_table("seals", Column("uid", Text, primary_key=True), Column("seal", Text, primary_key=True))
    # What these commands say was not kept, so their ids stand for them.
    op.execute("INSERT INTO seals SELECT uid, 'id ' || id FROM commands WHERE verdict = 'queued'")
