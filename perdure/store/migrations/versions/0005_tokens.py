"""The tokens of the web server."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "tokens",
        Column("name", Text, primary_key=True),
        Column("hash", Text, nullable=False),
        Column("read_only", Boolean, nullable=False),
        Column("created_at", Double, nullable=False),
    )
