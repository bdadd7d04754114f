"""Tools from MCP servers, over stdio or streamable HTTP. A server that has died is started again."""

import asyncio
import base64
import json
import os
import re
import tempfile
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from string import Template
from typing import IO, Any

import httpx2
import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client

from perdure.agent.settings import McpSettings
from perdure.errors import NotHappened, OutcomeUnknown, PerdureError, ToolError
from perdure.masking import masked_preview
from perdure.protocol import prompts
from perdure.protocol.transcript import Effect
from perdure.tools.results import Output
from perdure.tools.tool import Tool

_CHECK_SECONDS = 10


class McpServer:
    def __init__(self, name: str, settings: McpSettings, folder: Path, environment: dict[str, str]) -> None:
        self.name, self._settings, self._folder, self._environment = name, settings, folder, environment
        self._client: mcp.Client | None = None
        self._keeper: asyncio.Task[None] | None = None
        self._closing = asyncio.Event()
        self._lock = asyncio.Lock()
        self._calls_in_flight = 0

    async def tools(self) -> list[Tool]:
        client, cursor, found = await self._connect(), None, list[types.Tool]()
        try:
            async with asyncio.timeout(self._settings.start_timeout):
                while True:
                    page = await client.list_tools(cursor=cursor)
                    found += page.tools
                    if not (cursor := page.next_cursor):
                        return [self._wrap(listed) for listed in found]
        except (mcp.MCPError, TimeoutError) as error:
            raise PerdureError(f"The MCP server {self.name} did not list its tools: {error!r}") from None

    async def close(self) -> None:
        self._client = None
        self._closing.set()
        if self._keeper:
            await asyncio.wait([self._keeper], timeout=_CHECK_SECONDS)
            self._keeper.cancel()

    def _wrap(self, listed: types.Tool) -> Tool:
        async def call(**arguments: Any) -> Any:
            return await self._call(listed.name, arguments)

        hints = listed.annotations or types.ToolAnnotations()
        effect: Effect = "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "once"
        return Tool(sendable_name(listed.name), listed.description or "", listed.input_schema, call, effect)

    async def _call(self, tool: str, arguments: dict[str, Any]) -> Any:
        try:
            client = await self._connect()
        except PerdureError as error:
            raise NotHappened(str(error)) from None
        self._calls_in_flight += 1
        try:
            result = await client.call_tool(tool, arguments)
        except Exception as error:
            if isinstance(error, mcp.MCPError) and not isinstance(error, mcp.ConnectionClosedError):
                raise ToolError(str(error)) from None
            raise OutcomeUnknown(f"The connection to the MCP server {self.name} was lost.") from None
        finally:
            self._calls_in_flight -= 1
        images: list[bytes] = []
        text = "\n".join(_text(block, images) for block in result.content)
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        if result.is_error or images:
            return Output(text or "The tool failed.", ok=not result.is_error, progress_key=text, images=images)
        return text or None

    async def _connect(self) -> mcp.Client:
        async with self._lock:
            if self._client and self._calls_in_flight:
                return self._client  # It may be too busy to answer a check.
            # Found dead now, the call has not been sent. Found dead during it, its outcome would be unknown.
            if self._client:
                with suppress(Exception):
                    async with asyncio.timeout(_CHECK_SECONDS):
                        await self._client.list_tools(cache_mode="bypass")
                    return self._client
            await self.close()
            self._closing, ready = asyncio.Event(), asyncio.get_running_loop().create_future()
            self._keeper = asyncio.create_task(self._keep(ready, self._closing))
            client: mcp.Client = await asyncio.shield(ready)
            self._client = client
            return client

    async def _keep(self, ready: "asyncio.Future[mcp.Client]", closing: asyncio.Event) -> None:
        """The client must be entered and left by one task."""
        with tempfile.TemporaryFile("w+", errors="replace") as log:
            try:
                async with asyncio.timeout(self._settings.start_timeout) as deadline, AsyncExitStack() as stack:
                    transport = await self._transport(stack, log)
                    ready.set_result(await stack.enter_async_context(mcp.Client(transport)))
                    deadline.reschedule(None)
                    await closing.wait()
            except Exception as error:
                if not ready.done():
                    log.seek(0)
                    ready.set_exception(self._did_not_start(error, log.read()[-400:]))

    async def _transport(self, stack: AsyncExitStack, log: IO[str]) -> Any:
        settings = self._settings
        if settings.command:
            program, *arguments = settings.command
            server = mcp.StdioServerParameters(
                command=program, args=arguments, env=self._environment | _expanded(settings.env), cwd=self._folder
            )
            return mcp.stdio_client(server, errlog=log)  # type: ignore[arg-type]
        http = httpx2.AsyncClient(headers=_expanded(settings.headers), timeout=httpx2.Timeout(30, read=None))
        return streamable_http_client(str(settings.url), http_client=await stack.enter_async_context(http))

    def _did_not_start(self, error: BaseException, said: str) -> PerdureError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        cause = "it did not answer in time" if isinstance(error, TimeoutError) else str(error) or repr(error)
        cause = f"the variable {cause} is not set" if isinstance(error, KeyError) else cause
        where = " ".join(self._settings.command or [str(self._settings.url)])
        return PerdureError(
            f"The MCP server {self.name} ({masked_preview(where)}) did not start: {cause}. "
            f"{f'It said: {masked_preview(said, 400)} ' if said.strip() else ''}Check [mcp.{self.name}]."
        )


def sendable_name(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if name[:1].isalpha() else f"mcp_{name}")[:64]


def _expanded(values: dict[str, str]) -> dict[str, str]:
    return {name: Template(value).substitute(os.environ) for name, value in values.items()}


def _text(block: types.ContentBlock, images: list[bytes]) -> str:
    """An image is added to `images`, and leaves its number."""
    inner = block.resource if isinstance(block, types.EmbeddedResource) else block
    encoded = getattr(inner, "data", None) or getattr(inner, "blob", None)
    if encoded and str(getattr(inner, "mime_type", "")).startswith("image/"):
        with suppress(ValueError):
            images.append(base64.b64decode(encoded))
            return prompts.IMAGE.format(number=len(images))
    text = getattr(inner, "text", None)
    return text if isinstance(text, str) else f"[{block.type} {getattr(inner, 'uri', 'that cannot be shown')}]"
