from dataclasses import dataclass

import httpx2
import pytest

from perdure.web.server import serve_web
from tests.chromium import DESKTOP, MISSING, chromium, find_chromium
from tests.web.browsing import Page


@dataclass
class Web:
    url: str
    token: str
    """Its owner is called ada."""
    http: httpx2.AsyncClient
    """Sends that token as a bearer."""

    def visitor(self, token=None, **options):
        """Another HTTP client, with a token only if one is given. Use it with `async with`."""
        return http_client(self.url, token, **options)


def http_client(url, token=None, **options):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    return httpx2.AsyncClient(base_url=url, headers=headers, timeout=60, trust_env=False, **options)


@pytest.fixture
async def web(stack):
    """The stack's web server, on loopback."""
    token = await stack.client.tokens.add("ada")
    async with serve_web(stack.client) as url, http_client(url, token) as http:
        yield Web(url, token, http)


@pytest.fixture
def visit(web):
    async def visit(path, http=web.http):
        return Page(http, await http.get(path, follow_redirects=True))

    return visit


@pytest.fixture
async def open_tab():
    """Opens a browser with cookies of its own, and signs in by link. No page may break a script or its policy."""
    if not find_chromium():
        pytest.skip(MISSING)
    problems = []

    async def open_tab(url, token=None, device=DESKTOP):
        tab = await browser.new_page(base_url=url, **device)
        tab.set_default_timeout(60_000)
        tab.on("pageerror", lambda error: problems.append(error.message))
        tab.on("console", lambda line: "Content Security Policy" in line.text and problems.append(line.text))
        tab.on("request", lambda sent: sent.url.startswith(url) or problems.append(sent.url))
        await tab.goto(f"/sign-in#token={token}" if token else "/")
        await tab.get_by_role("heading", name="Inbox" if token else "Sign in").wait_for()
        return tab

    async with chromium() as browser:
        yield open_tab
    assert problems == []
