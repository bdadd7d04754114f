"""Using the console: through its HTML alone, or in a browser."""

import asyncio

from lxml import html

from perdure.testing import call
from tests.helpers import pay, waiting_for

PAYING = {"tools": [pay, "ask_user"], "guard": {"approve": ["pay"]}}


class Page:
    def __init__(self, http, response):
        self.http, self.status, self.url = http, response.status_code, response.url
        self.root = html.fromstring(response.text)
        self.text = " ".join(" ".join(self.root.xpath("//body//text()")).split())
        # What holds for every page: a control has a label, and the script can tell elements apart by their ids.
        assert self.root.xpath("(//input[not(@type='hidden')] | //textarea | //select)[not(ancestor::label)]") == []
        assert len(ids := self.root.xpath("//@id")) == len(set(ids))

    async def press(self, button, nth=0, **typed):
        """Send the form that has this button. Fields go by their names, or by their labels."""
        form = self.root.xpath("//form[.//button[normalize-space()=$text]]", text=button)[nth]
        labelled = {each.findtext("span").strip(): each[1].name for each in form.xpath(".//label[span]")}
        values = {name: value.removeprefix("\n") for name, value in form.form_values()}
        values |= {labelled.get(name, name): value for name, value in typed.items()}
        return Page(self.http, await self.http.post(form.action, data=values, follow_redirects=True))


async def sees(tab, text):
    await tab.get_by_text(text).filter(visible=True).first.wait_for()
    assert await tab.evaluate("document.documentElement.scrollWidth") <= tab.viewport_size["width"]


async def press(within, name):
    """A button, or the summary that unfolds a form."""
    await within.locator("button, summary").get_by_text(name, exact=True).filter(visible=True).click()


def card(tab, task):
    return tab.get_by_role("article", name=task)


def pays_what_the_task_says(request):
    words = request.messages[1]["content"].split()
    if request.turn:
        return f"Got: {request.results[-1]}"
    return call("pay", cents=int(words[1])) if words[0] == "Pay" else call("ask_user", question="Which one?")


async def waiting(stack, *tasks):
    stack.model.script = pays_what_the_task_says
    await stack.serve(**PAYING)
    runs = []
    for task in tasks:
        runs.append(await stack.submit(task))
        await waiting_for(runs[-1], "approval" if task.startswith("Pay") else "question")
    return runs


async def take_over(run, tab, tool_title):
    """And unfold the form of that tool."""
    await run.takeover()
    await tab.goto(f"/runs/{run.id}")
    await press(tab, "Run a tool")
    await press(tab.locator("#tools"), tool_title)
    return tab


async def freeze(tab):
    """As a tab in the background, it asks for no more news."""
    await tab.evaluate("Object.defineProperty(document, 'hidden', {value: true})")


async def hold(tab, pattern):
    """Such requests reach the server, and their replies wait for the event that this gives."""

    async def delay(route):
        response = await route.fetch(max_redirects=0)
        await may_go.wait()
        await route.fulfill(response=response)

    may_go = asyncio.Event()
    await tab.route(pattern, delay)
    return may_go


async def lose_the_reply(route):
    await route.fetch()
    await route.abort()
