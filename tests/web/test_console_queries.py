"""Search, cost and invitations, on each kind of database."""

import time
from datetime import UTC, datetime

import pytest

from perdure.protocol.activities import Cursor
from perdure.protocol.budget import Usage
from perdure.protocol.state import Rules, RunInput, RunState
from perdure.protocol.status import RunStatus
from perdure.store.costs import read_costs
from perdure.store.filters import RunFilter


def add(store, run_id, task="A task", usd=None, **fields):
    store.runs.create(RunStatus(id=run_id, agent="shop"), "shop", RunInput(task=task, uid=run_id, **fields))
    store.runs.advance(Cursor(uid=run_id, head="", step=1, order=1, spent=Usage(usd=usd, input_tokens=9)))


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
    costs = read_costs(store.database, RunFilter(since=noon - 3 * 86_400))
    assert [(each.day.day, each.runs, each.usd, each.unpriced) for each in costs.days] == [
        (8, 1, None, 1),
        (10, 2, 1.75, 0),
    ]
    assert (costs.usd, costs.some_unpriced) == (1.75, ["unpriced"])
    assert read_costs(store.database, RunFilter(labels={"customer": "a"})).usd == 0.25
    assert read_costs(store.database, RunFilter(until=noon - 86_400)).usd == 7


def test_a_child_counts_by_itself_only_if_no_run_above_it_matches(store):
    add(store, "top", "Count the lamps", usd=4)
    add(store, "middle", "Ask around", usd=2, parent="top")
    add(store, "bottom", "Count the red lamps", usd=1, parent="middle")
    assert [read_costs(store.database, RunFilter(search=text)).usd for text in ("lamps", "red", "ask")] == [4, 1, 2]


@pytest.mark.parametrize("text", ["émile", "ÉMILE", "e\u0301mile", "ŁÓDŹ", "straße (1", "οδός", "a.b+[c]\\"])
def test_a_search_knows_the_cases_of_every_alphabet(store, text):
    add(store, "wanted", "Write to Émile, Łódź, STRASSE (1), ΟΔΌΣ, A.B+[C]\\")
    add(store, "other", "Write to Emil, axbbc")
    assert [row.id for row in store.runs.page(RunFilter(search=text), 10)] == ["wanted"]


def test_one_filter_finds_all_that_went_wrong(store):
    wrong = [{"status": each} for each in ("failed", "blocked", "budget_exhausted", "stopped")]
    wrong += [{"status": "completed", "verified": False}, {"status": "waiting", "waiting_for": "provider"}]
    fine = [
        {"status": "completed", "output": {"verified": False}},
        {"status": "waiting", "waiting_for": "approval"},
        {},
    ]
    for number, facts in enumerate(wrong + fine):
        add(store, uid := str(number))
        state = RunState(id=uid, uid=uid, task="", rules=Rules(agent="shop"), budget={}, head="")
        store.runs.save(Cursor(uid=uid, head="", order=2), state, RunStatus(id=uid, agent="shop", **facts))
    found = store.runs.page(RunFilter(went_wrong=True), None)
    assert sorted(row.id for row in found) == list("012345")
    assert [row.id for row in store.runs.latest() if row.status.went_wrong] == [row.id for row in found]


def test_an_invitation_is_good_for_one_use_and_a_short_time(store):
    tokens = store.tokens
    assert tokens.invite("ada", "old") and tokens.invite("ada", "new")
    assert (tokens.people(), tokens.owner("new")) == ([], None)
    assert not tokens.accept("old", "a token", 600)
    assert not tokens.accept("new", "a token", 0)
    assert tokens.accept("new", "her token", 600)
    assert not tokens.accept("new", "a token", 600)
    assert tokens.owner("her token").name == "ada"
    assert not tokens.invite("bo", "another")
