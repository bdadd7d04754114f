"""What each released format recorded still replays and opens."""

import gzip
import json
import os
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from temporalio.client import WorkflowHistory
from temporalio.worker import Replayer
from temporalio.workflow import NondeterminismError

from perdure import Client
from perdure.activities import AgentActivities
from perdure.activities.notifications import NotificationActivities
from perdure.protocol.payloads import DATA_CONVERTER
from perdure.record.report import render
from perdure.serving.polling import WORKFLOWS, workflow_runner
from perdure.store import tables
from perdure.store.memories import Shelf
from perdure.testing import call, until
from perdure.workflows import jobs
from tests.helpers import ledger, page, pay
from tests.upgrades.record import refund

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
each_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def recorded(folder):
    return [
        WorkflowHistory.from_json(*pair)
        for pair in json.loads(gzip.decompress((folder / "histories.json.gz").read_bytes()))
    ]


def use_store_of(folder, monkeypatch):
    with closing(sqlite3.connect(path := Path(os.environ["PERDURE_HOME"], "old.db"))) as database:
        database.executescript((folder / "store.sql").read_text())
    monkeypatch.setenv("PERDURE_STORE", f"sqlite:///{path}")


async def replay(folder):
    async def each():
        for history in recorded(folder):
            yield history

    await Replayer(
        workflows=WORKFLOWS, data_converter=DATA_CONVERTER, workflow_runner=workflow_runner()
    ).replay_workflows(each())


@each_format
async def test_recorded_histories_replay(folder):
    await replay(folder)


async def test_a_change_to_the_loop_is_caught(monkeypatch):
    monkeypatch.setattr(jobs, "compact", jobs.ask_model)
    with pytest.raises(NondeterminismError):
        await replay(FORMATS[0])


def test_the_recordings_cover_every_activity_and_kind_of_command():
    events = [event for folder in FORMATS for history in recorded(folder) for event in history.events]
    activities = {event.activity_task_scheduled_event_attributes.activity_type.name for event in events}
    markers = [event.marker_recorded_event_attributes.details.get("data") for event in events]
    local = {json.loads(marker.payloads[0].data)["activity_type"] for marker in markers if marker}
    assert {name for name in vars(AgentActivities) if not name.startswith("_")} - activities == {"quick_read"}
    assert local == {"open_run", "quick_read", "save", "find_targets"}
    # A worker refuses to replay a local activity that it lacks, although `Replayer` does not.
    assert local <= {*vars(AgentActivities), *vars(NotificationActivities)}
    assert {"start_rows", "fire", "deliver_notice"} <= activities
    started = {event.workflow_execution_started_event_attributes.workflow_type.name for event in events}
    assert len(started - {""}) == len(WORKFLOWS)
    kinds = "timer_fired child_workflow_execution_completed workflow_execution_continued_as_new"
    assert {f"{kind}_event_attributes" for kind in kinds.split()} <= {
        event.WhichOneof("attributes") for event in events
    }


def test_the_newest_recorded_store_has_a_row_in_every_table():
    dump = (FORMATS[-1] / "store.sql").read_text()
    assert [name for name in tables.metadata.tables if f"INSERT INTO {name} " not in dump] == []


@each_format
async def test_a_recorded_store_opens_whole_and_its_runs_go_on(stack, folder, monkeypatch):
    use_store_of(folder, monkeypatch)
    async with await Client.connect() as client:
        stories = {status.id: await client.run(status.id).story() for status in await client.list()}
        for story in stories.values():
            assert render(story) and len(list(story.export())) >= len(story.entries)
            assert all(story.exchanges(step.number) for step in story.steps if step.reply)
        assert (stories["people"].status.answer, stories["people"].steps[1].calls[0].text[:6]) == ("again", "paid 3")
        assert "needs a price" in stories["refused"].status.detail
        assert client.backend.store.memories.by_words(Shelf("people"), "invoice", 1)[0].text == "Invoices go to finance"
        stack.name = "people"
        stack.model.replies("done")
        await stack.serve(tools=[pay])
        run = client.run("in-flight")
        await run.resume()
        assert (await run.wait()).waiting_for == "approval"
        await run.approve()
        assert ((await run.wait()).answer, ledger(stack)) == ("done", ["7"])


async def test_what_format_2_added_opens_whole(stack, monkeypatch):
    use_store_of(FORMATS[1], monkeypatch)
    async with await Client.connect() as client:
        assert {status.id for status in await client.list(labels={"customer": "c-7"})} == {"talk", "talk.6.1"}
        assert "+New" in (await client.run("talk").diff(1)).text
        assert [(row.cells, row.answer) for row in await client.batches.results("orders")] == [
            ({"order": "A-17"}, "done"),
            ({"order": "B-02"}, "done"),
        ]
        assert [person.name for person in await client.tokens.list()] == ["operator"]
        assert client.backend.store.schedules.find("night").definition.cron == "0 3 * * *"
        stack.name = "service"
        stack.model.replies(call("refund", order="A-17"), lambda request: request.results[0])
        await stack.serve(tools=[refund])
        assert "already done" in (await (await client.submit("Refund A-17", agent="service")).wait()).answer


async def test_a_stored_rehearsal_can_be_applied(stack, monkeypatch):
    use_store_of(FORMATS[2], monkeypatch)
    async with await Client.connect() as client:
        stack.name = "rehearsing"
        await stack.serve(tools=[pay, page, "files"], guard={"approve": ["pay"]})
        assert [each.state for each in (await client.rehearsal("rehearsed")).effects] == [
            "happened",
            "skipped",
            "happened",
        ]
        assert (await client.apply("unapplied")).exit_code == 0
        assert (ledger(stack), (stack.folder / "paid.txt").read_text()) == (["1", "2"], "2")


async def test_a_stored_limit_keeps_what_was_reserved(stack, monkeypatch):
    use_store_of(FORMATS[2], monkeypatch)
    async with await Client.connect() as client:
        stack.name, run = "controls", client.run("limited")
        stack.model.replies("done")
        await stack.serve(tools=[pay], tool={"pay": {"approvers": ["finance"], "limit": {"cents": 6, "per": "run"}}})
        await run.resume()
        assert ((await run.wait()).answer, ledger(stack)) == ("done", ["4"])
        assert [(each.approver, each.approver_verified) for each in await run.effects()] == [("eve", True)] * 2


async def test_tokens_of_format_2_keep_their_rights_and_its_runs_are_in_the_audit(stack, monkeypatch):
    use_store_of(FORMATS[1], monkeypatch)
    async with await Client.connect() as client:
        [person] = await client.tokens.list()
        theirs = client.acting_for(person)
        assert (person.rights, await theirs.list(limit=None)) == ("no role", await client.list(limit=None))
        held = await client.with_token(await client.tokens.add("shop", agents=["service"]))
        assert {status.id for status in await held.list()} == {"talk", "talk.6.1"}
        lines = {(line.what, line.run, line.verified) for line in await client.audit()}
        assert {("start", "people", False), ("approve", "people", False), ("fork", "fork", False)} <= lines


async def test_a_stored_conversation_goes_on_with_the_delivery_that_waited(stack, monkeypatch):
    use_store_of(FORMATS[2], monkeypatch)
    async with await Client.connect() as client:
        stack.name = "intake"
        stack.model.replies("done")
        await stack.serve(tools=[])
        await client.triggers.resume("brief")
        await until(lambda: [each for each in stack.model.requests if "Do three" in each.text])
        assert await client.run("brief-7").read_file("sectors.csv") == b"Banks\n"
