"""Whose a claim, a memory and a queue are, more facts of runs and snapshots, and the seals of signals."""

import json

from alembic import op
from sqlalchemy import Boolean, Column, Double, Text, false, text

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    _add_facts_of_runs()
    _add_facts_of_commands()
    _add_owners_of_memories()
    for name in ("uid", "call", "tool"):
        op.add_column("claims", Column(name, Text))
    op.create_index("claims_in_doubt", "claims", ["family", "doubted"])
    doubt = text("UPDATE claims SET doubted = :yes WHERE outcome LIKE :note")
    op.get_bind().execute(doubt, {"yes": True, "note": '%"note":"%It may have taken effect all the same.%'})

    op.add_column("snapshots", Column("facts", Text, nullable=False, server_default="{}"))
    op.add_column("snapshots", Column("ended_at", Double))
    op.create_index("snapshots_by_time", "snapshots", ["workspace", "ended", "ended_at"])

    texts = (Column(name, Text, nullable=False) for name in ("place", "stamp", "heir"))
    op.create_table("projects", Column("queue", Text, primary_key=True), *texts)

    op.create_table("seals", Column("uid", Text, primary_key=True), Column("seal", Text, primary_key=True))
    # What these commands say was not kept, so their ids stand for them.
    op.execute("INSERT INTO seals SELECT uid, 'id ' || id FROM commands WHERE verdict = 'queued'")


def _add_facts_of_runs() -> None:
    for name in ("waiting_for", "cap"):
        op.add_column("runs", Column(name, Text, nullable=False, server_default=""))
    for name in ("needs_person", "is_unverified"):
        op.add_column("runs", Column(name, Boolean, nullable=False, server_default=false()))
    db = op.get_bind()
    likely = text("SELECT uid, status FROM runs WHERE standing IN ('waiting', 'budget_exhausted') OR status LIKE :mark")
    fill = text("UPDATE runs SET waiting_for = :w, cap = :c, needs_person = :n, is_unverified = :u WHERE uid = :uid")
    for uid, saved in db.execute(likely, {"mark": '%"verified":false%'}).all():
        status = json.loads(saved)
        texts = {"w": status.get("waiting_for") or "", "c": status.get("cap") or "", "uid": uid}
        db.execute(fill, texts | {"n": bool(status.get("needs_person")), "u": status.get("verified") is False})


def _add_facts_of_commands() -> None:
    op.add_column("commands", Column("text", Text, nullable=False, server_default=""))
    op.add_column("commands", Column("wait_id", Text))
    op.add_column("commands", Column("is_lost", Boolean, nullable=False, server_default=false()))
    op.execute("UPDATE commands SET is_lost = TRUE WHERE reason LIKE '%workflow was ended before it heard this.%'")


def _add_owners_of_memories() -> None:
    op.drop_index("memories_by_run")
    op.add_column("memories", Column("project", Text, nullable=False, server_default=""))
    op.create_table(
        "memory_makers",
        Column("memory", Text, primary_key=True),
        Column("family", Text, primary_key=True, index=True),
        Column("run", Text, nullable=False),
        Column("labels", Text, nullable=False),
    )
    # A run that has the id now may have begun after the memory was made.
    maker = "FROM runs WHERE runs.id = m.run AND runs.created_at <= m.created_at"
    family, labels = (f"COALESCE((SELECT runs.{name} {maker}), '')" for name in ("family", "labels"))
    op.execute(f"INSERT INTO memory_makers SELECT m.id, {family}, m.run, {labels} FROM memories m")
