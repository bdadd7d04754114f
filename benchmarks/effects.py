"""What a page of `effects` costs with 1,000 runs in the store and with 100,000, on SQLite and PostgreSQL."""

import asyncio
import json
import os
import random
import statistics
import time
from datetime import UTC, datetime

from perdure import Client
from perdure.store import Store, tables
from perdure.testing.isolation import scratch_world
from tests.postgres import Postgres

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
    if not store.database.is_sqlite:  # As its autovacuum would have by now.
        store.database.write(lambda db: db.exec_driver_sql("ANALYZE"))


async def measure(kind: str, urls: list[str]) -> None:
    clients = []
    for url, size in zip(urls, listing.SIZES, strict=True):
        os.environ["PERDURE_STORE"] = url
        clients.append(await Client.connect())
        fill(clients[-1].backend.store, size)
        await clients[-1].backend.connection()
    for name, filters in FILTERS.items():
        seconds: list[list[float]] = [[], []]
        lengths = set()
        for _ in range(15):
            for client, times in zip(clients, seconds, strict=True):
                began = time.perf_counter()
                lengths.add(len(await client.effects(limit=50, **filters)))
                times.append(time.perf_counter() - began)
        [rows], (small, large) = lengths, (1000 * statistics.median(times) for times in seconds)
        print(f"{kind}, by {name}, {rows} rows: {small:.1f} ms and {large:.1f} ms ({large / small:.2f} times)")
    for client in clients:
        client.close()


if __name__ == "__main__":
    with scratch_world() as (folder, _), Postgres() as postgres:
        asyncio.run(measure("SQLite", [f"sqlite:///{folder}/{size}.db" for size in listing.SIZES]))
        asyncio.run(measure("PostgreSQL", [postgres.new_database() for _ in listing.SIZES]))
