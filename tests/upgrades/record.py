"""Records a format's histories and store: python -m tests.upgrades.record tests/upgrades/format-N

Run it once for a new format. What an earlier format recorded is never recorded again.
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

from perdure import OutcomeUnknown, tool
from perdure.testing import Stack, call, error, say, until
from perdure.testing.isolation import scratch_world
from tests.helpers import finished, handle, histories, page, pages, pay, waiting_for

TOOLS = ["terminal", "plan", "ask", "sleep", "memory", "delegate", "code", page, pay]


@tool
def unsure() -> None:
    raise OutcomeUnknown


async def asked(stack, *replies, **options):
    stack.model.in_order(*replies)
    before, run = len(stack.model.requests), await stack.submit(**options)
    await until(lambda: len(stack.model.requests) > before)
    return run


async def people(stack):
    await stack.serve(
        tools=[*TOOLS, unsure], guard={"approve": ["pay"], "stall_steps": 2}, notify_url=f"{stack.model.url}/embeddings"
    )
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


async def record(folder, model, target):
    recorded = []
    for scenario in (people, endings, moves):
        async with Stack(folder, model) as stack:
            stack.name = scenario.__name__
            recorded += [[each.workflow_id, each.to_json_dict()] async for chain in scenario(stack) for each in chain]
    target.mkdir()
    text = json.dumps(recorded).replace(f"@{socket.gethostname()}", "@host").replace(str(folder), "/scratch")
    text = re.sub(r', "stackTrace": "(?:\\.|[^"\\])*"', "", text)
    (target / "histories.json.gz").write_bytes(gzip.compress(text.encode(), mtime=0))
    database = sqlite3.connect(Path(os.environ["PERDURE_HOME"], "store.db"))
    database.execute("UPDATE claims SET process = 'ended' WHERE process IS NOT NULL")
    (target / "store.sql").write_text("\n".join(dump(database)) + "\n")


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
