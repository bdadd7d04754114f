"""The tables. To change one, add a migration and name it in `REVISION`."""

from sqlalchemy import BigInteger, Boolean, Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text, false

REVISION = "0011"
OLDEST_READER = "0011"
"""The oldest `REVISION` whose code works on these tables. From 0.3 on, it is at most that of the last release."""

metadata = MetaData()

identity = Table(
    "identity",
    metadata,
    Column("id", Text, primary_key=True),
    Column("oldest_reader", Text, nullable=False, server_default=""),
    Column("codec_proof", LargeBinary),
)

# A row for each worker at each of its queues. `looked_at` is when another last looked for its attempts.
workers = Table(
    "workers",
    metadata,
    *(Column(name, Text, primary_key=True) for name in ("identity", "queue")),
    *(Column(name, Text, nullable=False) for name in ("cluster", "revision", "patches", "label")),
    *(Column(name, Double, nullable=False) for name in ("patience", "seen_at", "looked_at")),
    Column("is_full", Boolean, nullable=False),
)

# The changes to the workflow that runs may have taken up, and so every worker must know.
patches = Table("patches", metadata, Column("name", Text, primary_key=True))

objects = Table(
    "objects",
    metadata,
    Column("family", Text, primary_key=True),
    Column("ref", Text, primary_key=True),
    Column("body", LargeBinary, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("id", Text, nullable=False, unique=True),
    Column("agent", Text, nullable=False),
    Column("queue", Text, nullable=False),
    Column("family", Text, nullable=False, index=True),
    Column("origin", Text, nullable=False),
    Column("parent", Text, nullable=False, index=True),
    Column("depth", Integer, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("finished", Boolean, nullable=False, index=True),
    Column("execution", Text),
    Column("input", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("state", Text),
    Column("heard", Text),
    Column("cluster", Text),
    Column("labels", Text, nullable=False, server_default=""),
    Column("scopes", Text, nullable=False, server_default=""),
    Column("standing", Text, nullable=False, server_default=""),
    Column("waiting_for", Text, nullable=False, server_default=""),
    Column("cap", Text, nullable=False, server_default=""),
    Column("needs_person", Boolean, nullable=False, server_default=false()),
    Column("is_unverified", Boolean, nullable=False, server_default=false()),
    Column("mode", Text, nullable=False, server_default="real"),
    Column("is_in_ledger", Boolean, nullable=False, server_default=false(), default=True, index=True),
    Column("submitter", Text, nullable=False, server_default=""),
    Column("is_verified", Boolean, nullable=False, server_default=false()),  # Whether that name came with a token.
    Column("lead", Text, nullable=False, server_default=""),  # The agent of its family's first run.
    Column("falls_short", Boolean, nullable=False, server_default=false()),
    Index("runs_by_time", "created_at"),
    *(Index(f"runs_by_{name}", name, "created_at") for name in ("agent", "standing", "finished")),
)

# The labels in `runs` again, to find runs by them.
labels = Table(
    "labels",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Index("labels_by_time", "name", "value", "created_at"),
)

# Each wait and ending, for the event feed.
milestones = Table(
    "milestones",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("source", Text, nullable=False),
    Column("entries", Integer, nullable=False),
    Column("status", Text, nullable=False),
)

# Apart from `runs`, so that the writes of each step do not rewrite a long task.
heads = Table(
    "heads",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("position", BigInteger, key="order", nullable=False),
    Column("head", Text, nullable=False),
    Column("step", Integer, nullable=False),
    Column("spent", Text, nullable=False),
    Column("updated_at", Double, nullable=False),
    Column("live", Text, nullable=False),
    Column("halt", Text),
    Column("sent", Text),
)

side_notes = Table(
    "notices",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("uid", Text, nullable=False, index=True),
    Column("event", Text, nullable=False),
)

claims = Table(
    "claims",
    metadata,
    Column("key", Text, primary_key=True),
    Column("family", Text, nullable=False, index=True),
    Column("generation", Integer, nullable=False),
    Column("holder", Text, nullable=False),
    Column("lease_until", Double, nullable=False),
    Column("process", Text),
    Column("note", Text),
    Column("stopped", Boolean, nullable=False),
    Column("doubted", Boolean, nullable=False),
    Column("outcome", Text),
    Column("watched_at", Double),
    Column("uid", Text),
    Column("call", Text),
    Column("tool", Text),
    Index("claims_in_doubt", "family", "doubted"),
)

# The ledger. A row's `key` is that of its call's claim, if it has one.
effects = Table(
    "effects",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("key", Text, nullable=False, unique=True),
    Column("uid", Text, nullable=False, index=True),
    Column("at", Double, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("call", "agent", "mode", "tool", "outcome")),
    *(Column(name, Text, nullable=False) for name in ("submitter", "approver", "reason", "agent_version", "arguments")),
    *(Column(f"{n}_verified", Boolean, nullable=False, server_default=false()) for n in ("submitter", "approver")),
    Index("effects_by_time", "at", "number"),
    *(Index(f"effects_by_{name}", name, "at", "number") for name in ("agent", "tool")),
)

# The labels of each effect's run, to find effects by them in the order of time.
effect_labels = Table(
    "effect_labels",
    metadata,
    Column("number", Integer, primary_key=True, autoincrement=False),
    Column("name", Text, primary_key=True),
    Column("value", Text, nullable=False),
    Column("at", Double, nullable=False),
    Index("effect_labels_by_time", "name", "value", "at", "number"),
)

# What each call has used of its tool's limits, by the argument's name. `key` is that of its claim.
reservations = Table(
    "reservations",
    metadata,
    Column("key", Text, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("family", Text, nullable=False, index=True),
    Column("at", Double, nullable=False),
    *(Column(name, Text, nullable=False) for name in ("tool", "agent", "amount")),
    Column("is_kept", Boolean, nullable=False, server_default=false()),  # An earlier try may have had its effect.
    Index("reservations_by_time", "tool", "name", "at"),
)

# The lines of the audit that are no stored run's start or command.
audit = Table(
    "audit",
    metadata,
    Column("key", Text, primary_key=True),
    Column("at", Double, nullable=False, index=True),
    Column("is_verified", Boolean, nullable=False),
    Column("uid", Text, nullable=False, index=True),
    *(Column(name, Text, nullable=False) for name in ("who", "what", "run", "detail", "verdict", "reason")),
)

blobs = Table("blobs", metadata, Column("hash", Text, primary_key=True), Column("body", LargeBinary, nullable=False))

sweeps = Table("sweeps", metadata, Column("number", Integer, primary_key=True, autoincrement=False))

snapshots = Table(
    "snapshots",
    metadata,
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
    Column("facts", Text, nullable=False, server_default="{}"),
    Column("ended_at", Double),
    Index("snapshots_by_time", "workspace", "ended", "ended_at"),
)

commands = Table(
    "commands",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("id", Text, primary_key=True),
    Column("kind", Text, nullable=False),
    Column("who", Text, nullable=False),
    Column("call", Text, nullable=False),
    Column("step", Integer, nullable=False),
    Column("at", Double, nullable=False),
    Column("verdict", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("position", BigInteger, key="order", nullable=False),
    Column("sent_at", Double),
    Column("always", Boolean),
    Column("text", Text, nullable=False, server_default=""),
    Column("wait_id", Text),  # The wait that a queued command answers, if that is known.
    Column("is_lost", Boolean, nullable=False, server_default=false()),
    Column("is_verified", Boolean, nullable=False, server_default=false()),
    Column("gist", Text, nullable=False, server_default=""),
    Column("why", Text, nullable=False, server_default=""),  # The reason that its sender gave.
    Index("commands_by_time", "at"),
)

# A hash of each signal that was sent through this store.
seals = Table("seals", metadata, Column("uid", Text, primary_key=True), Column("seal", Text, primary_key=True))

projects = Table(
    "projects",
    metadata,
    Column("queue", Text, primary_key=True),
    Column("place", Text, nullable=False),
    Column("stamp", Text, nullable=False),
    Column("heir", Text, nullable=False),
)

rates = Table(
    "rates",
    metadata,
    Column("name", Text, primary_key=True),
    Column("free_at", Double, nullable=False),
    Column("taken_at", Double),
)

turns = Table(
    "turns",
    metadata,
    Column("name", Text, primary_key=True),
    Column("uid", Text, primary_key=True, index=True),
    Column("holder", Text, primary_key=True),
    Column("interval", Double, nullable=False),
    Column("at", Double, nullable=False),
)

memories = Table(
    "memories",
    metadata,
    Column("id", Text, primary_key=True),
    Column("agent", Text, nullable=False, index=True),
    Column("kind", Text, nullable=False),
    Column("text", Text, nullable=False),
    Column("run", Text, nullable=False),
    Column("created_at", Double, nullable=False),
    Column("terms", Text, nullable=False),
    Column("embedder", Text),
    Column("embedding", Text),
    Column("scope", Text, nullable=False, server_default=""),
    Column("project", Text, nullable=False, server_default=""),
)

# The runs that remembered each thing. It is forgotten when the last of them is deleted.
memory_makers = Table(
    "memory_makers",
    metadata,
    Column("memory", Text, primary_key=True),
    Column("family", Text, primary_key=True, index=True),
    Column("run", Text, nullable=False),
    Column("labels", Text, nullable=False),
)

# What runs have spent together: those of one agent on one day, or those of a batch.
pools = Table(
    "pools",
    metadata,
    Column("name", Text, primary_key=True),
    Column("spent", Double, nullable=False),
    Column("cap", Double),
)

# Outside events that a call may still need.
events = Table(
    "events",
    metadata,
    Column("id", Text, primary_key=True),
    Column("key", Text, nullable=False, index=True),
    Column("payload", Text, nullable=False),
    Column("who", Text, nullable=False),
    Column("at", Double, nullable=False, index=True),
    Column("is_taken", Boolean, nullable=False, index=True),
)

# Hashes of the ids that senders gave, so that a repeat counts once for ever.
event_ids = Table("event_ids", metadata, Column("id", Text, primary_key=True))

# The calls that wait for an event, each with the one that it has been given.
waiters = Table(
    "waiters",
    metadata,
    Column("uid", Text, primary_key=True),
    Column("call", Text, primary_key=True),
    Column("key", Text, primary_key=True, index=True),
    Column("until", Double),
    Column("event", Text, index=True),
    Column("needs_waking", Boolean, nullable=False, index=True),
)

# Which call holds each of the tools' keys. Once its run is deleted, the hash is left, and `at` if it is in doubt.
effect_keys = Table(
    "effect_keys",
    metadata,
    Column("hash", Text, primary_key=True),
    Column("claim", Text),
    Column("uid", Text, index=True),
    Column("call", Text),
    Column("audience", Text),
    Column("at", Double),
    Column("freed", Text),
    Column("approvers", Text, nullable=False, server_default=""),  # The roles that may free it.
)
