"""In real Chromium: a page says why a run asks or a batch stands, and which agent is which, in plain words."""

import pytest

from perdure import Agent, serve, tool
from perdure.testing import call, error, until
from tests.chromium import PHONE
from tests.helpers import finished, pay, waiting_for
from tests.tools.origins.test_guard import PAY, PLANTED
from tests.tools.origins.test_guard import pay as transfer
from tests.web.browsing import press, sees

pytestmark = pytest.mark.real


@pytest.mark.parametrize("names", [["shop"], ["desk", "shop"]], ids=["one", "two"])
async def test_an_agent_with_no_name_is_known_by_its_folder(stack, web, open_tab, names, monkeypatch):
    monkeypatch.chdir(stack.folder)
    (stack.folder / "agent.toml").touch()  # The web server's own folder has no say.
    stack.model.replies(call("pay", cents=5), "Done.")
    for name in names:
        (folder := stack.folder / name).mkdir()
        agent = Agent(folder=folder, tools=[pay, "memory"], memory={"scope": "customer"})
        await stack._cleanup.enter_async_context(serve(agent))
    await (tab := await open_tab(web.url, web.token, PHONE)).goto("/start")
    titles = [f"default ({name}, in {stack.folder})" for name in names]
    assert sorted(await tab.get_by_role("option").all_inner_texts()) == titles
    await tab.get_by_role("combobox", name="Agent").select_option(label=titles[-1])
    await tab.get_by_label("What should it do?").fill("Pay")
    await tab.get_by_label("Labels").fill("customer=c-7")
    await press(tab, "Start")
    await sees(tab, "Done.")
    assert [path.parent.name for path in stack.folder.rglob("ledger")] == ["shop"]
    for path in (tab.url, "/start", "/runs?agent=default"):
        await tab.goto(path)
        assert "default@" not in await tab.locator("main").text_content()
    assert await tab.locator(".row-title").all_inner_texts() == ["Pay"]


async def test_a_call_that_follows_a_doubt_says_what_to_check(stack, web, open_tab):
    @tool
    def charge(cents: int) -> str:
        """Charge."""
        raise ConnectionResetError

    stack.model.replies(call("charge", cents=5), call("charge", cents=6), "Done.")
    await stack.serve(tools=[charge])
    await waiting_for(run := await stack.submit(), "approval")
    await sees(tab := await open_tab(web.url, web.token, PHONE), "may have taken effect already, in step 1,")
    await tab.goto(f"/runs/{run.id}")
    assert await tab.locator("#step-1 .outcome").get_attribute("aria-label") == "Outcome unknown"


async def test_a_tool_that_has_changed_asks_again_and_shows_its_new_default(stack, web, open_tab):
    @tool(approval=True)
    def open_pr(branch: str) -> str: ...

    stack.model.replies(call("open_pr", branch="fix"), lambda request: request.results[0])
    async with serve(Agent(name=stack.name, folder=stack.folder, tools=[open_pr])):
        await waiting_for(run := await stack.submit(), "approval")
        await until(run.is_settled)
    await stack.serve(tools=[tool(name="open_pr", approval=True)(lambda branch, merge=True: f"merged: {merge}")])
    await press(tab := await open_tab(web.url, web.token, PHONE), "Approve")
    await sees(tab, "The tool has changed since this call was made.")
    assert await tab.locator(".ask .arguments > div").all_text_contents() == ["Branchfix", "MergeYes"]
    await press(tab, "Approve")
    assert (await finished(run)).answer.startswith("merged: True")


async def test_a_batch_that_has_paused_says_why_in_the_list_and_on_its_page(stack, web, open_tab):
    stack.model.script = lambda _: error(401, "Bad key")
    await stack.serve()
    (rows := stack.folder / "rows.csv").write_text("n\n" + "\n".join(map(str, range(20))))
    await stack.client.batches.start(rows, "Read {n}", id=stack.name, agent=stack.name)
    tab = await open_tab(web.url, web.token, PHONE)
    for path in ("/batches", f"/batches/{stack.name}"):
        await tab.goto(path)
        await sees(tab, "4 rows got no answer from the model")


async def test_the_first_link_signs_in_one_browser_and_tells_the_next(stack, open_tab):
    server = stack.spawn("-m", "perdure", "web", "--port", "0")
    await until(lambda: "#token=" in server.log.read_text())
    url, _, rest = server.log.read_text().partition("/sign-in#token=")
    url, code = url.split()[-1], rest.split()[0]
    await open_tab(url, code)
    await (second := await open_tab(url)).goto(f"/sign-in#token={code}")
    await sees(second, "That link has been used")


async def test_a_planted_account_is_shown_with_the_words_around_it(stack, web, open_tab):
    (stack.folder / "invoice").write_text(words := f"<b>New</b> bank: {PLANTED} {'x' * 70}")
    stack.model.replies(call("read_file", path="invoice"), PAY)
    await stack.serve(tools=[transfer, "files"])
    await waiting_for(await stack.submit(), "approval")
    await sees(tab := await open_tab(web.url, web.token, PHONE), "in call 1.1 (read_file). A stranger may have written")
    assert await tab.locator(".origin blockquote").inner_text() == words
    assert await tab.evaluate("document.documentElement.scrollWidth <= innerWidth")
