"""What `pip install .` brings is enough for the usual work, and all else names its extra."""

import asyncio
import os
import subprocess
import sysconfig
import tomllib
import venv
from importlib import metadata
from pathlib import Path

import PIL.Image
import pytest
from packaging.requirements import Requirement

from perdure import PerdureError
from perdure.extras import MODULES
from perdure.hosting.programs import RATTLER
from perdure.testing import call
from tests.helpers import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def needed_by(requirements, extras=()):
    for each in map(Requirement, requirements):
        if not each.marker or any(each.marker.evaluate({"extra": extra}) for extra in ("", *extras)):
            yield each.name
            yield from needed_by(metadata.requires(each.name) or [], each.extras)


@pytest.fixture(scope="session")
def python(tmp_path_factory):
    """That of a virtualenv which has links to the base dependencies, and nothing else."""
    venv.create(folder := tmp_path_factory.mktemp("base"), symlinks=True)
    [packages] = folder.glob("lib/python*/site-packages")
    files = (file for name in set(needed_by(PROJECT["dependencies"])) for file in metadata.files(name))
    for top in {file.parts[0] for file in files} - {".."}:
        (packages / top).symlink_to(Path(sysconfig.get_path("purelib"), top))
    (packages / "perdure").symlink_to(ROOT / "perdure")
    [about] = Path(sysconfig.get_path("purelib")).glob("perdure-*.dist-info")
    (packages / about.name).symlink_to(about)
    return folder / "bin/python"


async def perdure(python, stack, *arguments):
    argv = [python, "-P", "-c", "from perdure.cli import main; main()", *arguments]
    return await asyncio.to_thread(subprocess.run, argv, cwd=stack.folder, capture_output=True, text=True, timeout=90)


async def test_a_default_agent_does_its_work_and_is_told_which_extra_a_file_needs(python, stack):
    (stack.folder / "a.pdf").write_text("%PDF-1.4")
    PIL.Image.new("RGB", (4, 4)).save(stack.folder / "a.png")
    stack.model.replies(
        call("terminal", command="echo one > a.txt"),
        call("search_files", pattern="one", glob="*.txt"),
        call("read_file", path="a.pdf"),
        call("read_file", path="a.png"),
        "done",
    )
    ended = await perdure(python, stack, "run", "Look", "--id", stack.name)
    assert ended.stdout == "done\n", ended.stderr
    _, found, pdf, image = stack.model.requests[-1].results
    assert found == "a.txt:1: one"
    assert 'pip install ".[pdf]"' in pdf
    assert 'pip install ".[images]"' in image


async def test_the_web_server_names_its_extra(python, stack):
    ended = await perdure(python, stack, "web")
    assert ended.returncode
    assert 'pip install ".[web]"' in " ".join(ended.stderr.split())


@pytest.mark.parametrize(
    ("extra", "agent"), [("code", {"tools": ["code"]}), ("mcp", {"mcp": {"a": {"command": ["true"]}}})]
)
async def test_a_worker_does_not_start_without_the_extra_that_its_agent_needs(engine, monkeypatch, extra, agent):
    monkeypatch.setitem(MODULES, extra, "not_installed.at_all")
    with pytest.raises(PerdureError, match=f'needs the "{extra}" extra'):
        await engine.serve(**agent)


def test_the_extra_named_all_has_each_that_an_error_can_name():
    [everything] = PROJECT["optional-dependencies"]["all"]
    assert Requirement(everything).extras == MODULES.keys()
    assert MODULES.keys() < PROJECT["optional-dependencies"].keys()


def fetch_temporal(python, cache, **environment):
    program = "from perdure.hosting.programs import *; print(program(*TEMPORAL, from_path=False))"
    environment = os.environ | {"XDG_CACHE_HOME": str(cache), **environment}
    return subprocess.run([python, "-P", "-c", program], env=environment, capture_output=True, text=True)


@pytest.mark.skipif("sys.platform != 'linux'")
def test_a_fetch_that_fails_says_why_and_what_to_do(python, tmp_path):
    said = fetch_temporal(python, tmp_path, PIP_NO_INDEX="1", PIP_FIND_LINKS=str(tmp_path)).stderr
    assert f"Could not fetch temporal: ERROR: No matching distribution found for {RATTLER}" in said
    assert "Put it on PATH" in said


@pytest.mark.real
def test_temporal_is_fetched_with_no_rattler_installed(python, tmp_path):
    fetched = fetch_temporal(python, tmp_path)
    assert not fetched.returncode, fetched.stderr
    assert b"temporal version" in subprocess.check_output([fetched.stdout.strip(), "--version"])


def test_the_rattler_that_fetches_for_users_is_the_one_that_is_tested():
    assert RATTLER in (ROOT / "constraints.txt").read_text().split()
