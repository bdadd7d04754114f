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
from perdure.protocol.payloads import DATA_CONVERTER
from perdure.record.report import render
from perdure.serving import workflow_runner
from perdure.workflows import jobs
from perdure.workflows.agent_run import AgentRun
from tests.helpers import ledger, pay

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
each_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def recorded(folder):
    return [
        WorkflowHistory.from_json(*pair)
        for pair in json.loads(gzip.decompress((folder / "histories.json.gz").read_bytes()))
    ]


async def replay(folder):
    async def each():
        for history in recorded(folder):
            yield history

    await Replayer(
        workflows=[AgentRun], data_converter=DATA_CONVERTER, workflow_runner=workflow_runner()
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
    assert {each.__name__ for each in AgentActivities(None, False).all()} - activities == {"quick_read"}
    assert local == {"open_run", "quick_read", "save"}
    kinds = "timer_fired child_workflow_execution_completed workflow_execution_continued_as_new"
    assert {f"{kind}_event_attributes" for kind in kinds.split()} <= {
        event.WhichOneof("attributes") for event in events
    }


@each_format
async def test_a_recorded_store_opens_whole_and_its_runs_go_on(stack, folder, monkeypatch):
    with closing(sqlite3.connect(path := Path(os.environ["PERDURE_HOME"], "old.db"))) as database:
        database.executescript((folder / "store.sql").read_text())
    monkeypatch.setenv("PERDURE_STORE", f"sqlite:///{path}")
    async with await Client.connect() as client:
        stories = {status.id: await client.run(status.id).story() for status in await client.list()}
        for story in stories.values():
            assert render(story) and len(list(story.export())) >= len(story.entries)
            assert all(story.exchanges(step.number) for step in story.steps if step.reply)
        assert (stories["people"].status.answer, stories["people"].steps[1].calls[0].text[:6]) == ("again", "paid 3")
        assert "needs a price" in stories["refused"].status.detail
        assert client.backend.store.memories.by_words("people", "invoice", 1)[0].text == "Invoices go to finance"
        stack.name = "people"
        stack.model.replies("done")
        await stack.serve(tools=[pay])
        run = client.run("in-flight")
        await run.resume()
        assert (await run.wait()).waiting_for == "approval"
        await run.approve()
        assert ((await run.wait()).answer, ledger(stack)) == ("done", ["7"])
