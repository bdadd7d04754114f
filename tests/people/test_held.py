"""A token that is held to one customer learns nothing of another's.

Each route is asked twice: about the other customer's things, and about things that do not exist. The answers must be
the same. And what it says of the token's own things must not change when the other customer appears.
"""

import asyncio
import json
import os
import re

import pytest
from fastapi.routing import iter_route_contexts

from perdure import Agent, Forbidden, NotDelivered, PerdureError, WaitFor, tool
from perdure.store.tokens import tokens
from perdure.testing import call, until
from perdure.web.access import COOKIE
from perdure.web.app import create_app
from tests.helpers import finished, waiting_for
from tests.people.bank import Bank, person
from tests.web.conftest import http_client

BODIES = {"send": {"text": "Hi"}, "steer": {"text": "Hi"}, "finish": {"text": "Hi"}, "resolve": {"skip": True}}
BODIES |= {"call": {"tool": "pay"}, "undo": {"to": 0}, "fork": {"at": 0}}
QUERIES = ["", "label=customer=walrus", "agent=OTHER", "status=waiting", "went_wrong=true", "waiting=true", "tool=pay"]
QUERIES += ["id=NAME", "cursor=NAME", "before=NAME", "who=walrus", "q=walrus", "limit=1"]
_FLEETING = re.compile(r'name="once" value="[^"]*"|<time.*?</time>')


@tool(effect="read")
def await_receipt() -> str:
    raise WaitFor("receipt")


def script(request):
    task = request.messages[1]["content"]
    if request.results or not request.tools:
        return f"Done: {task}"
    return (
        call("await_receipt") if "receipt" in task else call("pay", invoice=task, cents=777 if "walrus" in task else 5)
    )


async def _awaits_event(run):
    return (await run.status()).waiting_for == "event"


async def settle_in(stack, customer, agent):
    """Gives the names of a customer's things: runs in several states, a batch, a schedule and a trigger."""
    client, name = stack.client, f"{stack.name}-{customer}"
    options = {"agent": agent, "labels": {"customer": customer}, "who": customer}
    paid, waits, rehearsed, awaits = [
        await client.submit(f"{customer} {kind}", id=f"{name}-{kind}", rehearse=kind == "rehearsed", **options)
        for kind in ("paid", "waits", "rehearsed", "receipt")
    ]
    for run, reason in ((paid, "approval"), (waits, "approval")):
        await waiting_for(run, reason)
    await until(lambda: _awaits_event(awaits))
    await paid.approve(who=customer, reason=customer)
    (rows := stack.folder / "rows.csv").write_text(f"a\n{customer}\n")
    await client.batches.start(rows, "{a}", id=f"{name}-batch", **options)
    await client.schedules.add(f"{name}-plan", customer, every="30d", **options)
    await client.triggers.add(f"{name}-hook", customer, verify="token", secret_env="HOOK", **options)
    await asyncio.gather(finished(paid), finished(rehearsed), client.batches.wait(f"{name}-batch"))
    return [paid.id, waits.id, rehearsed.id, awaits.id, f"{name}-batch", f"{name}-plan", f"{name}-hook"]


@pytest.mark.parametrize("held_by", ["label", "agent"])
async def test_no_route_tells_of_another_customer(stack, web, held_by):
    stack.model.script, own_agent = script, stack.name
    settings = {
        "tools": [Bank().pay, await_receipt],
        "guard": {"approve": ["pay"]},
        "model": {"price": {"input": 9, "output": 9}},
    }
    await stack.serve(**settings)
    rights = {"labels": {"customer": "quince"}} if held_by == "label" else {"agents": [own_agent]}
    token = await stack.client.tokens.add("quince", **rights)
    own = await settle_in(stack, "quince", own_agent)
    described = (await web.http.get("/openapi.json")).json()["paths"]
    routes = [(method.upper(), path) for path, methods in described.items() for method in methods]
    pages = iter_route_contexts(create_app(stack.client).routes)
    routes += [
        (method, each.path) for each in pages for method in each.methods or () if not each.path.startswith("/api/")
    ]
    routes = [(method, path) for method, path in dict.fromkeys(routes) if not re.search("sign-|openapi|^/hooks/", path)]

    async def ask(method, path, name="", query=""):
        url = re.sub(r"\{.*?\}", "1", re.sub(r"\{.*?\}", name, path, count=1)) + f"?{query.replace('NAME', name)}"
        body = (
            {"json": BODIES.get(path.rpartition("/")[2], {})}
            if "/api/" in path
            else {"data": {"text": "Hi", "step": "0", "outcome": "skip"}}
        )
        answer = await http.request(method, url.replace("OTHER", f"{own_agent}-2"), **body if method == "POST" else {})
        text = _FLEETING.sub("", answer.text)
        return answer.status_code, text.replace(name, "NAME") if name else text

    async def lists():
        unnamed = [path for method, path in routes if method == "GET" and "{" not in path]
        return {
            (path, query): await ask("GET", path, "", query)
            for path in unnamed
            for query in QUERIES
            if "NAME" not in query
        }

    async with http_client(web.url, token, cookies={COOKIE: token}) as http:
        alone = await lists()
        assert (
            all(name in alone["/api/v1/runs", ""][1] for name in own[:4]) and "quince" in alone["/api/v1/audit", ""][1]
        )
        if held_by == "agent":
            stack.name += "-2"
            await stack.serve(**settings)
        others, audited = await settle_in(stack, "walrus", stack.name), await stack.client.audit()
        assert await lists() == alone

        named = [(method, path, "") for method, path in routes if "{" in path]
        named += [("GET", path, query) for path, _ in alone if not _ for query in QUERIES if "NAME" in query]
        for method, path, query in named:
            unknown = await ask(method, path, "no-such-thing", query)
            for name in others:
                assert await ask(method, path, name, query) == unknown, (method, path, query, name)

        # A name is the whole store's, so one that is taken is refused. Nothing else is said of it.
        new = {"task": "Hi", "agent": own_agent}
        for path, body in [
            *(("runs", new | {"id": name}) for name in others[:5]),
            (f"runs/{own[0]}/fork", {"at": 0, "id": others[0]}),
            ("schedules", new | {"name": others[5], "every": "1d"}),
            ("triggers", new | {"name": others[6], "verify": "token", "secret_env": "HOOK"}),
        ]:
            answer = await http.post(f"/api/v1/{path}", json=body)
            name = body.get("id") or body["name"]
            assert answer.json() == {"error": f"Nothing was started: the name {name} is not free. Choose another."}
        foreign = {"agent": stack.name, "labels": {"customer": "walrus"}}
        assert (await http.post("/api/v1/runs", json=new | foreign)).status_code == 403
        assert await stack.client.audit() == audited, "Nothing was done."
        assert (await http.post("/api/v1/events/receipt", json="Thanks")).json()["runs"] == [own[3]]
    await finished(stack.client.run(own[3]))
    assert (await stack.client.run(others[3]).status()).waiting_for == "event"
    assert len(routes) > 60


async def test_a_cursor_does_not_count_the_effects_of_others(engine):
    engine.model.script = script
    await engine.serve(tools=[Bank().pay])
    await engine.run("quince", labels={"customer": "quince"})
    [effect] = await (await person(engine, "quince", labels={"customer": "quince"})).effects()
    assert re.fullmatch(r"[\d.]+-[0-9a-f]{32}", effect.cursor)


async def test_a_held_tokens_runs_get_its_label_and_its_family_is_seen_whole(engine):
    helper = Agent(name="helper", tools=[], folder=engine.folder)
    engine.model.in_order(call("delegate_task", task="Look", agent="helper"), "Seen.", "done")
    await engine.serve(tools=[], delegate={"agents": [helper]})
    held = await person(
        engine, "quince", agents=[engine.name], labels={"customer": "quince", "site": ["north", "south"]}
    )
    with pytest.raises(Forbidden, match="only site=north or south"):
        await held.submit("Go", agent=engine.name)
    await held.submit("Go", agent=engine.name, labels={"site": "south"})
    assert [(each.agent, each.labels["customer"]) for each in await held.list()] == [
        ("helper", "quince"),
        ("agent", "quince"),
    ]
    assert await (await person(engine, "other", agents=["helper"])).list() == []


async def test_a_held_token_reaches_nothing_that_is_everyones(engine):
    engine.model.script = script
    await engine.serve(tools=[Bank().pay])
    await engine.run("walrus")
    held = await person(engine, "quince", labels={"customer": "quince"})
    for attempt in (
        held.prune,
        held.memories,
        held.tokens.list,
        lambda: held.tokens.add("more"),
        lambda: held.forget("m"),
    ):
        with pytest.raises(Forbidden, match="held to some runs"):
            await attempt()
    with pytest.raises(PerdureError, match="No call of pay has the key walrus"):
        await held.free_key("pay", "walrus")
    with pytest.raises(NotDelivered, match="None of this token's runs waits"):
        await held.event("receipt")


async def test_the_commands_make_and_heed_a_token(stack):
    flags = [
        "--role",
        "finance",
        "--agent",
        "shop",
        "--label",
        "customer=a",
        "--label",
        "customer=b",
        "--expires",
        "90d",
    ]
    made = json.loads((await stack.command("token", "add", "bob", *flags, "--json")).stdout)
    assert (made["roles"], made["agents"], made["labels"]) == (["finance"], ["shop"], {"customer": ["a", "b"]})
    assert (
        "role finance, only the agent shop, only customer=a or b, until 2"
        in (await stack.command("token", "list")).stdout
    )
    for wrong in (
        ["--role", "two words"],
        ["--label", "customer"],
        ["--expires", "soon"],
        ["--expires", "0"],
        ["--agent", ""],
    ):
        assert (await stack.command("token", "add", "eve", *wrong)).returncode == 2
    run = await stack.submit()
    os.environ["PERDURE_TOKEN"] = made["token"]
    assert "There is no run" in (await stack.command("status", run.id)).stderr
    os.environ["PERDURE_TOKEN"] = "perdure_wrong"
    refused = await stack.command("list", "--json")
    assert json.loads(refused.stdout)["code"] == "forbidden" and "Mend PERDURE_TOKEN" in refused.stderr


async def test_a_token_that_expires_ends_its_streams_and_can_be_made_anew(stack, web):
    run = await stack.submit()
    async with web.http.stream("GET", f"/api/v1/runs/{run.id}/events") as stream:
        stack.client.backend.store.database.change(tokens.update().values(expires_at=1))
        await stream.aread()
    refused = await web.http.get("/api/v1/runs")
    assert (refused.status_code, refused.json()["error"][:24]) == (401, "The token of ada expired")
    assert (await stack.client.with_token(await stack.client.tokens.add("ada"))).person.name == "ada"
