"""Records a format's histories and store: python -m tests.upgrades.record tests/upgrades/format-next

What a released format recorded is never recorded again.
"""

import asyncio
import gzip
import json
import os
import re
import socket
import sqlite3
import sys
from pathlib import Path
from unittest.mock import patch

from httpx2 import Headers

from perdure import Agent, OutcomeUnknown, WaitFor, tool
from perdure.client.triggers.receiving import receive
from perdure.store.projects import Project
from perdure.testing import Stack, call, error, say, until
from perdure.testing.isolation import scratch_world
from tests.helpers import finished, handle, histories, page, pages, pay, waiting_for
from tests.intake.github import RULES, SECRET, VARIABLE, signed
from tests.intake.slack import StandIn
from tests.unattended.receiver import Receiver

TOOLS = ["terminal", "plan", "ask", "sleep", "memory", "delegate", "code", page, pay]


@tool
def unsure() -> None:
    raise OutcomeUnknown


@tool(effect="read")
def await_build(build: str, timeout: float | None = None) -> str:
    raise WaitFor(build, timeout)


@tool(key=lambda order: order, grounded=["order"])
def refund(order: str) -> str:
    return "refunded"


async def asked(stack, *replies, **options):
    stack.model.in_order(*replies)
    before, run = len(stack.model.requests), await stack.submit(**options)
    await until(lambda: len(stack.model.requests) > before)
    return run


async def people(stack):
    await stack.serve(tools=[*TOOLS, unsure], guard={"approve": ["pay"], "stall_steps": 2})
    steps = [call("pay", cents=1) + call("pay", cents=2), call("unsure"), call("ask_user", question="?")]
    steps += [
        call("remember", text="Invoices go to finance"),
        call("sleep", seconds=0.01),
        *[call("page", number=1)] * 3,
    ]
    run = await asked(stack, *steps, say("").held(), "done", "again", id="people")
    for reason, command in [
        ("approval", lambda: run.approve("1.1", arguments={"cents": 3})),
        ("approval", run.deny),
        ("unknown_effect", lambda: run.resolve(retry=True)),
        ("unknown_effect", lambda: run.resolve(happened="It did")),
        ("question", lambda: run.resume("Yes")),
        ("stall", run.resume),
    ]:
        await waiting_for(run, reason)
        await command()
    await until(lambda: len(stack.model.requests) == len(steps) + 1)
    await run.takeover()
    await run.call("page", {"number": 2})
    await run.steer("Be brief", pin=True)
    await run.resume()
    await finished(run)
    yield await histories(stack, run.id)
    await run.resume("Once more")
    await finished(run)
    yield await histories(stack, run.id)
    await finished((await run.fork(1, id="fork")).run)
    yield await histories(stack, "fork")
    await waiting_for(await asked(stack, call("pay", cents=7), id="in-flight"), "approval")
    yield await histories(stack, "in-flight")


async def endings(stack):
    await stack.serve(tools=TOOLS)
    run = await asked(stack, call("terminal", command="touch began; sleep 60"), id="stopped")
    await until((stack.folder / "began").exists)
    await run.stop()
    await finished(run)
    await (await handle(stack, (await asked(stack, say("").held(), id="cancelled")).id)).cancel()
    await (await asked(stack, say("").held(), id="finished")).finish("Mine")
    await finished(await asked(stack, call("page", number=1), "A summary.", id="exhausted", steps=1))
    await finished(await asked(stack, "", id="failed"))
    await finished(await asked(stack, call("terminal", command="false && /no/such/reboot"), id="blocked"))
    await stack.submit(id="refused", usd=1)
    temporal = (await stack.client.backend.connection()).client
    stray = await temporal.start_workflow(
        "AgentRun", {"task": "Go", "store": "another"}, id="stray", task_queue=stack.name, start_signal="stop"
    )
    await stray.result()
    yield await histories(stack, "stray")
    for name in ("stopped", "cancelled", "finished", "exhausted", "failed", "blocked", "refused"):
        await finished(stack.client.run(name))
        yield await histories(stack, name)


async def moves(stack):
    settings = {"context": {"keep_steps": 1}, "tool": {"pay": {"rate": "2/s"}}, "timing": {"continue_after_events": 60}}
    await stack.serve(tools=TOOLS, **settings)
    stack.model.script = pages(7, size=300)
    await stack.run(id="long")
    yield await histories(stack, "long")
    stack.name += "-2"
    await stack.serve(
        tools=TOOLS, review="reflect", fallback_model=["spare"], tool=settings["tool"], budget={"on_exhausted": "wait"}
    )
    plan = (
        call("update_plan", stages=[{"title": "All"}], reason="To begin")
        + call("page", number=1)
        + call("page", number=2)
    )
    script = call("execute_code", code="pay(1)\npay(2)\ndelegate_task('child')")
    run = await asked(stack, error(401), error(401), plan, script, "child's answer", "done", id="moves", steps=5)
    await finished(run)
    yield await histories(stack, "moves")
    yield await histories(stack, "moves.2.1.3")
    await waiting_for(run := await asked(stack, call("page", number=1), "done", id="topped-up", steps=1), "budget")
    await run.resume(steps=2)
    await finished(run)
    yield await histories(stack, "topped-up")


async def service(stack):
    """Files and their undoing, a conversation, and a specialist."""
    (workspace := stack.folder / "workspace").mkdir()
    (notes := workspace / "notes.txt").write_text("Refund A-17.")
    reader = Agent(name="reader", tools=[page], folder=stack.folder)
    await stack.serve(
        tools=["files", "memory", refund],
        workspace=workspace,
        guard={"nudges": 1},
        memory={"scope": "customer"},
        budget={"per": "turn"},
        delegate={"agents": [reader]},
        model={"rate": "100/s"},
    )
    steps = [error(500), call("write_file", path="new.txt", content="New"), call("refund", order="B-02"), "I give up."]
    steps += [call("refund", order="A-17"), call("remember", text="They like lamps")]
    steps += [call("delegate_task", task="Read", agent="reader"), "Read.", "done"]
    await finished(
        run := await asked(stack, *steps, task="Refund A-17", id="talk", labels={"customer": "c-7"}, attach=[notes])
    )
    yield await histories(stack, "talk") + await histories(stack, "talk.6.1")
    await run.undo(0)
    await until(run.is_settled)
    yield await histories(stack, "talk")
    stack.model.in_order(say("").held(), "again")
    before = len(stack.model.requests)
    await run.send("And more?", id="m-1")
    await until(lambda: len(stack.model.requests) > before)
    for kind, payload in [("send", {"id": "m-1", "text": "And more?"}), ("approve", 7), ("deny", "9.9")]:
        await (await handle(stack, "talk")).signal(kind, payload)
    await run.steer("At once", now=True)
    await finished(run)
    yield await histories(stack, "talk")
    await stack.client.tokens.add("operator")
    stack.client.backend.store.rates.queue("tool refund", 1e9, "queued", "1.1")
    stack.client.backend.store.rates.queue("tool refund", 1e9, "queued", "1.2")
    stack.client.backend.store.projects.put(
        Project("default@1a2b3c4d", "/srv/shop/agent.toml", "80 1", "default@1a2b3c4d")
    )
    await stack.client.prune()


async def unattended(stack):
    """Deadlines, events, caps, notices, a schedule and a batch."""
    with Receiver() as hook:
        guard = {"approve": ["pay"], "wait_timeout": 2, "remind_every": 1}
        await stack.serve(tools=[pay, await_build, page], guard=guard, notify=[{"url": hook.url}])
        builds = [call("await_build", build="late", timeout=0.1), call("await_build", build="7")]
        run = await asked(stack, call("pay", cents=1), *builds, "done", id="alone")
        await until(lambda: _awaits(run, "7"))
        await stack.client.event("7", {"passed": True}, id="e-1")
        await finished(run)
        await stack.client.event("early", "Kept")
        waiter = await asked(stack, call("await_build", build="8"), id="awaiting")
        await until(lambda: _awaits(waiter, "8"))
        yield await histories(stack, "alone") + await histories(stack, "awaiting")
        stack.model.script = lambda _: say("").held()
        await stack.client.schedules.add("night", "Count", agent=stack.name, cron="0 3 * * *")
        first, _ = [await stack.client.schedules.trigger("night") for _ in range(2)]
        await stack.client.run(first.run).stop()
        await finished(stack.client.run(first.run))
        yield await histories(stack, first.run)
        stack.model.script = lambda _: "done"
        (rows := stack.folder / "orders.csv").write_text("order\nA-17\nB-02\n")
        await stack.client.batches.start(rows, "Check {order}", id="orders", agent=stack.name)
        await stack.client.batches.wait("orders", 60)
        await until(lambda: hook.taken("skipped") and len(hook.taken("completed")) == 3)
    stack.name, stack.model.script = "capped", pages(1)
    await stack.serve(tools=[page], model={"price": {"input": 0, "output": 1e6}}, budget={"usd_per_day": 1})
    run = await stack.submit(id="capped")
    await until(lambda: _awaits(run, None))
    yield await histories(stack, "capped")
    temporal = (await stack.client.backend.connection()).client
    others = temporal.list_workflows("WorkflowType != 'AgentRun'")
    yield [history async for history in others.map_histories()]


async def rehearsing(stack):
    """A rehearsal that is applied in part, and one that waits to be."""
    await stack.serve(tools=[pay, page, "files"], guard={"approve": ["pay"]})
    steps = (
        call("page", number=1),
        call("write_file", path="paid.txt", content="2"),
        call("pay", cents=1) + call("pay", cents=2),
    )
    await finished(await asked(stack, *steps, "done", id="unapplied", rehearse=True))
    await finished(run := await asked(stack, *steps, "done", id="rehearsed", rehearse=True))
    await run.apply(skip=["3.1"])
    yield await histories(stack, run.id) + await histories(stack, "rehearsed.apply")


async def controls(stack):
    """A payment that is edited and approved by role, and one that waits for its limit."""
    await stack.serve(tools=[pay], tool={"pay": {"approvers": ["finance"], "limit": {"cents": 5, "per": "run"}}})
    bob, eve = [
        await stack.client.with_token(await stack.client.tokens.add(name, roles=["finance"])) for name in ("bob", "eve")
    ]
    await waiting_for(
        run := await asked(stack, call("pay", cents=1), call("pay", cents=4), "done", id="limited"), "approval"
    )
    await bob.run(run.id).approve(arguments={"cents": 2})
    for number in ("1.1", "2.1"):
        await until(lambda: _asks_approval(run, number))  # noqa: B023
        await eve.run(run.id).approve(reason="It is on the order")
    await waiting_for(run, "limit")
    await run.resume()
    await waiting_for(run, "limit")
    yield await histories(stack, run.id)


async def intake(stack):
    """A conversation by webhook, in a folder of its own, with a file and a thread in Slack. One delivery waits."""
    with StandIn() as slack, patch.dict(os.environ, slack.environment | {VARIABLE: SECRET}):
        own = {"workspace": "runs/{run_id}", "prepare": "echo Banks > sectors.csv"}
        await stack.serve(tools=["deliver"], slack=slack.settings(), **own)
        stack.model.in_order(call("deliver_file", path="sectors.csv"), "done", "again")
        await stack.client.triggers.add("brief", "Do {text}", agent=stack.name, conversation="{number}", **RULES)
        for text, answer in (("one", "done"), ("two", "again"), ("three", "")):
            if not answer:
                await stack.client.triggers.pause("brief")
            sent = signed({"number": 7, "text": text})
            receive(stack.client.backend.store, "brief", Headers(sent["headers"]), sent["content"])
            await slack.sees(answer)
            yield await histories(stack, "brief-7") if answer else []


async def _asks_approval(run, number):
    status = await run.status()
    return status.needs_person and [(each.call, each.waiting_for) for each in status.pending] == [(number, "approval")]


async def _awaits(run, key):
    status = await run.status()
    return status.waiting_for in ("event", "cap") and status.event_key == key


async def record(folder, model, target):
    def anywhere(text):
        return text.replace(f"@{socket.gethostname()}", "@host").replace(str(folder), "/scratch")

    recorded = []
    for scenario in (people, endings, moves, service, rehearsing, controls, intake, unattended):
        async with Stack(folder, model) as stack:
            stack.name = scenario.__name__
            recorded += [[each.workflow_id, each.to_json_dict()] async for chain in scenario(stack) for each in chain]
    target.mkdir()
    text = anywhere(json.dumps(recorded))
    text = re.sub(r', "stackTrace": "(?:\\.|[^"\\])*"', "", text)
    (target / "histories.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    database = sqlite3.connect(Path(os.environ["PERDURE_HOME"], "store.db"))
    database.execute("UPDATE claims SET process = 'ended' WHERE process IS NOT NULL")
    (target / "store.sql").write_text(anywhere("\n".join(dump(database)) + "\n"))


def dump(database):
    """Plain statements. Python's own dump cannot restore a full-text table."""
    own = "SELECT name, sql, type FROM sqlite_master WHERE sql NOT NULL AND name NOT LIKE 'memory_search_%'"
    for name, definition, kind in database.execute(own).fetchall():
        yield f"{definition};"
        if kind == "table":
            columns = " || ',' || ".join(f'quote("{row[1]}")' for row in database.execute(f"PRAGMA table_info({name})"))
            yield from (
                f"INSERT INTO {name} VALUES({values});"
                for (values,) in database.execute(f"SELECT {columns} FROM {name}")
            )


if __name__ == "__main__":
    with scratch_world() as world, patch.dict(os.environ, LOGNAME="operator"):
        asyncio.run(record(*world, Path(sys.argv[1])))
