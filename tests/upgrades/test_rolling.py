"""This release beside a build of the next, which adds a move and a column."""

import shutil
import signal
from contextlib import closing

import pytest

from perdure import Client, PerdureError
from perdure.store import Store, database, tables
from perdure.store.workers import Station
from perdure.testing import call, until
from tests.helpers import ROOT, finished, freeze, handle, ledger, waiting_for

MIGRATION = f"""
from alembic import op
from sqlalchemy import Column, Integer

revision, down_revision = "9000", "{tables.REVISION}"

def upgrade():
    op.add_column("heads", Column("stamps", Integer, nullable=False, server_default="0"))
"""
ACTIVITY = """
    @activity.defn
    async def stamp(self, job: jobs.Cursor) -> jobs.ActivityResult:
        from perdure.store.tables import heads

        stamping = heads.update().where(heads.c.uid == job.uid).values(stamps=heads.c.stamps + 1)
        await in_thread(self._runtime.store.database.change, stamping)
        return jobs.ActivityResult()

"""
MOVE = """
                    if workflow.patched(Patch.STAMP):
                        await dispatcher.run("stamp", dispatcher.cursor(), jobs.ActivityResult, "stamp")"""
EDITS = [
    ("store/tables.py", f'\nREVISION = "{tables.REVISION}"', '\nREVISION = "9000"'),
    ("store/tables.py", '    Column("halt", Text),', '    Column("halt", Text), Column("stamps", Integer),'),
    ("store/runs.py", "*heads.c[1:]", '*(c for c in heads.c[1:] if c.name != "stamps")'),
    ("store/workers.py", "_GONE_SECONDS = 30", "_GONE_SECONDS = 1"),
    ("protocol/patches.py", "    VERDICTS =", '    STAMP = "stamp"\n    VERDICTS ='),
    (
        "activities/agent.py",
        "    @activity.defn\n    async def save",
        f"{ACTIVITY}    @activity.defn\n    async def save",
    ),
    ("workflows/loop.py", "case AskModel():", f"case AskModel():{MOVE}"),
]
TOOLS = """
from perdure import ToolContext, tool
from perdure.store import tables

@tool
def pay(context: ToolContext) -> str:
    with open(context.workspace / "ledger", "a") as file:
        print(f"{context.run_id}:{context.call_id}:{tables.REVISION}", file=file)
    return "paid"
"""


@pytest.fixture(scope="module")
def next_build(tmp_path_factory):
    package = shutil.copytree(ROOT / "perdure", tmp_path_factory.mktemp("next") / "perdure")
    (package / "store/migrations/versions/9000_stamps.py").write_text(MIGRATION)
    for file, old, new in EDITS:
        text = (package / file).read_text()
        assert text.count(old) == 1, (file, old)
        (package / file).write_text(text.replace(old, new))
    return package.parent


@pytest.fixture
def start_next(stack, next_build, monkeypatch):
    def start():
        with monkeypatch.context() as environment:
            environment.setenv("PYTHONPATH", str(next_build))
            return stack.spawn("-m", "perdure", "worker").ready()

    stack.model.replies(call("pay"), call("ask_user", question="Go on?"), call("pay"), "done")
    stack.write_agent('tools = ["tools.py", "ask"]\ntiming.heartbeat = 6', TOOLS)
    return start


async def moves_and_failures(stack, run):
    events = (await (await handle(stack, run.id)).fetch_history()).events
    failures = [each.workflow_task_failed_event_attributes.failure.message for each in events]
    return {each.activity_task_scheduled_event_attributes.activity_type.name for each in events}, set(failures) - {""}


async def to_its_question(client, stack):
    await waiting_for(run := await client.submit("Pay twice", agent=stack.name), "question")
    return run


async def to_its_end(run):
    await run.resume("Yes.")
    assert (await finished(run)).answer == "done"


@pytest.mark.parametrize("kind", ["sqlite", "postgresql"])
async def test_two_releases_serve_together_and_the_new_move_waits(stack, start_next, kind, postgres, monkeypatch):
    if kind == "postgresql":
        monkeypatch.setenv("PERDURE_STORE", postgres.new_database())
    old = await stack.start_worker()
    async with await Client.connect() as client:
        runs = [await to_its_question(client, stack)]
        new = await start_next()
        assert "new moves wait" in new.log.read_text()
        served_before = len(ledger(stack))
        while len({line.split(":")[2] for line in ledger(stack)[served_before:]}) < 2:
            runs.append(await to_its_question(client, stack))
            assert len(runs) < 40, "One of the workers gets no work."
        await to_its_end(runs[0])
        for run in runs:
            moves, failures = await moves_and_failures(stack, run)
            assert ("stamp" in moves, failures) == (False, set())
        old.process.terminate()
        assert await old.exited() == 0
    async with await Client.connect() as client:  # This release's commands still work on the newer store.
        read = client.backend.store.database.read
        await until(lambda: read(lambda db: db.scalar(tables.patches.select().where(tables.patches.c.name == "stamp"))))
        runs.append(await to_its_question(client, stack))
        for run in runs[1:]:
            await to_its_end(client.run(run.id))
        assert "stamp" in (await moves_and_failures(stack, runs[-1]))[0]
        assert read(lambda db: db.exec_driver_sql("SELECT max(stamps) FROM heads").scalar()) == 4
    assert len({line.rpartition(":")[0] for line in ledger(stack)}) == len(ledger(stack)) == 2 * len(runs)
    late = await stack.command("worker")
    assert late.returncode == 2 and "too old" in late.stderr


async def test_an_older_worker_that_thaws_after_the_change_ends_itself(stack, start_next, postgres, monkeypatch):
    monkeypatch.setenv("PERDURE_STORE", url := postgres.new_database())
    old = await stack.start_worker()
    await start_next()
    with closing(Store(url)) as store:
        store.database.write(lambda db: [db.execute(tables.workers.update().values(label="")), freeze(old)])
        await until(lambda: "stamp" in store.database.values(tables.patches.select()))
    old.process.send_signal(signal.SIGCONT)
    assert await old.exited() == 2 and "too old" in old.log.read_text()


def test_a_store_that_needs_a_newer_release_is_refused(store, url):
    store.database.change(tables.identity.update().values(oldest_reader="9000"))
    for use in (lambda: store.workers.join([Station("a", "desk", "", 4)]), lambda: Store(url)):
        with pytest.raises(PerdureError, match=r"needs schema 9000.*Upgrade Perdure"):
            use()


def test_a_store_is_not_migrated_under_a_worker_that_could_not_read_it(store, url, monkeypatch):
    store.workers.join([Station("a", "desk", "", 600)])
    for name in ("REVISION", "OLDEST_READER"):
        monkeypatch.setattr(tables, name, "9000")
    monkeypatch.setattr(database, "_OLDER_WORKERS_SECONDS", 0)
    with pytest.raises(PerdureError, match="older Perdure still serve desk"):
        Store(url)
    assert store.database.values(tables.identity.select().with_only_columns(tables.identity.c.oldest_reader)) < ["9000"]
