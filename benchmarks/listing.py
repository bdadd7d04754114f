"""What a filtered page of `list` costs with 1,000 runs in the store and with 100,000, on SQLite and PostgreSQL."""

import asyncio
import json
import os
import random
import statistics
import time
from collections.abc import Awaitable, Callable, Mapping, Sized
from typing import Any

from perdure import Client, RunStatus
from perdure.store import Store, tables
from perdure.testing.isolation import scratch_world
from tests.postgres import Postgres

Fill = Callable[[Store, int], None]
Ask = Callable[..., Awaitable[Sized]]

SIZES = (1_000, 100_000)
FILTERS = {
    "status": {"status": "failed"},
    "agent": {"agent": "agent-3"},
    "label": {"labels": {"customer": "c-7"}},
    "label and status": {"labels": {"customer": "c-7"}, "status": "completed"},
    "since": {"since": "30d"},
}


def fill(store: Store, size: int) -> None:
    """Finished runs, a tenth of them failed, of ten agents and ten customers."""
    dice, runs, heads, labels = random.Random(0), [], [], []
    for number in range(size):
        uid, at, customer = f"u{number}", time.time() - size + number, f"c-{dice.randrange(10)}"
        status = RunStatus(id=uid, agent=f"agent-{dice.randrange(10)}", status="completed", answer="x" * 200)
        status.status = "failed" if dice.random() < 0.1 else "completed"
        row = dict.fromkeys(("uid", "id", "family", "origin"), uid) | {"agent": status.agent, "queue": status.agent}
        row |= {"parent": "", "depth": 0, "created_at": at, "finished": True, "standing": status.status, "input": "{}"}
        runs.append(row | {"status": status.model_dump_json(), "labels": json.dumps({"customer": customer})})
        heads.append({"uid": uid, "order": 0, "head": "", "step": 0, "spent": "{}", "updated_at": at, "live": ""})
        labels.append({"uid": uid, "name": "customer", "value": customer, "created_at": at})
    for table, rows in ((tables.runs, runs), (tables.heads, heads), (tables.labels, labels)):
        store.database.write(lambda db: db.execute(table.insert(), rows))  # noqa: B023


async def runs_listed(client: Client, **filters: Any) -> Sized:
    page = await client.list(**filters)
    assert len(page) == 50
    return page


async def measure(kind: str, urls: list[str], fill: Fill, ask: Ask, all_filters: Mapping[str, Any]) -> None:
    clients = []
    for url, size in zip(urls, SIZES, strict=True):
        os.environ["PERDURE_STORE"] = url
        clients.append(await Client.connect())
        fill(store := clients[-1].backend.store, size)
        if not store.database.is_sqlite:  # As its autovacuum would have by now.
            store.database.write(lambda db: db.exec_driver_sql("ANALYZE"))
        await clients[-1].backend.connection()
    for name, filters in all_filters.items():
        seconds: list[list[float]] = [[], []]
        lengths = set()
        for _ in range(15):
            for client, times in zip(clients, seconds, strict=True):
                began = time.perf_counter()
                lengths.add(len(await ask(client, **filters)))
                times.append(time.perf_counter() - began)
        [rows], (small, large) = lengths, (1000 * statistics.median(times) for times in seconds)
        print(f"{kind}, by {name}, {rows} rows: {small:.1f} ms and {large:.1f} ms ({large / small:.2f} times)")
    for client in clients:
        client.close()


def compare_sizes(fill: Fill, ask: Ask, filters: Mapping[str, Any]) -> None:
    with scratch_world() as (folder, _), Postgres() as postgres:
        asyncio.run(measure("SQLite", [f"sqlite:///{folder}/{size}.db" for size in SIZES], fill, ask, filters))
        asyncio.run(measure("PostgreSQL", [postgres.new_database() for _ in SIZES], fill, ask, filters))


if __name__ == "__main__":
    compare_sizes(fill, runs_listed, FILTERS)
