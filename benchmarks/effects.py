"""What a page of `effects` costs with 1,000 runs in the store and with 100,000, on SQLite and PostgreSQL."""

import json
import random
import time
from datetime import UTC, datetime
from functools import partial

from perdure import Client
from perdure.store import Store, tables

from . import listing

EFFECTS_A_RUN = 2
FILTERS = listing.FILTERS | {
    "nothing": {},
    "tool": {"tool": "tool-3"},
    "a rare status": {"status": "blocked"},
    "month": {"month": f"{datetime.fromtimestamp(time.time() - 500, UTC):%Y-%m}"},
    "run": {"id": "u500"},
}


def fill(store: Store, size: int) -> None:
    """The runs of `listing`, with effects of ten tools. The oldest three are blocked."""
    listing.fill(store, size)
    runs, dice, effects, labels = tables.runs, random.Random(0), [], []
    store.database.change(runs.update().where(runs.c.uid.in_(["u0", "u1", "u2"])).values(standing="blocked"))
    found = store.database.rows(runs.select().with_only_columns(*runs.c["uid", "agent", "labels", "created_at"]))
    for number, run in enumerate(sorted([*found] * EFFECTS_A_RUN, key=lambda run: run.created_at), 1):
        row = dict.fromkeys(("submitter", "approver", "reason", "agent_version"), "x" * 12)
        row |= {"key": f"k{number}", "uid": run.uid, "call": "1.1", "agent": run.agent, "mode": "real"}
        row |= {"tool": f"tool-{dice.randrange(10)}", "outcome": "happened", "arguments": json.dumps({"to": "x" * 200})}
        effects.append(row | (place := {"number": number, "at": run.created_at}))
        labels.append(place | {"name": "customer", "value": json.loads(run.labels)["customer"]})
    store.database.change(tables.effects.insert(), effects)
    store.database.change(tables.effect_labels.insert(), labels)


if __name__ == "__main__":
    listing.compare_sizes(fill, partial(Client.effects, limit=50), FILTERS)
