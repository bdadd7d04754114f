"""The set `web`: `fetch_url`."""

import asyncio

from perdure.tools.results import Output
from perdure.tools.tool import Tool, from_function

from .content import output_of
from .fetching import download


def web_tools(allow_hosts: list[str]) -> list[Tool]:
    """Only a host that `allow_hosts` names may have a private address."""

    async def fetch_url(url: str) -> Output:
        """Read an http or https URL: a web page as Markdown, or JSON, text, a PDF, xlsx, docx or image."""
        return await asyncio.to_thread(output_of, await download(url, allow_hosts))

    return [from_function(fetch_url, "read", untrusted=True)]
