"""A PostgreSQL that answers, and still cannot be used for a while."""

import asyncio
import threading
from contextlib import closing, contextmanager

import psycopg
import pytest

from perdure import tool
from perdure.log import logger
from perdure.store.database import Database, StoreUnavailable
from perdure.testing import Stack, call, until

REFUSE = """
CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'not now' USING ERRCODE = '{}'; END $$;
CREATE TRIGGER refuse BEFORE INSERT ON notes EXECUTE FUNCTION refuse()
"""


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute(statement)


@contextmanager
def read_only(url):
    """As in a failover: connections are dropped, and those made meanwhile stay read-only for good."""
    server, _, name = url.rpartition("/")
    execute(f"{server}/postgres", f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    execute(
        f"{server}/postgres", f"SELECT pg_terminate_backend(pid, 9000) FROM pg_stat_activity WHERE datname = '{name}'"
    )
    try:
        yield
    finally:
        execute(f"{server}/postgres", f"ALTER DATABASE {name} RESET default_transaction_read_only")


@contextmanager
def refusing(url, error):
    execute(url, REFUSE.format(error))
    try:
        yield
    finally:
        execute(url, "DROP TRIGGER refuse ON notes")


OUTAGES = {
    "read-only": read_only,
    "full": lambda url: refusing(url, "disk_full"),
    "starting up": lambda url: refusing(url, "cannot_connect_now"),
}


@pytest.fixture
def url(postgres):
    execute(made := postgres.new_database(), "CREATE TABLE notes (text text)")
    return made


@pytest.fixture
def database(url):
    with closing(Database(url)) as opened:
        yield opened


def add_note(database):
    database.write(lambda db: db.exec_driver_sql("INSERT INTO notes VALUES ('x')"))


def count_notes(database):
    return database.read(lambda db: db.exec_driver_sql("SELECT count(*) FROM notes").scalar())


@pytest.mark.parametrize("outage", OUTAGES)
async def test_a_worker_waits_out_an_outage_and_knows_its_cause_meanwhile(url, database, outage):
    database.on_outage = (told := []).append
    with OUTAGES[outage](url):
        writing = asyncio.create_task(asyncio.to_thread(add_note, database))
        await until(lambda: told or writing.done())
        assert not writing.done()
        assert count_notes(database) == 0
        assert ("read-only" if outage == "read-only" else "not now") in database.outage
    await asyncio.wait_for(writing, 60)
    assert count_notes(database) == 1
    assert database.outage == ""
    assert len(told) == 1


def test_a_client_is_told_at_once_and_can_go_on_afterwards(url, database):
    with read_only(url), pytest.raises(StoreUnavailable, match="read-only"):
        add_note(database)
    add_note(database)
    assert count_notes(database) == 1


def test_a_wrong_statement_is_no_outage(database):
    database.on_outage = pytest.fail
    with pytest.raises(StoreUnavailable):
        database.read(lambda db: db.exec_driver_sql("SELECT 1 / 0"))
    assert database.outage == ""


async def test_a_read_only_store_does_not_cut_an_effect_in_half(url, stack, monkeypatch):
    monkeypatch.setenv("PERDURE_STORE", url)
    booked, is_writable, outages = [], threading.Event(), []
    monkeypatch.setattr(logger, "error", lambda text, **_: outages.append(text))

    @tool
    async def transfer() -> str:
        booked.append("debit")
        await until(is_writable.is_set)
        booked.append("credit")
        return "moved"

    stack.model.replies(call("transfer"), lambda request: request.results[0])
    await stack.serve(tools=[transfer])
    async with Stack(stack.folder, stack.model) as own:
        run = await own.submit(agent=stack.name)
        await until(lambda: booked)
        with read_only(url):
            await until(lambda: "read-only" in "".join(outages))
        is_writable.set()
        assert (await run.wait(60)).answer == "moved"
    assert booked == ["debit", "credit"]


def test_nothing_is_prepared_in_a_session_that_a_pooler_could_hand_to_another(database):
    def prepared(db):
        for number in range(10):
            db.exec_driver_sql("SELECT %s::int", (number,))
        return db.exec_driver_sql("SELECT statement FROM pg_prepared_statements").all()

    assert database.write(prepared) == []
