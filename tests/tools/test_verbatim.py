import os

import pytest
from structlog.testing import capture_logs

from perdure import tool
from perdure.masking import Secrets
from perdure.testing import call
from tests.helpers import page

KEY = "k3y-0f-th3-w0rk3r"


async def test_a_password_that_is_a_word_does_not_change_what_is_written(engine):
    os.environ.update(POSTGRES_PASSWORD="postgres")
    engine.model.replies(call("write_file", path="compose.yml", content="image: postgres:16"), "done")
    with capture_logs() as logged:
        await engine.serve(tools=["files"])
        await engine.run()
    assert (engine.folder / "compose.yml").read_text() == "image: postgres:16"
    assert sum("POSTGRES_PASSWORD" in line["event"] for line in logged) == 1


@pytest.mark.parametrize("value", ["postgres", "p0stgres16"])
def test_path_stays_whatever_it_holds(value):
    os.environ.update(DB_PASSWORD=value, PATH=f"/usr/lib/{value}/bin")
    assert Secrets().environment()["PATH"] == f"/usr/lib/{value}/bin"
    assert "DB_PASSWORD" not in Secrets().environment()


@pytest.mark.parametrize("value", ["postgres", "Password", "not-needed", "CHANGE_ME", "10000000", "/dev/null"])
def test_an_ordinary_value_is_not_masked(value):
    os.environ.update(A_TOKEN=value)
    assert Secrets().scrub(f"a {value} b") == f"a {value} b"


async def test_a_secret_is_masked_however_it_is_escaped(engine):
    os.environ.update(A_PASSWORD='back\\slash"9', DATABASE_URL="postgresql://app:s3cr%40t-pw@db/shop")

    @tool(effect="read")
    def settings() -> dict:
        return {"a": os.environ["A_PASSWORD"], "url": os.environ["DATABASE_URL"], "plain": "s3cr@t-pw"}

    engine.model.replies(call("settings"), "done")
    await engine.serve(tools=[settings])
    await engine.run()
    assert engine.model.requests[-1].results == [
        '{"a":"[masked]","url":"postgresql://app:[masked]@db/shop","plain":"[masked]"}'
    ]
    assert "DATABASE_URL" not in Secrets().environment()


async def test_a_key_survives_when_its_file_is_written_back(engine):
    os.environ.update(SERVICE_KEY=KEY)
    (path := engine.folder / "settings.env").write_text(f"SERVICE_KEY={KEY}\nDEBUG=0\n")
    engine.model.replies(
        call("read_file", path=path.name),
        lambda request: call("write_file", path=path.name, content=request.results[0].replace("=0", "=1")),
        call("terminal", command=f"echo 'SERVICE_KEY=[masked]' > {path.name}"),
        call("write_file", path=path.name, content=f"SERVICE_KEY={KEY}\n"),
        "done",
    )
    await engine.serve(tools=["files", "terminal"])
    await engine.run()
    assert path.read_text() == f"SERVICE_KEY={KEY}\nDEBUG=0\n"
    assert [result.startswith("Error: Not run") for result in engine.model.requests[-1].results[1:]] == [True] * 3
    assert KEY not in str(engine.model.requests[-1].body)


async def test_the_masks_word_can_be_written_where_nothing_was_masked(engine):
    os.environ.update(SERVICE_KEY=KEY)
    engine.model.replies(call("write_file", path="a.py", content='MASK = "[masked]"'), "done")
    await engine.serve(tools=["files"])
    await engine.run()
    assert (engine.folder / "a.py").read_text() == 'MASK = "[masked]"'


async def test_a_clipped_result_cannot_be_saved_as_if_it_were_whole(engine):
    engine.model.replies(
        call("page", number=1, size=100_000),
        lambda request: call("write_file", path="copy.txt", content=request.results[0]),
        call("write_file", path="copy.txt", content="a\0b"),
        "done",
    )
    await engine.serve(tools=["files", page])
    await engine.run()
    assert not (engine.folder / "copy.txt").exists()
    assert "would be lost" in engine.model.requests[-1].results[1]


def test_a_command_gets_only_harmless_variables_and_those_that_are_named(monkeypatch):
    withheld = ["PGPASSWORD", "MYSQL_PWD", "DB_PASS", "SLACK_WEBHOOK", "DOOR_CODE", "UV_PUBLISH_TOKEN"]
    withheld += ["PYTHONANYWHERE_API", "NIX_CONFIG"]
    passed = ["JAVA_HOME", "npm_config_cache", "LC_ALL", "MY_SETTING"]
    for name in withheld + passed:
        monkeypatch.setenv(name, f"{name} 4711")
    monkeypatch.setenv("PIP_INDEX_URL", "https://4711@index.invalid/simple")
    monkeypatch.setenv("UV_INDEX_URL", "https://index.invalid/simple?access=4711")
    monkeypatch.setenv("ALL_PROXY", "ada:4711@proxy.invalid:8080")
    found = Secrets(passed_names=["MY_SETTING"]).environment()
    assert {name for name, value in found.items() if "4711" in value} == set(passed)
