"""Workers' pulses, and what lets two releases share the store."""

import time

from alembic import op
from sqlalchemy import Boolean, Column, Double, LargeBinary, Text, text

from perdure.store.schema import OlderWorkers

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    served = text("SELECT substr(name, 8) FROM rates WHERE name LIKE 'served %' AND free_at > :now")
    if queues := op.get_bind().scalars(served, {"now": time.time()}).all():
        raise OlderWorkers(queues)
    op.execute("DELETE FROM rates WHERE name LIKE 'served %' OR name LIKE 'busy %' OR name LIKE 'needs %'")
    # An older worker that was not seen, such as a frozen one, needs this table for each request and call.
    op.rename_table("places", "heads")
    op.add_column("identity", Column("oldest_reader", Text, nullable=False, server_default=""))
    op.add_column("identity", Column("codec_proof", LargeBinary))
    op.create_table(
        "workers",
        *(Column(name, Text, primary_key=True) for name in ("identity", "queue")),
        *(Column(name, Text, nullable=False) for name in ("cluster", "revision", "patches", "label")),
        *(Column(name, Double, nullable=False) for name in ("patience", "seen_at", "looked_at")),
        Column("is_full", Boolean, nullable=False),
    )
    op.create_table("patches", Column("name", Text, primary_key=True))
