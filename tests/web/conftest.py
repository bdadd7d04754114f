from dataclasses import dataclass

import httpx2
import pytest

from perdure.web.server import serve_web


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
