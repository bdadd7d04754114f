"""Perdure among real neighbours: npm's MCP server, a browser, and an installed copy."""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import pytest

from perdure.record.report import render
from perdure.testing import call
from tests.chromium import MISSING, chromium, find_chromium
from tests.helpers import ROOT, finished, waiting_for
from tests.web.conftest import http_client

pytestmark = pytest.mark.real


@pytest.fixture
async def tab():
    if not find_chromium():
        pytest.skip(MISSING)
    async with chromium() as browser:
        page = await browser.new_page(viewport={"width": 1400, "height": 1000})
        await page.route(lambda url: not url.startswith(("http://127.0.0.1", "file:")), lambda route: route.abort())
        yield page


async def test_the_filesystem_mcp_server(stack):
    command = ["npx", "-y", "@modelcontextprotocol/server-filesystem", "."]
    path = str(stack.folder / "note.txt")
    stack.model.replies(call("fs_write_file", path=path, content="你好"), call("read_text_file", path=path), "done")
    await stack.serve(mcp={"fs": {"command": command, "start_timeout": 600}}, model={"context_window": 50_000})
    await waiting_for(run := await stack.submit(), "approval")  # It says that writing is destructive.
    await run.approve()
    assert (await finished(run)).answer == "done" and stack.model.requests[-1].results[1] == "你好"


async def test_a_waiting_run_is_found_understood_and_resumed_in_the_temporal_ui(stack, tab, temporal_server):
    stack.model.replies(call("ask_user", question="Cash or credit?"), lambda request: request.results[0])
    await stack.serve()
    await waiting_for(run := await stack.submit(), "question")
    await asyncio.sleep(2)  # The list is indexed a moment later, and the page does not refresh itself.
    await tab.goto(f'{temporal_server.ui}/namespaces/default/workflows?query=PerdureWaitingFor="question"')
    await tab.get_by_role("link", name=run.id).click()
    await tab.get_by_role("tab", name="User Metadata").click()
    await tab.frame_locator("iframe").last.get_by_text("Cash or credit?").first.wait_for()
    await tab.get_by_role("button", name="More Actions").click()
    await tab.get_by_role("menuitem", name="Send a Signal").click()
    dialog = tab.locator("dialog[open]")
    await dialog.locator("button:has(#signal-select)").click()
    await tab.get_by_role("option", name="resume").click()
    await dialog.locator(".cm-content").fill('"Credit"')
    await dialog.get_by_role("button", name="Submit").click()
    assert (await finished(run)).answer == "Credit"


async def test_the_report_shows_markup_as_text(stack, tab):
    stack.model.replies(call("terminal", command="printf '<script>alert(1)</script>\\001'"), "done")
    await stack.serve()
    await finished(run := await stack.submit())
    (report := stack.folder / "report.html").write_text(render(await run.story()))
    await tab.goto(report.as_uri())
    await tab.locator("#step-1 summary").click()
    assert await tab.locator("#step-1 pre").last.inner_text() == "<script>alert(1)</script>\\u0001"
    assert await tab.locator("script").count() == 0


@pytest.mark.parametrize("source", ["wheel", "git"])
async def test_an_installed_copy_runs_beside_a_users_own_workflows_module(stack, tmp_path_factory, source):
    def sh(*argv):
        return subprocess.run(argv, cwd=stack.folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    outside, wanted = tmp_path_factory.mktemp("outside"), f"git+file://{ROOT}"
    if source == "wheel":
        sh("git", "clone", "-q", ROOT, outside / "clone")
        sh("uv", "build", "-q", "--out-dir", outside, outside / "clone")
        [wanted] = map(Path.as_uri, outside.glob("*.whl"))
    sh("uv", "venv", "-q", "--python", sys.executable, outside / "venv")
    sh("uv", "pip", "install", "-q", "--python", outside / "venv", f"perdure[web] @ {wanted}")
    assert not [
        *outside.glob("venv/lib/*/site-packages/workflows*"),
        *outside.glob("venv/lib/*/site-packages/activities*"),
    ]
    for name in ("workflows.py", "activities.py"):
        (stack.folder / name).write_text("raise SystemExit('the wrong module')")
    stack.model.replies(call("count_words", text="one two"), call("terminal", command="echo hi"), "done")
    perdure = outside / "venv/bin/perdure"
    sh(perdure, "init")
    assert await asyncio.to_thread(sh, perdure, "run", "Count", "--id", stack.name) == "done\n"
    assert stack.model.requests[-1].results == ["2", "hi"] and sh(perdure, "report", stack.name)
    await assert_serves_its_pages(perdure, stack)


async def assert_serves_its_pages(perdure, stack):
    files = [path for path in (ROOT / "perdure/web").rglob("*.*") if path.suffix != ".pyc"]
    [installed] = perdure.parents[1].glob("lib/*/site-packages")
    assert [path for path in files if not (installed / path.relative_to(ROOT)).exists()] == []
    web = await asyncio.create_subprocess_exec(perdure, "web", "--port", "0", "--json", cwd=stack.folder, stdout=-1)
    try:
        told = json.loads(await web.stdout.readline())
        async with http_client(told["address"]) as http:
            await http.post("/sign-in", data={"token": told["sign_in"]})
            for path in ("/", "/sign-in", f"/runs/{stack.name}", "/static/console.js", "/openapi.json"):
                assert (await http.get(path)).status_code == 200, path
    finally:
        web.terminate()
        await web.wait()
