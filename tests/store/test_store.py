"""The store's suite. Each test runs on SQLite and on PostgreSQL."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from datetime import date

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from perdure import PerdureError, RunStatus
from perdure.protocol.activities import CallOutcome, Cursor
from perdure.protocol.commands import Stop, TakeOver
from perdure.protocol.people import Sender
from perdure.protocol.state import Rules, RunInput, RunState
from perdure.protocol.transcript import Compaction, Said
from perdure.store import Store, tables
from perdure.store.audit import Act
from perdure.store.claims import ClaimRequest
from perdure.store.deleting import delete_family
from perdure.store.filters import RunFilter
from perdure.store.memories import Shelf
from perdure.store.versions import read_versions
from tests.helpers import a_run

REQUEST = ClaimRequest("key", "u", 5, "family", 0, "first", "process 1", 60)


def add_run(store, name="u", kin=None):
    return store.runs.create(RunStatus(id=name, agent="a"), "a", RunInput(task="t", uid=name), kin)


@pytest.fixture
def claims(store):
    add_run(store)
    return store.claims


def save(store, order, status, heard=()):
    state = RunState(id="u", uid="u", task="", rules=Rules(agent="a"), budget={}, head="", heard=list(heard))
    state.order = order
    store.runs.save(Cursor(uid="u", order=order, head=""), state, RunStatus(id="u", agent="a", status=status))


def test_the_migrations_build_the_declared_tables(store):
    changes = store.database.read(lambda db: compare_metadata(MigrationContext.configure(db), tables.metadata))
    assert [change for change in changes if "memory_search" not in str(change)] == []


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
def test_several_processes_may_open_a_new_store_at_once(kind, postgres, tmp_path):
    url = postgres.new_database() if kind == "postgresql" else f"sqlite:///{tmp_path}/store.db"
    argv = [sys.executable, "-c", f"from perdure.store import Store; print(Store({url!r}).database.id)"]
    processes = [subprocess.Popen(argv, stdout=subprocess.PIPE) for _ in range(2)]
    assert len({process.communicate()[0] for process in processes}) == 1
    assert not any(process.returncode for process in processes)


def test_a_chain_is_named_by_its_content_and_compaction_deletes_nothing(store, url):
    transcripts, first, second = store.objects.transcripts("f"), Said(text="你好"), Said(text="b")
    head = transcripts.append("", [first])
    assert transcripts.append("", [first]) == head != transcripts.append("", [second])
    head = transcripts.append(transcripts.append(head, [compaction := Compaction(kept=[first])]), [second])
    with closing(Store(url)) as other:
        assert other.objects.transcripts("f").entries(head) == [first, compaction, second]
        assert (
            other.objects.transcripts("f").context(head)
            == other.objects.transcripts("f").entries(head, 1)
            == [compaction, second]
        )


def test_a_late_attempt_cannot_undo_a_newer_write(store):
    add_run(store)
    save(store, 5, "stopped")
    save(store, 4, "running")
    store.runs.advance(Cursor(uid="u", order=3, head="", new=[Said(text="late")], step=9))
    row = store.runs.get("u")
    assert (row.status.status, row.step, row.head) == ("stopped", 0, "")


def test_a_halt_mark_stays_until_its_own_signal_is_heard_and_is_checked_with_the_claim(store):
    add_run(store)
    store.runs.halt(["u"], TakeOver(id="one"))
    store.runs.halt(["u"], Stop(id="two"))
    store.runs.halt(["u"], TakeOver(id="three"))
    save(store, 1, "running", ["one"])
    assert store.claims.acquire(REQUEST, may_start=True).halt.id == "two"
    save(store, 2, "running", ["one", "two"])
    assert store.claims.acquire(REQUEST, may_start=True).state == "granted"


def test_of_many_bids_one_is_granted(claims):
    with ThreadPoolExecutor(8) as pool:
        states = pool.map(lambda n: claims.acquire(replace(REQUEST, holder=str(n)), may_start=True).state, range(16))
    assert sorted(states) == ["busy"] * 15 + ["granted"]


def test_an_expired_lease_means_unknown_and_a_late_result_still_counts(claims):
    second = replace(REQUEST, holder="second", process="process 2")
    claims.acquire(replace(REQUEST, lease_seconds=-1), may_start=True)
    assert claims.acquire(second, may_start=True).state == "abandoned"
    assert not claims.keep_note(REQUEST, "about to write") and claims.doubt("key") is None
    assert claims.record("key", CallOutcome(text="late")) and claims.record("key", CallOutcome(text="later"))
    assert claims.acquire(replace(second, generation=1), may_start=True).outcome.text == "late"


def test_only_a_new_generation_or_a_certain_failure_lets_a_call_start_again(claims):
    claims.acquire(REQUEST, may_start=True)
    claims.release(REQUEST, None)
    assert claims.acquire(replace(REQUEST, holder="second"), may_start=True).state == "granted"
    assert claims.acquire(replace(REQUEST, holder="third", generation=1), may_start=True).state == "granted"


def test_a_stop_keeps_a_queued_attempt_from_starting(claims):
    claims.acquire(REQUEST, may_start=True, stop=True)
    assert claims.acquire(replace(REQUEST, holder="late"), may_start=True).state == "unstarted"


@pytest.mark.parametrize("has_moved_on", [False, True])
def test_a_fence_makes_bids_late_and_keeps_whether_the_saved_state_is_behind(store, claims, has_moved_on):
    save(store, 4, "running")
    store.runs.advance(Cursor(uid="u", order=4 + has_moved_on, head=""))
    assert [store.runs.fence("u", order).order for order in (9, 9, 7)] == [9, 9, 9]
    assert (store.runs.state_of("u").order < 9, claims.acquire(REQUEST, may_start=True).state) == (has_moved_on, "late")


def test_a_bid_that_comes_after_its_run_has_moved_on_starts_nothing(store, claims):
    save(store, REQUEST.order + 1, "running")
    assert claims.acquire(REQUEST, may_start=True).state == "late"


def test_a_rate_gives_each_caller_its_own_turn(store):
    with ThreadPoolExecutor(4) as pool:
        waits = pool.map(lambda _: store.rates.reserve("tool", 1000), range(8))
    assert sorted(round(wait / 1000) for wait in waits) == list(range(8))


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize("by_label", [False, True])
def test_a_fact_that_two_runs_remembered_goes_with_the_last_of_them(store, order, by_label):
    def forget(name):
        store.memories.forget_labelled({"of": name}) if by_label else store.memories.forget_made_by([name])
        return [(memory.text, memory.run) for memory in store.memories.by_words(Shelf("x"), "invoices", 5)]

    for name in "ab":
        run = replace(a_run(store), id=name, transcripts=store.objects.transcripts(name), labels={"of": name})
        store.memories.add(Shelf("x"), "fact", "Invoices go to finance", run)
    assert forget(order[0]) == [("Invoices go to finance", order[1])]
    assert forget(order[1]) == []


def test_memories_are_found_by_words_and_by_meaning_and_kept_apart_by_agent(store):
    memories = store.memories
    for text in ("Invoices are approved by finance", "报销需要财务批准", "Invoices are approved by finance"):
        memories.add(Shelf("a"), "fact", text, a_run(store))
    memories.add(Shelf("b"), "fact", "Another agent's invoice", a_run(store))

    def found(query):
        return [memory.text for memory in memories.by_words(Shelf("a"), query, 5)]

    assert (found("approving an invoice"), found("谁批准？")) == (
        ["Invoices are approved by finance"],
        ["报销需要财务批准"],
    )
    assert found('"; DROP TABLE memories; -- NEAR( * OR') == found("") == []
    memories.enable_vectors()
    for memory in memories.without_embedding(Shelf("a"), "e", 5):
        memories.set_embedding(memory.id, "e", [1, 0.1] if memory.text.isascii() else [0, 1])
    [near] = memories.by_meaning(Shelf("a"), "e", [1, 0], 5)
    assert near.text.startswith("Invoices") and memories.forget(near.id) and found("invoice") == []


def test_deleting_a_family_leaves_the_others_and_spares_one_that_has_moved(store):
    gone, kept = add_run(store, "gone"), add_run(store, "kept")
    add_run(store, "fork", gone)
    ref = store.objects.transcripts(kept.family).put_text("shared")
    store.objects.transcripts(gone.family).put_text("shared")
    assert not delete_family(store.database, gone.family, 0, Act(Sender(), "delete")) and delete_family(
        store.database, gone.family, time.time(), Act(Sender(), "delete")
    )
    assert [row.id for row in store.runs.latest()] == ["kept"]
    assert store.database.read(lambda db: db.execute(tables.objects.select()).one())[:2] == (kept.family, ref)


@pytest.mark.parametrize(
    ("given", "said"),
    [
        ("nonsense", "must be a URL"),
        ("sqlite:////no/such/folder/store.db", "Cannot use the store"),
        ("mysql://x/y", "URL"),
    ],
)
def test_a_wrong_url_gets_a_message(given, said):
    with pytest.raises(PerdureError, match=said):
        Store(given)


def test_a_context_that_is_not_cached_is_read_in_a_few_queries(store, url, monkeypatch):
    transcripts, head = store.objects.transcripts("family"), ""
    for number in range(60):
        head = transcripts.append(head, [Said(text=str(number))])
    with closing(Store(url)) as cold:
        read, reads = cold.database.read, []
        monkeypatch.setattr(cold.database, "read", lambda work: reads.append(work) or read(work))
        assert cold.objects.transcripts("family").context(head) == transcripts.context(head)
    assert len(reads) < 10


def test_the_live_text_of_several_runs_is_written_together_and_never_over_a_later_step(store):
    texts = [("a", 5, "now"), ("b", 4, "late")]
    for name in "ab":
        add_run(store, name)
        store.runs.advance(Cursor(uid=name, order=5, head="", step=0))
    store.runs.show_all_live([(Cursor(uid=name, order=order, head="", step=0), text) for name, order, text in texts])
    assert [store.runs.get(name).live for name in "ab"] == ["now", ""]


def test_of_memories_that_match_alike_the_newest_come_first(store):
    for week in range(1, 9):
        store.memories.add(Shelf("a"), "run", f"Task: the weekly brief Answer: {week} {'more ' * week}", a_run(store))
    found = store.memories.by_words(Shelf("a"), "the weekly brief", 5)
    assert [each.text.split()[5] for each in found] == list("87654")
    assert found[0].line.startswith(f"- {date.fromtimestamp(found[0].created_at)}: Task")


def test_looking_at_many_open_runs_is_linear_work(new_sqlite_store):
    def instructions(count):
        with closing(Store(new_sqlite_store())) as store:
            names, steps = [add_run(store, f"r{number}").id for number in range(count)], []
            store.database.read(lambda db: db.connection.set_progress_handler(lambda: steps.append(1), 10))
            read_versions(store.database, names)
            store.runs.page(RunFilter("waiting"), None)
            return len(steps)

    assert 0 < instructions(100) < 15 * instructions(10)
