"""Whether a run is a rehearsal, or applies one."""

from alembic import op
from sqlalchemy import Column, Text

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("runs", Column("mode", Text, nullable=False, server_default="real"))
