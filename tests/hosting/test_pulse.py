"""A worker's pulse stands for the heartbeats of all its attempts."""

import signal
import threading
import time
from unittest.mock import Mock

import pytest

from perdure.activities.slots import Slots
from perdure.hosting import pulse
from perdure.protocol.patches import Patch
from perdure.protocol.state import Timing
from perdure.store import workers
from perdure.store.schema import TooOld
from perdure.store.workers import Other, Station
from perdure.testing import say, until
from tests.helpers import finished, freeze, handle, lose_attempts


def station(name, patience=60, queue="desk"):
    return Station(name, queue, "cluster", patience)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
async def test_another_worker_fails_the_request_of_one_whose_pulse_has_stopped(stack, how):
    stack.model.in_order(say("").held(), say("done").held(go_on := threading.Event()))
    stack.write_agent("[timing]\nheartbeat = 4")
    first = await stack.start_worker()
    run = await stack.submit()
    await until(lambda: stack.model.requests)
    stack.client.backend.store.database.write(lambda _: freeze(first, how))  # Not while it holds SQLite's lock.
    await stack.start_worker()
    await until(lambda: len(stack.model.requests) == 2)
    [attempt] = (await (await handle(stack, run.id)).describe()).raw_description.pending_activities
    assert (attempt.last_failure.message, attempt.activity_options.heartbeat_timeout.seconds) == (pulse.LOST, 60)
    first.process.send_signal(signal.SIGCONT)
    await until(lambda: stack.model.requests[0].hung_up_at)
    go_on.set()
    status = await finished(run)
    assert (status.answer, len(stack.model.requests)) == ("done", 2)


async def test_only_the_dead_workers_attempts_are_failed(stack):
    stack.model.replies(say("done").held(go_on := threading.Event()))
    await stack.serve()
    run, store = await stack.submit(), stack.client.backend.store
    await until(lambda: stack.model.requests)
    workflow, temporal = await handle(stack, run.id), (await stack.client.backend.connection()).client

    async def attempt():
        return (await workflow.describe()).raw_description.pending_activities[0]

    await pulse.fail_attempts(store, temporal, Other(station("another", 0, stack.name), 0, 0))
    assert (await attempt()).attempt == 1
    await lose_attempts(stack, run.id)
    assert (await attempt()).attempt == 2
    go_on.set()
    assert ((await finished(run)).answer, len(stack.model.requests)) == ("done", 1)  # The retry adopted it.


def test_each_look_at_a_dead_worker_is_one_workers_and_they_grow_rare(store, monkeypatch):
    monkeypatch.setattr(workers.time, "time", lambda: now)
    now, looks = 1000.0, []
    store.workers.join([dead := station("dead", 4)])
    for second in range(1001, 1200):
        now = float(second)
        heard = [store.workers.pulse([station(name, 4)]).others for name in "ab"]
        due = [each for others in heard for each in others if each.station == dead and each.look_at <= now]
        looks += [second for each in due if store.workers.take_look(each)]
    assert looks == [1004, 1005, 1007, 1011, 1019, 1035, 1067, 1131]


def test_a_worker_that_has_pulsed_since_is_not_looked_at(store):
    store.workers.join([slow := station("slow", 0)])
    [seen] = store.workers.join([station("other")]).others
    store.workers.pulse([slow])
    assert not store.workers.take_look(seen)


def test_a_new_move_waits_for_the_last_older_worker_and_then_shuts_such_out(store, monkeypatch):
    def as_release(patches, action, *stations):
        with monkeypatch.context() as release:
            release.setattr(workers, "Patch", patches)
            return action(stations).patches

    old, new = list(map(str, Patch)), [*map(str, Patch), "new"]
    assert as_release(old, store.workers.join, station("old")) == set(old)
    assert as_release(new, store.workers.join, station("new", queue="another")) == set(old)
    monkeypatch.setattr(workers.time, "time", Mock(return_value=time.time() + 91))
    assert as_release(new, store.workers.pulse, station("new", queue="another")) == set(new)
    for action, name in ((store.workers.pulse, "old"), (store.workers.join, "another")):
        with pytest.raises(TooOld, match="Upgrade Perdure"):
            as_release(old, action, station(name))


def test_an_outage_of_the_store_does_not_shut_an_older_worker_out(store, monkeypatch):
    monkeypatch.setattr(workers.time, "time", clock := Mock(return_value=1000.0))
    store.workers.join([station("old", 4)])
    monkeypatch.setattr(workers, "Patch", [*map(str, Patch), "new"])
    heard, in_use_from = store.workers.join(new := [station("new", 4)]), None
    for clock.return_value in range(2000, 2100):
        heard = store.workers.pulse(new, last=heard)
        in_use_from = in_use_from or ("new" in heard.patches and clock.return_value)
    assert in_use_from == 2031


async def test_a_bug_does_not_stop_the_pulse(stack, monkeypatch):
    await stack.serve(timing={"heartbeat": 1})
    monkeypatch.setattr(workers.Workers, "pulse", broken := Mock(side_effect=KeyError))
    await until(lambda: broken.call_count > 1)


@pytest.mark.parametrize(("heartbeat", "timeout"), [(1, 15), (4, 60), (20, 60), (600, 600)])
def test_temporals_own_timeout_is_a_last_resort(heartbeat, timeout):
    assert Timing(heartbeat=heartbeat).last_resort == timeout


def fill(slots, activity):
    info = type("Info", (), {"activity_type": activity})
    permits = []
    while permit := slots.try_reserve_slot(None):
        permits.append(use := type("Use", (), {"permit": permit, "slot_info": info}))
        slots.mark_slot_used(use)
    return permits


@pytest.mark.parametrize(
    ("size", "activity", "taken"), [(None, "ask_model", 512), (None, "run_call", 200), (7, "ask_model", 7)]
)
async def test_a_worker_takes_many_requests_and_fewer_calls(monkeypatch, size, activity, taken):
    monkeypatch.setattr("resource.getrlimit", lambda _: (1024, 1024))
    monkeypatch.setattr("perdure.activities.slots._MAX_LAG_SECONDS", 3600)
    permits = fill(slots := Slots(size), activity)
    assert (len(permits), slots.is_full) == (taken, True)
    slots.release_slot(permits[0])
    assert (slots.is_full, len(fill(slots, activity))) == (False, 1)


async def test_a_worker_whose_event_loop_lags_takes_no_more_than_it_is_sure_of(monkeypatch):
    monkeypatch.setattr("perdure.activities.slots._MAX_LAG_SECONDS", 0)
    assert len(fill(Slots(None), "ask_model")) == 200
