"""One life of an MCP server: a process that speaks over stdio, or a session over streamable HTTP."""

import asyncio
import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from string import Template
from typing import IO, Any

import httpx2
import mcp
from mcp import types
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

from perdure.agent.settings import McpSettings
from perdure.errors import PerdureError
from perdure.masking import masked_preview

UNAUTHORISED = (401, 403)
_BUSY = (408, 429, 502, 503, 504)
_CHECK_SECONDS = 10
_LISTEN_AGAIN_SECONDS = 5
_statuses: ContextVar[list[int]] = ContextVar("statuses")


@contextmanager
def http_statuses() -> Iterator[list[int]]:
    """The statuses that answer the block's requests. The client makes one vague error of all those from 400 up."""
    token = _statuses.set(statuses := list[int]())
    try:
        yield statuses
    finally:
        _statuses.reset(token)


def cause_of(error: BaseException, statuses: list[int]) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    cause = str(error.__cause__ or "") or str(error) or repr(error)
    if not statuses or (status := statuses[-1]) < 400:
        return cause
    answer = f"it answered HTTP {status} {httpx2.codes.get_reason_phrase(status)}".strip()
    return (
        f"{answer}, so the credentials in its headers are missing, wrong or too weak"
        if status in UNAUTHORISED
        else f"{answer} ({cause})"
    )


class McpConnection:
    """It starts to open when it is made."""

    def __init__(
        self,
        name: str,
        settings: McpSettings,
        folder: Path,
        environment: dict[str, str],
        on_tools_changed: Callable[[], None],
    ) -> None:
        self._name, self._settings, self._folder, self._environment = name, settings, folder, environment
        self._on_tools_changed = on_tools_changed
        self._calls_in_flight = 0
        self._is_doubted = self._is_retired = False
        self._closing = asyncio.Event()
        self._ready: asyncio.Future[mcp.Client | PerdureError] = asyncio.get_running_loop().create_future()
        self.keeper = asyncio.create_task(self._keep())
        """Ends when the connection has closed."""

    async def client(self) -> mcp.Client:
        if isinstance(client := await asyncio.shield(self._ready), PerdureError):
            raise client
        return client

    async def is_usable(self) -> bool:
        """Found dead now, a call has not been sent. Found dead during it, its outcome would be unknown.

        Raises `PerdureError` if the server is only busy. Its session may hold state, so that is kept.
        """
        if self._is_retired or self.keeper.done():
            return False
        if not self._ready.done() or (self._calls_in_flight and not self._is_doubted):
            return True  # It may be too busy to answer a check.
        try:
            with http_statuses() as statuses:
                async with asyncio.timeout(_CHECK_SECONDS):
                    await (await self.client()).list_tools()
        except Exception as error:
            if statuses and statuses[-1] in _BUSY:
                raise PerdureError(f"The MCP server {self._name} is busy: {cause_of(error, statuses)}.") from None
            return False
        self._is_doubted = False
        return not self._is_retired

    @contextmanager
    def calling(self) -> Iterator[None]:
        self._calls_in_flight += 1
        try:
            yield
        except BaseException:
            self._is_doubted = True
            raise
        finally:
            self._calls_in_flight -= 1
            if self._is_retired:
                self.retire()

    def retire(self) -> bool:
        """Take no more calls, and close once those in flight have ended. Returns whether that is now."""
        self._is_retired = True
        if not self._calls_in_flight:
            self._closing.set()
        return self._closing.is_set()

    async def close(self) -> None:
        self._closing.set()
        if not self._ready.done():
            self._ready.set_result(PerdureError(f"The MCP server {self._name} was closed while it started."))
            self.keeper.cancel()
        await asyncio.wait([self.keeper])

    async def _keep(self) -> None:
        """The client must be entered and left by one task."""
        with tempfile.TemporaryFile("w+", errors="replace") as log, http_statuses() as statuses:
            try:
                async with asyncio.timeout(self._settings.start_timeout) as deadline, AsyncExitStack() as stack:
                    transport = await self._transport(stack, log)
                    # A result that misses its tool's output schema is still the result.
                    client = mcp.Client(transport, message_handler=self._hear, validate_tool_results=False, cache=None)
                    self._ready.set_result(await stack.enter_async_context(client))
                    stack.callback(asyncio.create_task(self._listen(client)).cancel)
                    deadline.reschedule(None)
                    await self._closing.wait()
                    deadline.reschedule(asyncio.get_running_loop().time() + _CHECK_SECONDS)
            except Exception as error:
                if not self._ready.done():
                    log.seek(0)
                    self._ready.set_result(self._did_not_start(error, statuses, log.read()[-400:]))

    async def _transport(self, stack: AsyncExitStack, log: IO[str]) -> Any:
        settings = self._settings
        if settings.command:
            program, *arguments = settings.command
            server = mcp.StdioServerParameters(
                command=program, args=arguments, env=self._environment | _expanded(settings.env), cwd=self._folder
            )
            return mcp.stdio_client(server, errlog=log)  # type: ignore[arg-type]
        http = httpx2.AsyncClient(
            headers=_expanded(settings.headers),
            timeout=httpx2.Timeout(30, read=None),
            event_hooks={"response": [_note_status]},
        )
        return streamable_http_client(
            str(settings.url),
            http_client=await stack.enter_async_context(http),
            max_sse_event_size=None,  # As with an answer in plain JSON, or over stdio.
            keep_open_on_network_error=True,  # Or one call's fault would leave all others unknown.
        )

    async def _hear(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._on_tools_changed()

    async def _listen(self, client: mcp.Client) -> None:
        """Since the protocol of 2026, a server tells of changes only when it is asked to."""
        tools = client.server_capabilities.tools
        with suppress(ListenNotSupportedError):
            while tools and tools.list_changed:
                with suppress(SubscriptionLost, mcp.MCPError), http_statuses():
                    async with client.listen(tools_list_changed=True) as changes:
                        self._on_tools_changed()  # Those until now were told to nobody.
                        async for _ in changes:
                            pass  # `_hear` gets each too.
                await asyncio.sleep(_LISTEN_AGAIN_SECONDS)

    def _did_not_start(self, error: Exception, statuses: list[int], said: str) -> PerdureError:
        cause = f"the variable {error} is not set" if isinstance(error, KeyError) else cause_of(error, statuses)
        where = " ".join(self._settings.command or [str(self._settings.url)])
        return PerdureError(
            f"The MCP server {self._name} ({masked_preview(where)}) did not start: {cause}. "
            f"{f'It said: {masked_preview(said, 400)} ' if said.strip() else ''}Check [mcp.{self._name}]."
        )


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _statuses.get([]).append(response.status_code)


def _expanded(values: dict[str, str]) -> dict[str, str]:
    return {name: Template(value).substitute(os.environ) for name, value in values.items()}
