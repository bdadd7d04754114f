"""Roles and scopes of tokens, verified names, the audit, and what calls have reserved of their limits."""

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text, false

revision = "0009"
down_revision = "0008"

_FLAGS = {
    "runs": ("is_verified", "falls_short"),
    "commands": ("is_verified",),
    "effects": ("submitter_verified", "approver_verified"),
}
_TEXTS = {"runs": ("submitter", "lead"), "commands": ("gist", "why"), "effect_keys": ("approvers",)}
_DEEPEST = 5


def upgrade() -> None:
    for table, names in _FLAGS.items():
        for name in names:
            op.add_column(table, Column(name, Boolean, nullable=False, server_default=false()))
    for table, names in _TEXTS.items():
        for name in names:
            op.add_column(table, Column(name, Text, nullable=False, server_default=""))
    op.add_column("tokens", Column("rights", Text, nullable=False, server_default="{}"))
    op.add_column("tokens", Column("expires_at", Double))
    op.create_index("commands_by_time", "commands", ["at"])
    _fill_runs()

    op.create_table(
        "audit",
        Column("key", Text, primary_key=True),
        Column("at", Double, nullable=False, index=True),
        Column("is_verified", Boolean, nullable=False),
        Column("uid", Text, nullable=False, index=True),
        *(Column(name, Text, nullable=False) for name in ("who", "what", "run", "detail", "verdict", "reason")),
    )
    op.create_table(
        "reservations",
        Column("key", Text, primary_key=True),
        Column("name", Text, primary_key=True),
        Column("family", Text, nullable=False, index=True),
        Column("at", Double, nullable=False),
        *(Column(name, Text, nullable=False) for name in ("tool", "agent", "amount")),
        Column("is_kept", Boolean, nullable=False, server_default=false()),
    )
    op.create_index("reservations_by_time", "reservations", ["tool", "name", "at"])


def _fill_runs() -> None:
    who = "json_extract(input, '$.who')" if op.get_bind().dialect.name == "sqlite" else "input::json ->> 'who'"
    op.execute(f"UPDATE runs SET submitter = COALESCE({who}, ''), lead = agent")
    # Each looks one row up by a unique key, so that no planner can make this slow.
    first = "SELECT kin.agent FROM runs kin WHERE kin.id = runs.origin"
    op.execute(f"UPDATE runs SET lead = COALESCE(({first}), lead) WHERE parent = '' AND depth > 0")
    above = "SELECT above.submitter, above.lead FROM runs above WHERE above.uid = runs.parent"
    for depth in range(1, _DEEPEST + 1):
        op.execute(
            f"UPDATE runs SET (submitter, lead) = ({above}) WHERE parent != '' AND depth = {depth} AND EXISTS ({above})"
        )
