"""Who gets in, and from where."""

import asyncio
import json
import os
import re

import pytest
from fastapi import Request, Response
from fastapi.routing import iter_route_contexts

from perdure import NotFound, PerdureError
from perdure.protocol.limits import MAX_BODY_BYTES
from perdure.protocol.people import Sender
from perdure.protocol.status import moment
from perdure.store.tokens import Person, tokens
from perdure.testing import call
from perdure.web import access
from perdure.web.access import COOKIE, sign_in
from perdure.web.app import create_app
from perdure.web.server import serve_web
from tests.helpers import ledger, pay, waiting_for
from tests.web.conftest import http_client

PUBLIC = {"/healthz", "/openapi.json", "/sign-in", "/static"}
SIGNED = {"/hooks/{name}"}


def every_route(stack, run_id="r"):
    """Each method and path of the API and the console, with a real run's id for each blank."""
    routes = [each for each in iter_route_contexts(create_app(stack.client).routes) if each.path not in PUBLIC | SIGNED]
    found = [(method, re.sub(r"\{.*?\}", run_id, each.path)) for each in routes for method in each.methods or ["GET"]]
    assert {("POST", f"/api/v1/runs/{run_id}/approve"), ("POST", f"/runs/{run_id}/approve")} <= set(found)
    return found


@pytest.fixture
async def run(stack):
    """It waits for approval to pay."""
    stack.model.replies(call("pay", cents=5), "done")
    await stack.serve(tools=[pay], guard={"approve": ["pay"]})
    await waiting_for(started := await stack.submit(), "approval")
    return started


async def assert_untouched(stack, run):
    assert await run.commands() == []
    assert [(each.id, each.waiting_for) for each in await stack.client.list()] == [(run.id, "approval")]
    assert ledger(stack) == []


async def test_no_route_but_the_public_ones_works_without_a_token(stack, web, run):
    async with web.visitor() as stranger:
        for method, path in [*every_route(stack, run.id), ("GET", "/api/new"), ("POST", "/new"), ("GET", "/docs")]:
            response = await stranger.request(method, path, json={})
            if path.startswith("/api/"):
                assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer"), path
            else:
                assert (response.status_code, response.headers["location"][:14]) == (303, "/sign-in?next="), path
        assert (await stranger.get("/healthz")).json() == {"ok": True}
        assert "/api/v1/runs" in (await stranger.get("/openapi.json")).json()["paths"]
        assert (await stranger.get("/static/%2e%2e/__init__.py")).status_code == 404
    await assert_untouched(stack, run)


async def test_a_read_only_token_reads_and_changes_nothing(stack, web, run):
    async with web.visitor(await stack.client.tokens.add("auditor", read_only=True)) as auditor:
        for method, path in every_route(stack, run.id):
            async with auditor.stream(method, path) as response:
                if method in ("GET", "HEAD"):
                    assert response.status_code not in (401, 403, 500), path
                elif path != "/sign-out":
                    assert response.status_code == 403, path
        assert (await auditor.get(f"/api/v1/runs/{run.id}")).json()["waiting_for"] == "approval"
    await assert_untouched(stack, run)


async def test_a_get_changes_nothing_whoever_sends_it(stack, web, run):
    for _, path in every_route(stack, run.id):
        async with web.http.stream("GET", path) as response:
            assert response.status_code != 500, path
    await assert_untouched(stack, run)


async def test_another_sites_form_is_refused_on_every_route(stack, web, run):
    foreign = [{"Origin": each} for each in ("https://evil.example", "null", "http://127.0.0.1:1", f"{web.url}.evil")]
    foreign += [{"Sec-Fetch-Site": "cross-site"}, {"Sec-Fetch-Site": "same-site"}]
    changing = [(method, path) for method, path in every_route(stack, run.id) if method not in ("GET", "HEAD")]
    async with web.visitor(cookies={COOKIE: web.token}) as browser:
        for method, path in [*changing, ("POST", "/sign-in")]:
            for headers in foreign:
                assert (await browser.request(method, path, headers=headers)).status_code == 403, (path, headers)
        await assert_untouched(stack, run)
        assert (await browser.post(f"/api/v1/runs/{run.id}/approve", headers={"Origin": web.url})).status_code == 200


async def test_only_the_servers_own_names_are_answered(stack, web):
    own, foreign = ["localhost:80", "127.0.0.1", "[::1]:8400"], ["evil.example", "localhost.evil", "a@localhost", "["]
    for path in ("/api/v1/runs", "/healthz"):
        answers = [(await web.http.get(path, headers={"Host": host})).status_code for host in own + foreign]
        assert answers == [200] * len(own) + [400] * len(foreign)
    for method, path in [*every_route(stack), *(("GET", each) for each in PUBLIC)]:
        assert (await web.http.request(method, path, headers={"Host": "evil.example"})).status_code == 400, path


async def test_a_revoked_token_is_refused_as_a_cookie_and_as_a_bearer(stack, web):
    async with web.visitor(cookies={COOKIE: web.token}) as browser:
        assert (await browser.get("/api/v1/runs")).status_code == 200
        await stack.client.tokens.revoke("ada")
        await stack.client.tokens.add("ada")
        assert (await browser.get("/api/v1/runs")).status_code == 401
        page = await browser.get("/runs?status=failed")
    assert page.headers["location"] == "/sign-in?next=%2Fruns%3Fstatus%3Dfailed"
    assert "Max-Age=0" in page.headers["set-cookie"]
    assert (await web.http.get("/api/v1/runs")).status_code == 401


@pytest.mark.parametrize("host", ["agents.example", "127.0.0.1:8400"], ids=["Host passed on", "Host replaced"])
async def test_it_works_behind_a_proxy_with_tls(stack, host):
    os.environ["PERDURE_WEB_URL"] = "https://agents.example/"
    token, headers = await stack.client.tokens.add("ada"), {"Host": host, "Origin": "https://agents.example"}
    async with serve_web(stack.client) as url, http_client(url, token) as proxy:
        assert (await proxy.post("/api/v1/runs/none/stop", headers=headers)).status_code == 404
        plain = {"Host": "127.0.0.1:8400", "Origin": "http://agents.example"}
        assert (await proxy.post("/api/v1/runs/none/stop", headers=plain)).status_code == 403
    scope = {"type": "http", "scheme": "http", "app": create_app(stack.client)}
    request = Request(scope | {"headers": [(name.lower().encode(), text.encode()) for name, text in headers.items()]})
    await sign_in(request, response := Response(), token)
    assert {"HttpOnly", "SameSite=lax", "Secure"} <= set(response.headers["set-cookie"].split("; "))


async def test_a_web_url_with_a_path_is_refused_at_the_start(stack):
    os.environ["PERDURE_WEB_URL"] = "https://example.com/agents"
    with pytest.raises(PerdureError, match="no path"):
        create_app(stack.client)


async def test_wrong_tokens_wait_their_turn_and_a_right_one_does_not(web, monkeypatch):
    monkeypatch.setattr(access, "_MAX_WAITING_FAILURES", 2)
    monkeypatch.setattr(access, "_PAUSE_STEP_SECONDS", 3600)
    async with web.visitor("wrong") as guesser:
        guesses = [asyncio.create_task(guesser.get("/api/v1/runs")) for _ in range(3)]
        answered, waiting = await asyncio.wait(guesses, return_when=asyncio.FIRST_COMPLETED)
        assert [each.result().status_code for each in answered] == [429]
        assert (await web.http.get("/api/v1/runs")).status_code == 200
        assert [each.cancel() for each in waiting] == [True, True]


async def test_a_large_body_is_refused_whether_or_not_it_says_its_length(web):
    async def chunks():
        for _ in range(3):
            yield b" " * (MAX_BODY_BYTES // 2)

    for content in (b" " * (MAX_BODY_BYTES + 1), chunks()):
        response = await web.http.post("/api/v1/runs", content=content, headers={"Content-Type": "application/json"})
        assert (response.status_code, "over the limit" in response.json()["error"]) == (413, True)


async def test_every_answer_forbids_inline_code_frames_and_caching(web):
    async with web.visitor() as stranger:
        for path in ("/", "/sign-in", "/api/v1/runs", "/healthz"):
            for headers in [(await each.get(path)).headers for each in (stranger, web.http)]:
                assert "frame-ancestors 'none'" in headers["content-security-policy"]
                assert "unsafe" not in headers["content-security-policy"]
                assert (headers["x-content-type-options"], headers["cache-control"]) == ("nosniff", "no-store")


def test_the_store_keeps_only_a_hash_and_one_token_for_a_name(store):
    assert store.tokens.add(Person("ada", True, moment(0)), "the-secret", Sender())
    assert not store.tokens.add(Person("ada", False, moment(0)), "another", Sender())
    assert "the-secret" not in str(store.database.read(lambda db: db.execute(tokens.select()).all()))
    assert (store.tokens.owner("the-secret").read_only, store.tokens.owner("another")) == (True, None)
    assert [store.tokens.revoke("ada", Sender()) for _ in range(2)] == [True, False]
    assert store.tokens.owner("the-secret") is None


async def test_the_token_commands(stack):
    added = await stack.command("token", "add", "Zoë", "--read-only")
    assert (added.stderr, (await stack.client.with_token(added.stdout)).person.name) == ("", "Zoë")
    listed = json.loads((await stack.command("token", "list", "--json")).stdout)
    assert [(each["name"], each["read_only"]) for each in listed] == [("Zoë", True)]
    for name in ("Zoë", "", "a\nb", "x" * 65):
        with pytest.raises(PerdureError):
            await stack.client.tokens.add(name)
    assert (await stack.command("token", "revoke", "Zoë")).returncode == 0
    with pytest.raises(NotFound):
        await stack.client.tokens.revoke("Zoë")
