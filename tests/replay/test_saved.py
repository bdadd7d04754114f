"""Cases as files, from Python, from the command and from pytest."""

import json
import os
from contextlib import closing
from xml.etree import ElementTree

import pytest
import sqlalchemy as sql

from perdure import Agent, Client, PerdureError, replay_saved, tool
from perdure.replay.files import load_case
from perdure.store import Store, tables
from perdure.testing import call
from tests.direct import DirectBackend
from tests.upgrades.test_formats import FORMATS, use_store_of

REFUND = call("refund", order="A-17", cents=9000)
TOOLS = '''
from perdure import tool

@tool
def refund(order: str, cents: int) -> str:
    """Refund."""
    open("ledger.txt", "a").write(order)
    return "Refunded."
'''


@pytest.fixture
async def saved(engine, shop):
    engine.model.replies(call("find_order", order="A-17"), REFUND, "Refunded.")
    await engine.run("Refund A-17 for Zoë.", id="first")
    [path] = await engine.client.save_cases(engine.folder / "cases", agent=engine.agent)
    return path


async def test_a_saved_case_can_be_read_and_is_the_same_each_time(engine, saved):
    case = json.loads(saved.read_text())
    assert (saved.name, case["format"], case["calls"][0]["result"]["cents"]) == ("first.json", 1, 9000)
    [again] = await engine.client.save_cases(engine.folder / "again", agent=engine.agent)
    assert again.read_bytes() == saved.read_bytes()


async def test_an_edited_case_is_the_expected_value_and_is_not_written_over(engine, saved):
    saved.write_text(saved.read_text().replace("9000", "4500"))
    assert await engine.client.save_cases(saved.parent, agent=engine.agent) == []
    assert (await replay_saved(saved.parent, agent=engine.agent)).counts == {"changed": 1}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
async def test_a_case_may_be_saved_as_windows_does(saved, encoding):
    case = load_case(saved)
    saved.write_text(saved.read_text(), encoding, newline="\r\n")
    assert load_case(saved) == case


@pytest.mark.parametrize(
    ("old", "new", "told"),
    [
        ('"first",', '"first"', "line 4"),
        ('"format": 1', '"format": 2', "later release"),
        ('"format": 1,', "", '"format": 1'),
        ('"arguments"', '"argumnets"', "calls.0.arguments"),
        ('"kind": "read"', '"kind": "read", "kind": "effect"', '"kind" is given twice'),
        ('"kind": "read"', '"kind": "read", "images": [{"media_type": "image/png", "content": "x"}]', "base64"),
        ("Refund A-17 for Zoë.", " ", "The task is empty"),
    ],
)
async def test_a_broken_case_is_named_with_its_fault(saved, old, new, told):
    saved.write_text(saved.read_text().replace(old, new))
    with pytest.raises(PerdureError, match=rf"first\.json.*{told}"):
        load_case(saved)


@pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)
async def test_each_ended_run_of_a_recorded_store_is_a_case(quick_home, folder, monkeypatch, tmp_path):
    use_store_of(folder, monkeypatch)
    with closing(Store()) as store:
        client = Client(DirectBackend(store))
        rows = [store.runs.get(uid) for uid in store.database.values(sql.select(tables.heads.c.uid))]
        ids = [row.id for row in rows if row.status.finished and row.head and row.mode != "application"]
        paths = await client.save_cases(tmp_path / "cases", *ids, agent=Agent())
    cases = {case.id: case for case in map(load_case, paths)}
    assert sorted(cases) == sorted(ids)
    assert [(each.edited, each.denied) for each in cases["people"].calls[:2]] == [({"cents": 3}, False), (None, True)]


async def test_an_empty_folder_is_no_pass(tmp_path):
    with pytest.raises(PerdureError, match="no cases"):
        await replay_saved(tmp_path)


async def test_secrets_are_masked_and_still_match(engine):
    secrets = ["sk-live0123456789abcdef", "Tr0ub4dor&3", "s3ssion-77x", "0wn-s3cret-value"]

    @tool(effect="read")
    def log_in(login: str) -> dict:
        """Log in."""
        return {"access_token": secrets[2], "secret": False}

    @tool
    def deploy(session: str, key: str) -> None:
        """Deploy."""

    def copy_the_token(key):
        return lambda request: call("deploy", session=json.loads(request.results[0])["access_token"], key=key)

    await engine.serve(tools=[log_in, deploy])
    engine.model.replies(call("log_in", login=secrets[1]), copy_the_token(secrets[0]), "Done.")
    await engine.run(f"Deploy with {secrets[0]}, password: {secrets[1]}. Not {secrets[3]}.")
    os.environ["SHOP_API_KEY"] = secrets[3]
    [path] = await engine.client.save_cases(engine.folder / "cases", agent=engine.agent)
    assert [each for each in secrets if each in path.read_text()] == []
    engine.model.replies(call("log_in", login="[masked-2]"), copy_the_token("[masked-1]"), "Done.")
    assert (await replay_saved(path, agent=engine.agent)).passed
    engine.model.replies(call("log_in", login="[masked-2]"), copy_the_token("[masked-2]"), "Done.")
    assert not (await replay_saved(path, agent=engine.agent)).passed


async def test_no_difference_or_answer_shows_a_secret(engine):
    @tool(effect="read")
    def log_in() -> dict:
        """Log in."""
        return {"access_token": "s3ssion-77x"}

    @tool
    def pay(session: str, cents: int) -> None:
        """Pay."""

    await engine.serve(tools=[log_in, pay])
    engine.model.replies(call("log_in"), call("pay", session="s3ssion-77x", cents=1), "Done.")
    await engine.run()
    engine.model.replies(call("log_in"), call("pay", session="s3ssion-77x", cents=2), "Paid in s3ssion-77x.")
    found = await engine.client.replay(agent=engine.agent)
    assert 'changed: pay {"session":"[masked-1]"}' in found.junit()
    assert "s3ssion" not in found.junit() + found.model_dump_json()


async def test_a_batch_is_replayed_saved_and_tried_where_there_is_no_store(stack):
    stack.model.replies(REFUND, "Done.")
    await stack.serve(
        stack.write_agent(
            'tools = ["tools.py"]', TOOLS.replace("ledger.txt", str(ledger := stack.folder / "ledger.txt"))
        )
    )
    (stack.folder / "rows.csv").write_text("order\nA-17\nA-18\n")
    await stack.command("batch", "rows.csv", "Refund {order}.", "--id", stack.name)
    stored = await stack.command("replay", stack.name, "--json")
    assert (stored.returncode, json.loads(stored.stdout)["counts"]) == (0, {"same": 2})
    assert (await stack.command("replay", "--save", "cases")).returncode == 0

    os.environ.update(PERDURE_HOME=str(home := stack.folder / "empty"), TEMPORAL_ADDRESS="")
    stack.model.replies(call("refund", order="A-17\x1b[2J\x9b", cents=9000), "Done.")
    done = await stack.command("replay", "cases", "--junit", "out/junit.xml")
    assert (done.returncode, "2 cases: 2 changed" in done.stdout) == (1, True), done.stderr
    assert not {"\x1b", "\x9b"} & set(done.stdout)
    assert len(ElementTree.parse(stack.folder / "out/junit.xml").findall(".//failure")) == 2
    assert not (home / "store.db").exists()
    assert ledger.read_text() == "A-17A-17"


async def test_pytest_has_one_test_for_each_case(stack):
    stack.write_agent('tools = ["tools.py"]', TOOLS)
    (stack.folder / "cases").mkdir()
    for cents in (9000, 4500):
        refund = {"kind": "effect", "tool": "refund", "arguments": {"order": "A-17", "cents": cents}}
        case = {"format": 1, "id": str(cents), "date": "2026-01-01", "task": "Refund A-17.", "calls": [refund]}
        (stack.folder / f"cases/{cents}.json").write_text(json.dumps(case))
    (stack.folder / "test_cases.py").write_text(
        'from perdure.testing import replay_tests\n\ntest_case = replay_tests("cases", agent="agent.toml")\n'
    )
    stack.model.replies(REFUND, "Done.")
    await (tests := stack.spawn("-m", "pytest", "--basetemp=inner")).exited()
    assert "1 failed, 1 passed" in tests.log.read_text()
    assert "cents: 4500 → 9000" in tests.log.read_text()
