"""All of an agent's MCP servers: the names that their tools go by, and what they tell the model."""

import asyncio
from collections import Counter
from collections.abc import Callable
from contextlib import AsyncExitStack

from perdure.agent.settings import Agent, ToolSettings
from perdure.log import logger
from perdure.protocol import prompts
from perdure.tools.tool import Tool

from .server import McpServer, sendable_name

_MAX_TOOLS = 128
_MAX_INSTRUCTIONS_CHARS = 4000


class McpToolset:
    def __init__(self, agent: Agent, environment: dict[str, str]) -> None:
        self._overrides = agent.tool
        self._servers = [McpServer(name, settings, agent.folder, environment) for name, settings in agent.mcp.items()]
        self._names: dict[tuple[str, str], str] = {}
        """By server and the name there. A name never passes to another tool, since guards go by it."""

    async def open(self, stack: AsyncExitStack, others: list[Tool]) -> list[Tool]:
        """Start the servers, which live until `stack` closes. A name that is used twice gets its server's in front."""
        for server in self._servers:
            stack.push_async_callback(server.close)
        for started in await asyncio.gather(*(server.tools() for server in self._servers), return_exceptions=True):
            if isinstance(started, BaseException):
                raise started
        found = [(server.name, listed.name) for server in self._servers for listed in server.chosen()]
        uses = Counter([tool.name for tool in others] + [sendable_name(name) for _, name in found])
        for server_name, name in found:
            plain, prefixed = _spellings(server_name, name)
            self._names[server_name, name] = plain if uses[plain] == 1 else prefixed
        self._warn(len(others) + len(tools := self.tools(others)))
        return tools

    def on_change(self, callback: Callable[[], None]) -> None:
        for server in self._servers:
            server.on_change = callback

    def tools(self, others: list[Tool]) -> list[Tool]:
        """As they are now. One that has come since the start takes the first of its spellings that is free."""
        taken, tools = {tool.name for tool in others} | set(self._names.values()), []
        for server in self._servers:
            for listed in {each.name: each for each in server.offered()}.values():
                free = (name for name in _spellings(server.name, listed.name) if name not in taken)
                if name := self._names.get(key := (server.name, listed.name)) or next(free, None):
                    self._names[key] = name
                    taken.add(name)
                    tools.append(server.wrap(listed, name, self._overrides.get(name, ToolSettings())))
        return tools

    def known_names(self) -> set[str]:
        """Those that settings may speak of, although the tool has gone or is not offered."""
        return set(self._names.values())

    def instructions(self) -> list[str]:
        return [
            prompts.MCP_INSTRUCTIONS.format(server=server.name, text=text[:_MAX_INSTRUCTIONS_CHARS])
            + prompts.MCP_INSTRUCTIONS_CUT * (len(text) > _MAX_INSTRUCTIONS_CHARS)
            for server in self._servers
            if (text := server.instructions.strip())
        ]

    def _warn(self, tool_count: int) -> None:
        for server in self._servers:
            if names := sorted({each.name for each in server.chosen()} - {each.name for each in server.offered()}):
                logger.warning(f"Not offered, since they need MCP tasks: {', '.join(names)}, of [mcp.{server.name}].")
        if tool_count > _MAX_TOOLS:
            shares = ", ".join(f"{len(server.offered())} from [mcp.{server.name}]" for server in self._servers)
            logger.warning(
                f"This agent has {tool_count} tools, with {shares}, and OpenAI and others refuse over {_MAX_TOOLS}. "
                'Choose among them there, as in tools = ["get_*"].'
            )


def _spellings(server: str, name: str) -> tuple[str, str]:
    return sendable_name(name), sendable_name(f"{server}_{sendable_name(name)}")
