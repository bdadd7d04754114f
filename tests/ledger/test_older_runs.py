"""Runs that were stored before there was a ledger."""

from contextlib import closing

import pytest
import sqlalchemy as sql

from perdure import Client
from perdure.protocol.transcript import Happening
from perdure.record.story import read_story
from perdure.store import Store, tables
from perdure.testing import call
from perdure.workflows.rules import commands
from tests.direct import DirectBackend
from tests.helpers import page, pay
from tests.ledger.test_rows import send
from tests.upgrades.test_formats import FORMATS, use_store_of


@pytest.fixture(params=FORMATS[:2], ids=lambda folder: folder.name)
def older(request, quick_home, store, monkeypatch):
    """A recorded store, migrated and then copied into each kind of database."""
    use_store_of(request.param, monkeypatch)
    with closing(Store()) as recorded:
        for table in (tables.runs, tables.heads, tables.labels, tables.objects, tables.claims):
            if rows := recorded.database.rows(table.select()):
                store.database.change(table.insert(), [dict(zip(table.c.keys(), row, strict=True)) for row in rows])
    return Client(DirectBackend(store))


async def test_each_claim_of_a_recorded_store_is_listed_once_with_its_time(older):
    effects, database = await older.effects(), older.backend.store.database
    started = tables.claims.c.process.is_not(None) | tables.claims.c.outcome.is_not(None)
    keys = sql.select(tables.effects.c.key).where(tables.effects.c.outcome.not_in(["denied", "duplicate"]))
    assert sorted(database.values(keys)) == sorted(database.values(sql.select(tables.claims.c.key).where(started)))
    assert min(effect.at.year for effect in effects) > 2020
    assert {effect.agent_version for effect in effects} == {None}
    assert await older.effects() == effects


async def test_a_recorded_run_lists_and_exports_the_arguments_that_ran(older):
    effects, store = await older.effects("people"), older.backend.store
    found = sorted((each.call, each.arguments, each.outcome, each.approver) for each in effects)[:3]
    edited, denied = ("1.1", {"cents": 3}, "happened", "operator"), ("1.2", {"cents": 2}, "denied", "operator")
    assert found == [edited, denied, ("2.1", {}, "happened", None)]
    assert await older.effects("fork") == []
    lines = list(read_story(store, row := store.runs.find("people"), row.status).export())
    assert next(line for line in lines if line["kind"] == "reply")["calls"][0]["arguments"] == {"cents": 3}
    assert all(line["at"] for line in lines)


def as_before_the_ledger(store):
    for change in (tables.effects.delete(), tables.effect_labels.delete()):
        store.database.change(change)
    store.database.change(tables.claims.update().values(uid=None, call=None, tool=None))
    store.database.change(tables.runs.update().values(is_in_ledger=False))


@pytest.mark.parametrize(
    ("edit", "resolves", "is_kept"),
    [
        ({"how": "well", "text": "long " * 500}, False, True),
        ({"how": "lost"}, False, True),
        ({"how": "lost"}, True, False),
    ],
    ids=["too long for its note", "still in doubt", "lost for good"],
)
async def test_an_edit_that_the_transcript_lacks_is_found_or_said_to_be_lost(
    engine, monkeypatch, edit, resolves, is_kept
):
    def note_as_before(state, signal, call, *_, **__):
        state.record(Happening(what=signal.kind, who=signal.who, text=f"{call.id} {call.tool}", call=call.id))

    monkeypatch.setattr(commands, "_note_answer", note_as_before)
    engine.model.replies(call("send", how="as the model said"), "done")
    await engine.serve(tools=[send], guard={"approve": ["send"]})
    await (run := await engine.submit()).approve(arguments=edit)
    if resolves:
        await run.resolve(happened="It did.")
    as_before_the_ledger(engine.client.backend.store)
    assert (await run.story()).steps[1].calls[0].request.arguments == (edit if is_kept else {})
    [effect] = await run.effects()
    assert (effect.arguments, bool(effect.reason)) == ((edit, False) if is_kept else ({}, True))


async def test_a_record_with_no_rows_gives_the_same_ledger_as_its_run_wrote(engine):
    sends = [call("send", how=how) for how in ("well", "well", "refused", "lost")]
    engine.model.replies(call("pay", cents=9000), call("pay", cents=1), *sends, call("ask_user", question="More?"))
    await engine.serve(tools=[pay, send, page, "ask"], guard={"approve": ["pay"]})
    run = await engine.submit(labels={"customer": "c-7"})
    await run.approve(arguments={"cents": "4500"})
    await run.deny(reason="No")
    await run.resolve(happened="It did.")
    await run.call("page", {"number": 1})
    await run.call("pay", {"cents": "5"})

    async def rows():
        effects = await engine.client.effects(labels={"customer": "c-7"})
        return sorted(
            (e.call, e.outcome, str(*e.arguments.values()), e.approver or "", e.reason or "") for e in effects
        )

    written = await rows()
    as_before_the_ledger(engine.client.backend.store)
    assert (len(written), await rows()) == (7, written)
