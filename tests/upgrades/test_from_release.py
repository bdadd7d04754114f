"""Each release is installed and used, and then this version takes its place."""

import asyncio
import json
import os
import re
import signal
import subprocess
import sys
import threading

import pytest
import sqlalchemy as sql

from benchmarks.release import COMMITS, extract_release, install_release
from perdure import Client
from perdure.testing import call, error, say, until
from tests.helpers import finished, freeze, ledger, waiting_for

pytestmark = pytest.mark.real

TOOLS = """
from perdure import OutcomeUnknown, ToolContext, tool

@tool
def pay(context: ToolContext, entry: str) -> str:
    with open(context.workspace / "ledger", "a") as file:
        print(entry, file=file)
    if entry == "unknown_effect":
        raise OutcomeUnknown
    return "paid"

@tool(effect="read")
def look() -> str:
    return "the same"
"""
AGENT = """
tools = ["tools.py", "terminal", "ask", "sleep", "delegate"]
budget.on_exhausted = "wait"
guard = { approve = ["pay"], stall_steps = 2 }
timing = { retry = 0.05, outage = 600 }
"""
USE = """
import asyncio, json, sys
from perdure import Client

async def main(agent, tasks):
    async with await Client.connect() as client:
        for task in tasks:
            run = await client.submit(task, id=f"{agent}-{task}", agent=agent, steps=1 if task == "budget" else 20)
            if task in ("finished", "unknown_effect"):
                await run.wait()
                await run.approve()
            if task == "takeover":
                await run.takeover()
            while task == "provider" and (await run.status()).waiting_for != task:
                await asyncio.sleep(0.1)
            if task not in ("request", "command", "sleep", "provider"):
                status = await run.wait()
                assert status.waiting_for == {"finished": None, "child": "approval"}.get(task, task), status

asyncio.run(main(sys.argv[1], json.loads(sys.argv[2])))
"""
ANSWERS = {
    "finished": lambda run: run.resume("Once more."),
    "approval": lambda run: run.approve(),
    "child": lambda run: run.approve(),
    "question": lambda run: run.resume("Yes."),
    "unknown_effect": lambda run: run.resolve(happened="It did."),
    "takeover": lambda run: run.resume(),
    "stall": lambda run: run.resume("Answer now."),
    "budget": lambda run: run.resume(steps=5),
    "provider": lambda run: run.resume(),
    "sleep": lambda run: run.steer("Wake up."),
}
FIRST_CALLS = {
    "child": call("delegate_task", task="by-child"),
    "question": call("ask_user", question="Go on?"),
    "sleep": call("sleep", seconds=3600),
    "command": call("terminal", command="echo command >> ledger; until [ -e go ]; do sleep 0.1; done; echo ended"),
    **{task: call("pay", entry=task) for task in ("finished", "approval", "unknown_effect", "by-child")},
}


@pytest.fixture(scope="module", params=COMMITS)
def release(tmp_path_factory, request):
    return install_release(tmp_path_factory.mktemp("release"), request.param)


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
async def test_runs_in_every_state_go_on(stack, kind, postgres, release, monkeypatch):
    url = postgres.new_database() if kind == "postgresql" else f"sqlite:///{stack.folder}/store.db"

    def script(request):
        task = request.messages[1]["content"].split()[0]
        if not upgraded.is_set() and task in ("request", "takeover", "provider"):
            return {"request": say("").held(), "takeover": call("look"), "provider": error(500)}[task]
        if not upgraded.is_set() and task in ("stall", "budget"):
            return call("look")
        return FIRST_CALLS[task] if task in FIRST_CALLS and not request.results else f"done {request.results[-1:]}"

    def asked(task):
        """A release did not store the day, so its runs are told the date once more."""
        said = (request.messages[1]["content"] for request in stack.model.requests)
        return sum(bool(re.fullmatch(rf"{task}(\n\nThe date is now [\d-]{{10}}\.)?", each)) for each in said)

    upgraded, stack.model.script, tasks = threading.Event(), script, ["request", "command", *ANSWERS]
    monkeypatch.setenv("PERDURE_STORE", url)
    stack.write_agent(AGENT, TOOLS)
    with monkeypatch.context() as old:
        old.setenv("PYTHONPATH", str(release))
        worker = stack.spawn("-m", "perdure", "worker")
        user = stack.spawn(
            "-c", f"import perdure\nassert '/site/' in perdure.__file__\n{USE}", stack.name, json.dumps(tasks)
        )
    await until(lambda: user.process.poll() is not None or worker.process.poll() is not None, 300)
    assert user.process.poll() == 0, user.log.read_text() + worker.log.read_text()
    await until(lambda: "command" in ledger(stack) and asked("request") and asked("sleep"))
    worker.kill()
    upgraded.set()
    await stack.start_worker()
    (stack.folder / "go").touch()
    async with await Client.connect() as client:
        runs = {task: client.run(f"{stack.name}-{task}") for task in tasks}
        before = {(each.run, each.outcome) for each in await client.effects(tool="pay")}
        assert before == {(runs["finished"].id, "happened"), (runs["unknown_effect"].id, "unknown")}
        for task, answer in ANSWERS.items():
            if task not in ("finished", "sleep"):
                await waiting_for(runs[task], "approval" if task == "child" else task)
            await answer(runs[task])
        ended = dict(zip(tasks, await asyncio.gather(*map(finished, runs.values())), strict=True))
        assert [each.outcome for each in await client.effects()] == ["happened"] * 5
    assert {task: status.status for task, status in ended.items()} == dict.fromkeys(tasks, "completed")
    assert sorted(ledger(stack)) == ["approval", "by-child", "command", "finished", "unknown_effect"]
    assert "ended" in ended["command"].answer
    assert asked("request") == 2


async def test_a_doubt_that_a_release_left_still_asks(stack, release, monkeypatch):
    tools = TOOLS.replace('== "unknown_effect"', "").replace("raise OutcomeUnknown", "raise ConnectionResetError")
    stack.model.replies(call("pay", entry="a"), call("ask_user", question="?"), call("pay", entry="b"), "done")
    stack.write_agent('tools = ["tools.py", "ask"]', tools)
    with monkeypatch.context() as old:
        old.setenv("PYTHONPATH", str(release))
        old.setenv("PERDURE_STORE", url := f"sqlite:///{stack.folder}/old.db")
        worker = stack.spawn("-m", "perdure", "worker")
        user = stack.spawn("-c", USE, stack.name, '["question"]')
    await until(lambda: user.process.poll() is not None, 300)
    worker.kill()
    monkeypatch.setenv("PERDURE_STORE", url)
    await stack.start_worker()
    async with await Client.connect() as client:
        await (run := client.run(f"{stack.name}-question")).resume("Yes.")
        await waiting_for(run, "approval")
    assert ledger(stack) == ["a"]


@pytest.fixture
async def last_release_at_work(stack, postgres, tmp_path_factory, monkeypatch, request):
    """Gives its worker, which has a run waiting for approval."""
    url = postgres.new_database() if request.param == "postgresql" else f"sqlite:///{stack.folder}/old.db"
    monkeypatch.setenv("PERDURE_STORE", url)
    stack.model.script = lambda asked: (
        "done" if asked.results else call("pay", entry=asked.text.count("rehearse") * "r" or "a")
    )
    stack.write_agent(AGENT, TOOLS)
    with monkeypatch.context() as old:
        old.setenv("PYTHONPATH", str(install_release(tmp_path_factory.mktemp("release"))))
        worker = stack.spawn("-m", "perdure", "worker")
        assert await stack.spawn("-c", USE, stack.name, '["approval"]').exited() == 0
    return worker


on_each_store = pytest.mark.parametrize("last_release_at_work", ["sqlite", "postgresql"], indirect=True)


@on_each_store
async def test_the_store_is_not_changed_under_a_worker_of_the_last_release(stack, last_release_at_work):
    refused = await stack.command("worker")
    assert refused.returncode == 2 and f"older Perdure still serve {stack.name}" in refused.stderr
    waiting = stack.start("worker")
    last_release_at_work.process.terminate()
    await waiting.ready()
    async with await Client.connect() as client:
        await (run := client.run(f"{stack.name}-approval")).approve()
        assert ((await finished(run)).answer, ledger(stack)) == ("done", ["a"])


@on_each_store
async def test_one_that_was_frozen_through_the_upgrade_starts_no_request_and_no_call(stack, last_release_at_work):
    with sql.create_engine(os.environ["PERDURE_STORE"].replace("postgresql", "postgresql+psycopg", 1)).begin() as db:
        db.execute(sql.text("UPDATE rates SET taken_at = NULL"))  # So that it freezes with no lock.
        freeze(last_release_at_work)
    async with await Client.connect() as client:
        last_release_at_work.process.send_signal(signal.SIGCONT)
        await (run := client.run(f"{stack.name}-approval")).approve()
        rehearsal, asked = await client.submit("rehearse", agent=stack.name, rehearse=True), len(stack.model.requests)

        async def has_tried_the_approved_run():
            return "places" in (await run.status()).detail

        await until(has_tried_the_approved_run)
        assert "rehearse: Extra inputs" in (await finished(rehearsal)).detail
        assert (ledger(stack), len(stack.model.requests)) == ([], asked)
        last_release_at_work.kill()
        await stack.start_worker()
        await rehearsal.resume()
        await waiting_for(run, "approval")  # It refused the approval, which has a field that is new to it.
        await run.approve()
        assert [(await finished(each)).answer for each in (run, rehearsal)] == ["done", "done"]
    assert ledger(stack) == ["a"]


def test_the_releases_examples_and_documented_snippets_run_unchanged(tmp_path):
    """By its own tests of them. Its package is left out, so they import this one."""
    paths = ["tests", "examples", "docs", "README.md", "CONTRIBUTING.md", "LICENSE", "pyproject.toml"]
    source = extract_release(tmp_path / "release", *paths)
    examples = source / "tests/test_examples.py"  # The changelog's step for a script that parses a PDF:
    examples.write_text(examples.read_text().replace("Total paid £", "Total paid +£"))
    others = "not test_the_reference_is_current"  # That was made from its own code.
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "tests/test_examples.py", "tests/docs/test_docs.py", "-k", others],
        cwd=source,
        env={name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout[-4000:]
