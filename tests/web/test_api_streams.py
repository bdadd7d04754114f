"""Server-sent events, and the server's own life."""

import asyncio
import json
import signal
from contextlib import AsyncExitStack
from unittest.mock import patch

import pytest

from perdure import RunStatus
from perdure.protocol.state import RunInput
from perdure.protocol.transcript import Happening
from perdure.record.feed import Feed
from perdure.store.versions import read_versions
from perdure.testing import call, until
from perdure.web import streams
from tests.helpers import finished, handle, json_lines, ledger, pay, waiting_for
from tests.web.conftest import http_client


@pytest.fixture
async def run(stack):
    stack.model.replies(call("pay", cents=5), "Line one.\n\ndata: line two")
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    await waiting_for(started := await stack.submit(), "approval")
    return started


def path(run):
    return f"/api/v1/runs/{run.id}/events"


async def events_of(response):
    frame = {}
    async for line in response.aiter_lines():
        name, _, value = line.partition(": ")
        frame[name] = value
        if name == "data":
            event = json.loads(value)
            assert (frame["id"], frame["event"]) == (event["cursor"], event["kind"])
            if event["kind"] != "text":
                yield event


async def up_to_the_wait(response):
    """Gives the rest."""
    events = events_of(response)
    while (await anext(events))["kind"] != "wait":
        pass
    return events


async def test_a_stream_follows_a_run_to_its_end_and_resumes_after_any_event(web, run):
    async with web.http.stream("GET", path(run)) as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        rest = await up_to_the_wait(response)
        await run.approve()
        live = [each async for each in rest]
    everything = [each.model_dump(mode="json") async for each in run.events() if each.kind != "text"]
    assert [each["kind"] for each in live] == ["command", "result", "reply", "end"]
    assert live == everything[-4:]
    for number, event in enumerate(everything, 1):
        async with web.http.stream("GET", path(run), headers={"Last-Event-ID": event["cursor"]}) as response:
            assert [each async for each in events_of(response)] == everything[number:]
    assert (await web.http.get(path(run), params={"after": "soon"})).status_code == 422
    assert (await web.http.get("/api/v1/runs/none/events")).status_code == 404


async def test_many_streams_of_a_run_share_their_reads_and_miss_nothing(web, run):
    async with AsyncExitStack() as opened:
        responses = [await opened.enter_async_context(web.http.stream("GET", path(run))) for _ in range(30)]
        rests = [await up_to_the_wait(each) for each in responses]
        with patch.object(Feed, "read", autospec=True, side_effect=Feed.read) as read:
            await run.approve()
            heard = [[each["kind"] async for each in rest] for rest in rests]
    assert heard == [["command", "result", "reply", "end"]] * 30
    rows = [id(each.args[1]) for each in read.call_args_list]
    assert len(rows) == len(set(rows))


async def test_a_stream_ends_when_its_run_is_terminated(stack, web, run):
    async with web.http.stream("GET", path(run)) as response:
        rest = await up_to_the_wait(response)
        await (await handle(stack, run.id)).terminate()
        assert [each["status"]["status"] async for each in rest] == ["stopped"]


async def test_revoking_a_token_ends_its_streams_and_no_others(stack, web, run):
    bo = web.visitor(await stack.client.tokens.add("bo"))
    async with bo, bo.stream("GET", path(run)) as revoked, web.http.stream("GET", path(run)) as kept:
        rests = [await up_to_the_wait(each) for each in (revoked, kept)]
        await stack.client.tokens.revoke("bo")
        assert [each async for each in rests[0]] == []
        await run.approve()
        assert [each["kind"] async for each in rests[1]][-1] == "end"


async def test_streams_are_limited_and_a_closed_one_leaves_nothing_behind(stack, web, run, monkeypatch):
    monkeypatch.setattr(streams, "MAX_STREAMS", 1)
    async with web.http.stream("GET", path(run)) as response:
        rest = await up_to_the_wait(response)
        assert (await web.http.get(path(run))).status_code == 429
        await rest.aclose()
    await until(lambda: not any("Watcher" in repr(task) or "OpenStreams" in repr(task) for task in asyncio.all_tasks()))
    async with web.http.stream("GET", path(run)) as response:
        assert response.status_code == 200


def test_a_runs_version_changes_with_its_news_and_no_other_runs(store):
    for name in "ab":
        store.runs.create(RunStatus(id=name, agent="desk"), "desk", RunInput(task="Count.", uid=name))
    before = read_versions(store.database, ["a", "b", "none"])
    store.runs.add_side_note("a", Happening(what="retry", text="Again."))
    after = read_versions(store.database, ["a", "b", "none"])
    assert {name: before[name] != after[name] for name in after} == {"a": True, "b": False}


async def start_web(stack):
    process = stack.start("web", "--port", "0", "--json")
    return process, (await until(lambda: json_lines(process.log.read_text())))[0]


async def test_the_link_in_the_servers_log_signs_in_once_and_is_no_token(stack):
    _, told = await start_web(stack)
    link, _, code = told["sign_in"].partition("#token=")
    assert link == f"{told['address']}/sign-in"
    async with http_client(told["address"], code) as program, http_client(told["address"]) as browser:
        assert (await program.get("/api/v1/runs")).status_code == 401
        assert (await browser.post("/sign-in", data={"token": told["sign_in"]})).status_code == 303
        assert (await browser.get("/")).status_code == 200
        assert "That link has been used" in (await program.post("/sign-in", data={"token": code})).text
        assert (await program.get("/api/v1/runs")).status_code == 401


async def test_the_server_ends_on_sigterm_and_loses_nothing(stack, run):
    process, told = await start_web(stack)
    token = await stack.client.tokens.add("ada")
    assert told["address"].startswith("http://127.0.0.1:")
    taken = await stack.command("web", "--port", told["address"].rpartition(":")[2])
    assert (taken.returncode, "Choose another --port" in taken.stderr) == (2, True)
    async with http_client(told["address"], token) as http, http.stream("GET", path(run)) as response:
        rest = await up_to_the_wait(response)
        process.process.send_signal(signal.SIGTERM)
        assert [each async for each in rest] == []  # A stream that was cut off would raise.
    assert (await process.exited(), json_lines(process.log.read_text())) == (0, [told])
    _, again = await start_web(stack)
    assert again["sign_in"] is None
    async with http_client(again["address"], token) as http:
        assert (await http.post(f"/api/v1/runs/{run.id}/approve")).status_code == 200
    await finished(run)
    assert ledger(stack) == ["5"]
