"""The queue of deliveries, on both databases."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from perdure.protocol.state import RunInput
from perdure.store import deliveries, triggers
from perdure.store.deliveries import DeliveryRow
from perdure.store.triggers import Hook, TooManyDeliveries, TriggerRow
from tests.intake.github import RULES


@pytest.fixture
def receive(store):
    store.triggers.add(TriggerRow("t", "uid", Hook(agent="a", input=RunInput(task="Go"), **RULES)))
    return lambda key, at=0, **more: store.triggers.receive(DeliveryRow(key, "uid", at, **more), b"{}")


def keys(rows):
    return sorted(each.key for each in rows)


def test_of_repeats_that_race_one_is_stored_and_one_worker_takes_it(store, receive):
    with ThreadPoolExecutor(8) as pool:
        assert sum(pool.map(receive, ["a"] * 8)) == 1
        assert sum(pool.map(lambda _: len(store.deliveries.take(["a"], 5)), range(8))) == 1


def test_a_conversation_goes_one_at_a_time_and_holds_up_no_other(store, receive):
    for key in ("a1", "a2", "b1"):
        receive(key, conversation=key[0])
    assert store.deliveries.take(["other"], 5) == []
    taken = store.deliveries.take(["a"], 5)
    assert keys(taken) == ["a1", "b1"]
    assert store.deliveries.take(["a"], 5) == []
    store.deliveries.change(taken[0], replace(taken[0], state="sent"))
    assert keys(store.deliveries.take(["a"], 5)) == ["a2"]
    assert (store.deliveries.body("a1"), store.deliveries.body("a2")) == (None, b"{}")


def test_a_worker_whose_lease_has_passed_changes_nothing(store, receive, monkeypatch):
    monkeypatch.setattr(deliveries, "LEASE_SECONDS", -1)
    receive("a")
    [late], [present] = store.deliveries.take(["a"], 5), store.deliveries.take(["a"], 5)
    store.deliveries.change(late, replace(late, state="failed"))
    assert store.deliveries.latest("uid", 5) == [present]


def test_one_past_the_rate_is_refused_and_can_come_again(receive, monkeypatch):
    monkeypatch.setattr(triggers, "MAX_DELIVERIES_A_MINUTE", 2)
    assert [receive("a"), receive("b"), receive("a")] == [True, True, False]
    with pytest.raises(TooManyDeliveries, match="2 in a minute"):
        receive("c", at=59)
    assert receive("c", at=60)


def test_the_backlog_is_limited_and_only_settled_ones_give_way(store, receive, monkeypatch):
    for name, value in {"_TIDY_EVERY": 1, "MAX_DELIVERIES_KEPT": 1, "MAX_DELIVERIES_WAITING": 2}.items():
        monkeypatch.setattr(triggers, name, value)
    for key in ("waiting1", "failed1", "filtered1", "filtered2", "filtered3", "waiting2"):
        receive(key, state=key[:-1])
    assert keys(store.deliveries.latest("uid", None)) == ["failed1", "filtered3", "waiting1", "waiting2"]
    with pytest.raises(TooManyDeliveries, match="waiting already"):
        receive("more")
    store.deliveries.prune(1)
    assert keys(store.deliveries.latest("uid", None)) == ["waiting1", "waiting2"]
    assert not receive("filtered1"), "A repeat is known for ever."
