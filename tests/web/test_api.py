"""The HTTP API does what the commands do."""

import asyncio
import json
import os
from pathlib import Path

import pytest

from perdure import OutcomeUnknown, WaitFor, tool
from perdure.hosting.server import free_port
from perdure.testing import Stack, call, say, until
from perdure.web.api import commands
from perdure.web.server import serve_web
from tests.helpers import finished, ledger, page, pages, pay, waiting_for
from tests.web.conftest import http_client

RUNS = "/api/v1/runs"
SCHEDULES = "/api/v1/schedules"


async def command(web, run, name, expected=200, **body):
    response = await web.http.post(f"{RUNS}/{run.id}/{name}", json=body or None)
    assert response.status_code == expected, response.text
    return response.json()


async def asking_to_pay(stack):
    stack.model.replies(call("pay", cents=5), "done")
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    return (run := await stack.submit()), await waiting_for(run, "approval")


async def test_a_run_is_started_once_read_forked_and_deleted(stack, web):
    stack.model.script = lambda _: "done"
    await stack.serve()
    body = {"task": "Count.", "agent": stack.name, "id": f"{stack.name}:1", "labels": {"team": "a"}, "time": "1h"}
    assert (await web.http.post(RUNS, json=body | {"who": "mallory"})).status_code == 422
    first, again = [await web.http.post(RUNS, json=body) for _ in range(2)]
    assert (first.status_code, again.status_code) == (201, 200)
    await finished(run := stack.client.run(first.json()["id"]))
    status = (await web.http.get(f"{RUNS}/{run.id}")).json()
    assert (status["answer"], status["labels"], status["budget"]["time"]) == ("done", {"team": "a"}, 3600)
    assert [each.who async for each in run.events() if each.kind == "command"] == ["ada"]
    fork = await command(web, run, "fork", 201, at=0, text="Again.", id=f"{stack.name}:2")
    await command(web, run, "fork", 200, at=0, text="Again.", id=fork["id"])
    await finished(stack.client.run(fork["id"]))
    assert (await web.http.delete(f"{RUNS}/{run.id}")).json() == {"deleted": [run.id, fork["id"]]}
    assert (await web.http.get(f"{RUNS}/{run.id}")).status_code == 404


async def test_runs_are_filtered_and_paged(stack, web):
    ids = [(await stack.submit(labels={"team": team})).id for team in "aaba"]
    query = {"label": "team=a", "limit": 2, "since": "1h", "agent": stack.name}
    first = (await web.http.get(RUNS, params=query)).json()
    second = (await web.http.get(RUNS, params=query | {"cursor": first["next"]})).json()
    assert [[run["id"] for run in each["runs"]] for each in (first, second)] == [[ids[3], ids[1]], [ids[0]]]
    assert second["next"] is None
    assert (await web.http.get(RUNS, params={"status": "failed"})).json() == {"runs": [], "next": None}
    for wrong in ({"limit": 201}, {"label": "team"}, {"since": "soon"}, {"status": "odd"}, {"staus": "failed"}):
        assert (await web.http.get(RUNS, params=wrong)).status_code == 422, wrong
    assert (await web.http.delete(f"{RUNS}/{ids[0]}")).status_code == 409


async def test_wrong_input_starts_nothing_and_is_named(stack, web):
    private = ["run-0123456789abcdef", "desk/control", "desk/agents/billing", "/_sys/desk/1"]
    wrong = [{"agent": each} for each in (*private, "", "a\0")]
    wrong += [{"attach": ["notes.txt"]}, {"queue": "q"}, {"parent": "p"}, {"uid": "u"}, {"fork": {}}, {"store": "s"}]
    wrong += [{"task": " "}, {"task": "x" * 300_000}, {"id": "a/b"}, {"steps": 0}, {"time": "soon"}, {"usd": "1"}]
    for fields in wrong:
        response = await web.http.post(RUNS, json={"task": "Count.", "agent": "desk"} | fields)
        assert (response.status_code, next(iter(fields)) in response.json()["error"]) == (422, True), response.text
    assert await stack.client.list() == []


async def test_a_wrong_method_is_told_all_the_right_ones(web):
    response = await web.http.put(f"{RUNS}/any")
    assert (response.status_code, response.headers["allow"]) == (405, "DELETE, GET")


async def test_a_body_that_is_not_plain_json_is_refused(stack, web):
    run = await stack.submit()
    values = [b"NaN", b"1e999", b"[" * 500 + b"]" * 500, b"[" * 100_000, b"9" * 5000, b'"\xff"', b"}"]
    for body in [b'{"arguments": {"a": %b}}' % each for each in values] + [b"[]", b'{"\\ud800": 1}']:
        sent = {"content": body, "headers": {"Content-Type": "application/json"}}
        assert (await web.http.post(f"{RUNS}/{run.id}/approve", **sent)).status_code == 422, body[:40]
    form = await web.http.post(f"{RUNS}/{run.id}/stop", data={"text": "x"})
    assert "application/json" in form.json()["error"]
    assert await run.commands() == []


async def test_of_two_answers_at_once_one_counts_and_the_other_hears_who_was_first(stack, web):
    run, _ = await asking_to_pay(stack)
    async with web.visitor(await stack.client.tokens.add("bo")) as bo:
        sent = [each.post(f"{RUNS}/{run.id}/approve") for each in (web.http, bo)]
        won, lost = sorted(await asyncio.gather(*sent), key=lambda each: each.status_code)
    assert (won.status_code, lost.status_code) == (200, 409)
    assert f"{won.json()['who']} approved 1.1 first" in lost.json()["error"]
    await finished(run)
    assert ledger(stack) == ["5"]
    assert {each["who"] for each in (await web.http.get(f"{RUNS}/{run.id}/commands")).json()} == {"ada", "bo"}


async def test_an_approval_holds_only_for_what_was_seen_and_a_repeat_counts_once(stack, web):
    run, status = await asking_to_pay(stack)
    seen = status.pending[0].model_dump()
    for other in ({"arguments": {"cents": 1}}, {"tool": "page"}):
        assert "has changed" in (await command(web, run, "approve", 409, seen=seen | other))["error"]
    await command(web, run, "approve", seen=seen, arguments={"cents": 3}, id="tap")
    await finished(run)
    assert (await command(web, run, "approve", seen=seen, arguments={"cents": 3}, id="tap"))["verdict"] == "applied"
    assert ledger(stack) == ["3"]


async def test_a_person_denies_answers_resolves_and_follows_up(stack, web):
    @tool
    def ship() -> str:
        raise OutcomeUnknown("No answer.")

    stack.model.replies(call("pay", cents=5), call("ask_user", question="?"), call("ship"), "done", "again")
    await stack.serve(tools=[pay, ship, "ask"], guard={"approve": ["pay"]})
    await waiting_for(run := await stack.submit(), "approval")
    await command(web, run, "deny", text="Too much.")
    await waiting_for(run, "question")
    await command(web, run, "resume", text="Blue.", steps=5)
    await waiting_for(run, "unknown_effect")
    await command(web, run, "resolve", 422, retry=True, skip=True)
    await command(web, run, "resolve", happened="Parcel 7.")
    await finished(run)
    await command(web, run, "stop", 409)
    await command(web, run, "send", text="And more?")
    await until(lambda: len(stack.model.requests) == 5)
    told = stack.model.requests[-1].text
    assert [each for each in ("Too much.", "Blue.", "Parcel 7.", "And more?") if each not in told] == []


async def test_a_person_takes_over_calls_a_tool_undoes_it_and_finishes(stack, web):
    stack.model.script = lambda _: say("").held()
    await stack.serve(tools=["files"])
    run = await stack.submit()
    await until(lambda: stack.model.requests)
    await command(web, run, "steer", text="Be brief.", pin=True)
    await command(web, run, "takeover", text="My turn.")
    assert (await command(web, run, "call", tool="write_file", arguments={"path": "a.txt", "content": "hi"}))["ok"]
    assert "+hi" in (await web.http.get(f"{RUNS}/{run.id}/diff")).json()["text"]
    await command(web, run, "undo", 422, to=99)
    await command(web, run, "stop", text="Enough.")
    assert (await finished(run)).status == "stopped"
    await command(web, run, "resume")
    await command(web, run, "finish", text="Mine.")
    assert (await finished(run)).answer == "Mine."
    assert {each.who for each in await run.commands()} == {"ada"}
    assert "My turn." in [each.text async for each in run.events() if each.kind == "command"]


async def test_undo_puts_the_files_back(stack, web):
    stack.model.replies(call("write_file", path="a.txt", content="hi"), "done")
    await stack.serve(tools=["files"])
    await finished(run := await stack.submit())
    assert (await command(web, run, "undo", to=0))["deleted"] == ["a.txt"]
    assert not (stack.folder / "a.txt").exists()


async def test_a_slow_call_is_accepted_and_can_be_waited_for_again(stack, web, monkeypatch):
    release, calls = asyncio.Event(), []

    @tool
    async def slow() -> str:
        calls.append(1)
        while not release.is_set():
            await asyncio.sleep(0.02)
        return "at last"

    stack.model.replies(call("ask_user", question="?"))
    await stack.serve(tools=[slow, page, "ask"])
    await waiting_for(run := await stack.submit(), "question")
    with monkeypatch.context() as patch:
        patch.setattr(commands, "_RESULT_SECONDS", 1)
        accepted = await command(web, run, "call", 202, tool="slow")
    release.set()
    assert (await command(web, run, "call", tool="slow", **accepted))["text"] == "at last"
    assert calls == [1]


async def test_an_outside_event_becomes_the_calls_result_and_counts_once(stack, web):
    @tool(effect="read")
    def await_build() -> dict:
        raise WaitFor("ci:shop/main")

    stack.model.replies(call("await_build"), lambda request: request.results[0])
    await stack.serve(tools=[await_build])
    run = await stack.submit()

    async def awaited_key():
        return (await web.http.get(f"{RUNS}/{run.id}")).json()["event_key"]

    assert await until(awaited_key) == "ci:shop/main"
    path = "/api/v1/events/ci:shop/main?id=delivery-81"
    assert "application/json" in (await web.http.post(path, data={"passed": "true"})).json()["error"]
    assert (await web.http.post(path, json="x" * 70_000)).status_code == 422
    first, again = [(await web.http.post(path, json={"passed": passed})).json() for passed in (True, False)]
    assert first == {"key": "ci:shop/main", "runs": [run.id], "is_repeat": False}
    assert (again["runs"], again["is_repeat"]) == ([], True)
    assert '"passed": true' in (await finished(run)).answer
    assert (await web.http.post("/api/v1/events/bare")).json()["runs"] == []


async def test_the_answer_to_an_event_key_with_a_line_break_is_described(web):
    described = (await web.http.get("/openapi.json")).json()["paths"]["/api/v1/events/{key}"]["post"]["responses"]
    assert (await web.http.post("/api/v1/events/two%0Alines")).status_code == 404
    assert "404" in described


async def test_a_schedule_is_added_paused_triggered_and_removed(stack, web):
    stack.model.script = lambda _: "done"
    await stack.serve()
    body, one = {"name": "nightly", "task": "Count.", "agent": stack.name, "every": "24h"}, f"{SCHEDULES}/nightly"
    assert [(await web.http.post(SCHEDULES, json=body)).status_code for _ in range(2)] == [201, 200]
    for wrong in ({"every": "1h"}, {"name": "b", "cron": "0 6 * * *"}, {"name": "b", "agent": "desk/control"}):
        assert (await web.http.post(SCHEDULES, json=body | wrong)).status_code == 422
    assert (await web.http.post(f"{one}/pause")).json()["paused"]
    for _ in range(2):
        await web.http.post(f"{one}/trigger", json={"id": "click-1"})

    async def firings():
        return (await web.http.get(one)).json()["firings"]

    assert (await finished(stack.client.run((await until(firings))[0]["run"]))).labels == {"schedule": "nightly"}
    assert len(await firings()) == 1
    assert (await web.http.post(f"{one}/trigger")).status_code == 200
    assert not (await web.http.post(f"{one}/resume")).json()["paused"]
    assert [each["name"] for each in (await web.http.get(SCHEDULES)).json()] == ["nightly"]
    assert [(await web.http.delete(one)).status_code for _ in range(2)] == [200, 404]


async def test_without_temporal_runs_can_be_read_and_changes_get_a_503(stack):
    run, token = await stack.submit(), await stack.client.tokens.add("ada")
    os.environ["TEMPORAL_ADDRESS"] = f"127.0.0.1:{free_port()}"
    async with Stack(stack.folder, stack.model) as cut, serve_web(cut.client) as url, http_client(url, token) as http:
        assert (await http.get(f"{RUNS}/{run.id}")).json()["delay"] == "no_temporal"
        task = {"task": "Count.", "agent": "desk"}
        changes = [http.post(RUNS, json=task), http.post(f"{RUNS}/{run.id}/stop"), http.delete(f"{RUNS}/{run.id}")]
        changes += [http.post(SCHEDULES, json=task | {"name": "a", "every": "1h"})]
        assert [each.status_code for each in await asyncio.gather(*changes)] == [503] * len(changes)


@pytest.mark.parametrize("url", ["postgresql"], indirect=True)
async def test_without_the_store_all_get_a_503_that_names_no_address_until_it_is_back(stack, postgres, url):
    os.environ["PERDURE_STORE"] = url
    async with Stack(stack.folder, stack.model) as own, serve_web(own.client) as address:
        token = await own.client.tokens.add("ada")
        async with http_client(address, token) as http:
            postgres.kill()
            try:
                answers = [await http.get(path) for path in (RUNS, "/healthz", "/")]
            finally:
                postgres.start()
            assert [(each.status_code, str(postgres.port) in each.text) for each in answers] == [(503, False)] * 3
            assert (await http.get(RUNS)).status_code == 200


async def test_status_links_to_the_console(stack):
    run = await stack.submit(id=f"{stack.name}:1")
    assert "Web:" not in (await stack.command("status", run.id)).stdout
    os.environ["PERDURE_WEB_URL"] = "https://agents.example/"
    assert f"Web: https://agents.example/runs/{stack.name}%3A1\n" in (await stack.command("status", run.id)).stdout


@pytest.mark.parametrize("field", ["time", "wait_timeout"])
async def test_half_a_character_is_no_duration(web, field):
    body = json.dumps({"task": "Count", "agent": "shop", field: "\ud800"})
    answer = await web.http.post("/api/v1/runs", content=body, headers={"Content-Type": "application/json"})
    assert (answer.status_code, "is not a duration" in answer.json()["error"]) == (422, True)


@pytest.mark.parametrize(
    "fields", [{"labels": {"\ud800": "a"}}, {"labels": {"a": "\ud800"}}, {"agent": "\ud800"}, {"id": "\ud800"}]
)
async def test_half_a_character_is_refused_in_any_name(web, fields):
    body = json.dumps({"task": "Count", "agent": "shop"} | fields)
    answer = await web.http.post("/api/v1/runs", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == 422


async def test_a_top_up_counts_only_for_the_wait_that_was_seen(stack, web):
    stack.model.script = pages(9)
    await stack.serve(tools=[page], budget={"on_exhausted": "wait"})
    await waiting_for(run := await stack.submit(steps=1), "budget")
    seen = (await web.http.get(f"/api/v1/runs/{run.id}")).json()["wait_id"]
    await command(web, run, "resume", steps=1, seen=seen)
    await waiting_for(run, "budget")
    assert "ada resumed the run first" in (await command(web, run, "resume", 409, steps=1, seen=seen))["error"]


async def test_deletions_side_by_side_all_succeed(stack, web):
    async def delete(run_id):
        async with turns:
            return await web.http.delete(f"{RUNS}/{run_id}")

    stack.model.script = lambda r: (
        "done" if r.results else call("write_file", path="a/b", content=r.messages[1]["content"])
    )
    await stack.serve(workspace=Path("{run_id}"))
    (rows := stack.folder / "rows.csv").write_text("n\n" + "\n".join(map(str, range(24))))
    await stack.client.batches.start(rows, "Write {n}", id=stack.name, agent=stack.name, parallel=8)
    await stack.client.batches.wait(stack.name, 150)
    ids, turns = [status.id for status in await stack.client.list()], asyncio.Semaphore(4)
    answers = await asyncio.gather(*map(delete, ids))
    assert [each.status_code for each in answers] == [200] * 24
    assert [each.json()["deleted"] for each in answers] == [[run_id] for run_id in ids]
