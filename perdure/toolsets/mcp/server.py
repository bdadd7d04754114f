"""An MCP server and its tools. One that has died, or hangs, is started again."""

import asyncio
import re
from collections.abc import Callable
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from mcp import SessionNotFoundError, types

from perdure.agent.settings import McpSettings, ToolSettings
from perdure.errors import NotHappened, OutcomeUnknown, PerdureError
from perdure.log import logger
from perdure.masking import masked_preview
from perdure.protocol.transcript import Effect
from perdure.tools.tool import DEFAULT_TIMEOUT_SECONDS, Tool

from .connection import McpConnection, cause_of, http_statuses
from .results import failure_of, value_of

_RELIST_PATIENCE_SECONDS = 2
_MIN_OVERTIME_SECONDS = 30


class McpServer:
    def __init__(self, name: str, settings: McpSettings, folder: Path, environment: dict[str, str]) -> None:
        self.name, self._settings = name, settings
        self.instructions = ""
        self.on_change: Callable[[], None] = lambda: None
        self._open = partial(McpConnection, name, settings, folder, environment, self._list_again)
        self._connection: McpConnection | None = None
        self._retired: list[McpConnection] = []
        self._lock = asyncio.Lock()
        self._listed: list[types.Tool] = []
        self._first_names: set[str] = set()
        self._is_list_stale = False
        self._listing: asyncio.Task[None] | None = None

    async def tools(self) -> list[Tool]:
        """Start it. Raises `PerdureError` if that fails."""
        connection = await self._connect()
        self.instructions = (await connection.client()).instructions or ""
        await self._list(connection)
        self._first_names = {listed.name for listed in self._listed}
        for pattern in self._settings.tools or ():
            if not any(_matches(listed, pattern) for listed in self._listed):
                names = ", ".join(listed.name for listed in self._listed)
                raise PerdureError(f'mcp.{self.name}.tools: "{pattern}" matches none of its tools: {names}.')
        return [self.wrap(listed, sendable_name(listed.name), ToolSettings()) for listed in self.offered()]

    def chosen(self) -> list[types.Tool]:
        patterns = self._settings.tools or ["*"]
        return [listed for listed in self._listed if any(_matches(listed, pattern) for pattern in patterns)]

    def offered(self) -> list[types.Tool]:
        """Perdure does not speak MCP's tasks, so each call of a tool that needs them would fail."""
        return [each for each in self.chosen() if not (each.execution and each.execution.task_support == "required")]

    def wrap(self, listed: types.Tool, name: str, overrides: ToolSettings) -> Tool:
        hints = listed.annotations or types.ToolAnnotations()
        effect: Effect = "read" if hints.read_only_hint else "idempotent" if hints.idempotent_hint else "once"
        effect, timeout_seconds = overrides.effect or effect, overrides.timeout or DEFAULT_TIMEOUT_SECONDS

        async def call(**arguments: Any) -> Any:
            return await self._call(listed.name, arguments, effect, timeout_seconds)

        # No guard can name a tool that was not there at the start, unless a pattern in `tools` has allowed for it.
        is_unforeseen = listed.name not in self._first_names and not self._settings.tools
        approval = effect != "read" and bool(hints.destructive_hint or is_unforeseen)
        return Tool(name, listed.description or "", listed.input_schema, call, effect, approval)

    async def close(self) -> None:
        connections, self._connection = filter(None, [self._connection, *self._retired]), None
        if self._listing:
            self._listing.cancel()
        await asyncio.gather(*(connection.close() for connection in connections))

    async def _call(self, tool: str, arguments: dict[str, Any], effect: Effect, timeout_seconds: float) -> Any:
        try:
            client = await (connection := await self._connect()).client()
        except PerdureError as error:
            raise NotHappened(str(error)) from None
        # A `once` call may be slow and not hung. So past its timeout it keeps this server, and later calls get another.
        overdue = asyncio.get_running_loop().call_later(timeout_seconds, connection.retire)
        if effect != "once":
            overdue.cancel()
        try:
            with http_statuses() as statuses, connection.calling():
                async with asyncio.timeout(timeout_seconds + max(timeout_seconds, _MIN_OVERTIME_SECONDS)):
                    result = await client.call_tool(tool, arguments)
        except Exception as error:
            if isinstance(error, SessionNotFoundError):
                connection.retire()
                raise NotHappened(f"The MCP server {self.name} has forgotten the session.") from None
            try:
                return failure_of(self.name, error, statuses, effect)
            except OutcomeUnknown as unknown:
                logger.warning(masked_preview(str(unknown), 400), tool=tool)
                raise unknown from None
        finally:
            overdue.cancel()
        if self._is_list_stale:
            self._list_again()
        if self._listing:  # If this call changed the tools, the model's next request should have them.
            await asyncio.wait([self._listing], timeout=_RELIST_PATIENCE_SECONDS)
        return value_of(result)

    async def _connect(self) -> McpConnection:
        async with self._lock:
            if (old := self._connection) and not await old.is_usable():
                self._retired = [each for each in (*self._retired, old) if not each.keeper.done()]
                self._connection, self._is_list_stale = None, True
                if old.retire():
                    await old.close()  # It may hold a lock or a port that the next one needs.
            self._connection = connection = self._connection or self._open()
            await connection.client()
            return connection

    async def _list(self, connection: McpConnection) -> None:
        client, cursor, found = await connection.client(), None, list[types.Tool]()
        try:
            with http_statuses() as statuses:
                async with asyncio.timeout(self._settings.start_timeout):
                    while True:
                        page = await client.list_tools(cursor=cursor)
                        found += page.tools
                        if not (cursor := page.next_cursor):
                            break
        except Exception as error:
            cause = masked_preview(cause_of(error, statuses), 400)
            raise PerdureError(f"The MCP server {self.name} did not list its tools: {cause}.") from None
        if found != self._listed:
            self._listed = found
            self.on_change()

    def _list_again(self) -> None:
        async def until_current() -> None:
            try:
                while self._is_list_stale and self._connection:
                    self._is_list_stale = False
                    await self._list(self._connection)
            except PerdureError as error:
                self._is_list_stale = True  # For after the next call.
                logger.warning(str(error))

        self._is_list_stale = True
        if not self._listing or self._listing.done():
            self._listing = asyncio.create_task(until_current())


def sendable_name(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if name[:1].isalpha() else f"mcp_{name}")[:64]


def _matches(listed: types.Tool, pattern: str) -> bool:
    return fnmatchcase(listed.name, pattern) or fnmatchcase(sendable_name(listed.name), pattern)
