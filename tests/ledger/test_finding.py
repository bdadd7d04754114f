"""The ledger's queries on both stores, from records that are made by hand."""

import csv
import io
import json
from datetime import UTC, datetime
from itertools import count

import pytest
import sqlalchemy as sql

from perdure import Client, NotFound, PerdureError, RunStatus
from perdure.client.effects import write_effects
from perdure.protocol.activities import CallOutcome, Cursor
from perdure.protocol.effects import Deed
from perdure.protocol.people import Sender
from perdure.protocol.state import RunInput
from perdure.protocol.transcript import WOULD_ASK, Happening, Reply, Result, ToolCall
from perdure.store import tables
from perdure.store.audit import Act
from perdure.store.claims import ClaimRequest
from perdure.store.deleting import delete_family
from perdure.store.ledger import reading
from tests.direct import DirectBackend

_ORDERS = count(1)


@pytest.fixture
def client(store):
    return Client(DirectBackend(store))


def new_run(store, name, agent="shop", status="completed", relative=None, **given):
    status = RunStatus(id=name, agent=agent, status=status)
    row = store.runs.create(status, agent, RunInput(task="x", uid=f"uid-{name}", **given), relative)
    store.runs.refuse(row.uid, status)
    return row


def add(store, run, *entries):
    store.runs.advance(Cursor(uid=run.uid, order=next(_ORDERS), head=store.runs.get(run.uid).head, new=[*entries]))


def hold(store, run, number=1, at=0.0, tool="pay", outcome="denied", effect="once", notes=(), **arguments):
    made = ToolCall(id=f"{number}.1", tool=tool, effect=effect, arguments=arguments)
    add(store, run, Reply(calls=[made]), *notes, Result(call=made.id, outcome=outcome, at=at))


def start(store, run, effect="once"):
    deed = Deed(ToolCall(id="9.1", tool="write_file", effect=effect))
    request = ClaimRequest(run.uid, run.uid, next(_ORDERS), run.family, 0, "me", "here", 9, deed=deed)
    assert store.claims.acquire(request, may_start=True).state == "granted"
    return request


def day(month, number):
    return datetime(2020 + (month - 1) // 12, (month - 1) % 12 + 1, number, tzinfo=UTC).timestamp()


async def runs_of(client, *name, **filters):
    return [effect.run for effect in await client.effects(*name, **filters)]


@pytest.mark.parametrize("few", [1, 200], ids=["among many runs", "among few"])
async def test_each_filter_narrows_the_ledger(store, client, monkeypatch, few):
    monkeypatch.setattr(reading, "_FEW_RUNS", few)
    hold(store, new_run(store, "a", labels={"customer": "c-7", "tier": "gold"}))
    hold(store, new_run(store, "b", agent="desk", labels={"customer": "c-7"}), tool="mail")
    hold(store, new_run(store, "c", status="budget_exhausted"))
    assert await runs_of(client) == ["c", "b", "a"]
    assert await runs_of(client, tool="mail") == await runs_of(client, agent="desk") == ["b"]
    assert await runs_of(client, labels={"customer": "c-7"}) == ["b", "a"]
    assert await runs_of(client, labels={"customer": "c-7", "tier": "gold"}) == ["a"]
    assert await runs_of(client, status="budget_exhausted") == ["c"]
    assert await runs_of(client, status="completed", labels={"customer": "c-7"}, tool="pay") == ["a"]
    assert await runs_of(client, "a", agent="desk") == await runs_of(client, "a", tool="mail") == []


async def test_a_month_and_since_go_by_the_effects_time(store, client):
    run = new_run(store, "a", labels={"customer": "c-7"})
    for number, at in enumerate([day(12, 1) - 1, day(12, 1), day(13, 1) - 1, day(13, 1)], 1):
        hold(store, run, number, at)
    for filters in ({}, {"labels": {"customer": "c-7"}}, {"status": "completed"}):
        assert [effect.call for effect in await client.effects(month="2020-12", **filters)] == ["3.1", "2.1"]
    assert await client.effects(since="1h") == []


@pytest.mark.parametrize("name", [None, "a"])
async def test_pages_leave_out_nothing_even_among_effects_of_one_moment(store, client, name):
    run, found, cursor = new_run(store, "a"), [], None
    for number in range(1, 8):
        hold(store, run, number, day(1, 1) + number // 4 / 3)
    while page := await client.effects(name, limit=2, before=cursor):
        found, cursor = found + [effect.call for effect in page], page[-1].cursor
    assert found == [f"{number}.1" for number in range(1, 8)][:: 1 if name else -1]


@pytest.mark.parametrize("wrong", [{"month": "2026-13"}, {"month": "2026-01", "since": "1h"}, {"before": "a"}])
async def test_a_wrong_month_or_cursor_is_an_error(client, wrong):
    with pytest.raises(PerdureError):
        await client.effects(**wrong)


async def test_an_unknown_id_is_an_error_and_no_empty_ledger(client):
    with pytest.raises(NotFound):
        await client.effects("nothing")


async def test_a_rehearsal_lists_what_it_held_what_it_did_to_its_copy_and_its_application(store, client):
    rehearsal = new_run(store, "r", rehearse=True, who="ada")
    asks = Happening(what=WOULD_ASK, call="1.1", tool="fetch", reasons=["a stranger gave the host"])
    hold(store, rehearsal, tool="fetch", effect="read", outcome="rehearsed", notes=[asks])
    store.claims.record(start(store, rehearsal).key, CallOutcome(result=Result()))
    application = new_run(store, "r.apply", relative=rehearsal, applies=True, who="bob")
    store.claims.record(start(store, application).key, CallOutcome(result=Result()))
    assert [(each.run, each.outcome, each.submitter, each.reason) for each in await client.effects("r")] == [
        ("r", "rehearsed", "ada", "a stranger gave the host"),
        ("r", "rehearsed", "ada", None),
        ("r.apply", "happened", "ada", None),
    ]


@pytest.mark.parametrize(("effect", "outcome"), [("once", "failed"), ("idempotent", "unknown")])
async def test_a_call_that_is_given_up_for_another_try_has_failed_only_if_that_is_certain(
    store, client, effect, outcome
):
    store.claims.release(start(store, new_run(store, "a"), effect), None)
    assert [each.outcome for each in await client.effects()] == [outcome]


def test_deleting_a_run_leaves_nothing_in_the_ledger(store):
    hold(store, run := new_run(store, "a", labels={"customer": "c-7"}))
    assert delete_family(store.database, run.family, float("inf"), Act(Sender(), "delete"))
    assert [store.database.rows(table.select()) for table in (tables.effects, tables.effect_labels)] == [[], []]


def test_a_step_with_no_effect_asks_nothing_of_the_ledger(store):
    run, statements = new_run(store, "a"), []
    sql.event.listen(store.database._engine, "before_cursor_execute", lambda *given: statements.append(given[2]))
    hold(store, run, effect="read", outcome="done")
    assert statements and not [each for each in statements if "effect" in each]


async def test_no_cell_of_the_csv_is_a_formula(store, client):
    denial = Happening(what="deny", call="1.1", who="@bob", remark="=1+1\x1b[2J")
    hold(store, new_run(store, "a"), notes=[denial], to="=cmd")
    write_effects(file := io.StringIO(), await client.effects())
    [row] = csv.DictReader(io.StringIO(file.getvalue()))
    assert (row["approver"], row["reason"], row["arguments"]) == ("'@bob", "'=1+1\\u001b[2J", '{"to": "=cmd"}')


async def test_no_cell_is_a_formula_where_semicolons_part_cells(store, client):
    denial = Happening(what="deny", call="1.1", who="bob", remark="no;=1+1\n=2+2")
    hold(store, new_run(store, "a"), notes=[denial], to="x;=3+3;")
    write_effects(file := io.StringIO(), await client.effects())
    cells = [cell for row in csv.reader(io.StringIO(file.getvalue()), delimiter=";") for cell in row]
    assert [cell for cell in cells if cell.startswith("=")] == []
    [row] = csv.DictReader(io.StringIO(file.getvalue()))
    assert json.loads(row["arguments"]) == {"to": "x;=3+3;"}


async def test_the_csv_tells_a_rehearsals_failure_from_a_real_one(store, client):
    for run in (new_run(store, "real"), new_run(store, "tried", rehearse=True)):
        store.claims.record(start(store, run).key, CallOutcome(result=Result(outcome="failed")))
    write_effects(file := io.StringIO(), await client.effects())
    rows = csv.DictReader(io.StringIO(file.getvalue()))
    assert {row["run"]: row["rehearsal"] for row in rows} == {"real": "false", "tried": "true"}
