"""Search and cost by day, on each kind of database."""

import time
from datetime import UTC, datetime

from perdure.protocol.activities import Cursor
from perdure.protocol.budget import Usage
from perdure.protocol.state import RunInput
from perdure.protocol.status import RunStatus
from perdure.store.costs import cost_by_day
from perdure.store.filters import RunFilter


def add(store, run_id, task="A task", usd=None, **fields):
    store.runs.create(RunStatus(id=run_id, agent="shop"), "shop", RunInput(task=task, uid=run_id, **fields))
    store.runs.advance(Cursor(uid=run_id, head="", step=1, order=1, spent=Usage(usd=usd)))


def test_a_search_finds_a_part_of_an_id_or_of_the_whole_task(store):
    add(store, "ticket-1", "word " * 200 + 'Refund "Zoë" 100%')
    add(store, "ticket-2", "Count to 1000")

    def found(text):
        return sorted(row.id for row in store.runs.page(RunFilter(search=text), 10))

    assert found("TICKET") == ["ticket-1", "ticket-2"]
    assert found('refund "zoë"') == found("100%") == ["ticket-1"]
    assert found("pins") == found("_") == []


def test_a_days_cost_counts_a_child_once_and_an_unknown_price_as_unknown(store, monkeypatch):
    noon = datetime(2030, 5, 10, 12, tzinfo=UTC).timestamp()
    for days_ago, run_id, usd in ((9, "old", 7), (2, "unpriced", None), (0.4, "a", 0.25), (-0.4, "b", 1.5)):
        monkeypatch.setattr(time, "time", lambda days_ago=days_ago: noon - days_ago * 86_400)
        add(store, run_id, usd=usd, labels={"customer": run_id})
    add(store, "child", usd=1, parent="b")
    days = cost_by_day(store.database, RunFilter(), 3)
    assert [(each.day.day, each.runs, each.usd) for each in days] == [(8, 1, None), (9, 0, None), (10, 2, 1.75)]
    assert cost_by_day(store.database, RunFilter(labels={"customer": "a"}), 1)[0].usd == 0.25
