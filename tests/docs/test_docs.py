"""The manual is checked against the code, and its examples are run."""

import asyncio
import os
import re
import shlex
import shutil
import signal
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from perdure import Agent
from perdure.hosting.server import free_port
from perdure.testing import call
from tests.docs.reference import every_command, pages
from tests.helpers import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def anchors(page):
    return [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in re.findall("## (.*)", page.read_text())]


def test_the_reference_is_current():
    assert [path.name for path, text in pages().items() if path.read_text() != text] == [], "Run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere_and_examples_load(page):
    os.environ["PAYLOAD_SECRET"] = "00" * 32
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        assert (linked := page.parent / target if target else page).exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    for text in blocks(page, "toml"):
        Agent(**tomllib.loads(text))
    for text in blocks(page, "python") if page.stem != "tutorial" else ():
        exec(text, {"__name__": "example"})
    typed = "".join(blocks(page, "sh", "console"))
    for line in re.findall(r"(?m)^(?:\$ )?(?:perdure|python starter\.py) (.*?)(?: 2?>.*)?$", typed):
        name, *arguments = shlex.split(line, comments=True)
        name = name if name in every_command() else f"{name} {arguments.pop(0)}"
        every_command()[name].make_context(name, arguments)


async def test_the_python_examples_run(stack):
    program, _, crash_test = blocks(ROOT / "docs/guides/python.md", "python")
    (stack.folder / "main.py").write_text(program.replace('"shop"', repr(stack.name)))
    (stack.folder / "test_refund.py").write_text(crash_test)
    shutil.copy(ROOT / "examples/refunds/tools.py", stack.folder)
    stack.model.replies(call("stock", item="lamp"), lambda request: request.results[0])
    main, tests = stack.spawn("main.py"), stack.spawn("-m", "pytest", "-k", "after", "--basetemp=inner")
    assert (await main.exited(), await tests.exited()) == (0, 0), tests.log.read_text()
    assert "completed 3" in main.log.read_text()


async def test_the_tutorial_works_as_written(stack):
    page, port = ROOT / "docs/start/tutorial.md", str(free_port())
    for name, text in re.findall(r"Save this as `(.*)`:\n\n```\w+\n((?s:.*?))```", page.read_text()):
        (stack.folder / name).write_text(text.replace("8099", port))
    with (log := stack.folder / "log").open("w") as file:
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        options = {"cwd": stack.folder, "env": os.environ | {"PATH": path}, "stdout": file, "stderr": file}
        shell = await asyncio.create_subprocess_exec(
            "bash", "-c", "".join(blocks(page, "sh")), start_new_session=True, **options
        )
    try:
        await asyncio.wait_for(shell.wait(), 150)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    shown = [line.removesuffix("…") for line in "".join(blocks(page, "text")).splitlines()]
    assert [line for line in shown if line not in log.read_text()] == []
    assert (stack.folder / "ledger.txt").read_text() == "A-17 9000\nA-17 4500\n" and (
        stack.folder / "second.html"
    ).exists()
