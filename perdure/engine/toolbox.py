"""Gathering an agent's tools from its sets, files and MCP servers."""

import asyncio
import difflib
from collections import Counter
from collections.abc import Iterable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path

from perdure.agent import Agent, load_module
from perdure.errors import PerdureError
from perdure.tools.tool import Tool


def choose_tools(agent: Agent, sets: dict[str, list[Tool]]) -> list[Tool]:
    singles = {tool.name: tool for tools in sets.values() for tool in tools}
    chosen: list[Tool] = []
    for entry in [*agent.tools, *(["update_plan"] if agent.plan_first else [])]:
        if isinstance(entry, Tool):
            chosen.append(entry)
        elif isinstance(entry, str | Path) and str(entry).endswith(".py"):
            chosen += _tools_in(agent.path(entry))
        elif isinstance(entry, str) and (entry in sets or entry in singles):
            chosen += sets.get(entry) or [singles[entry]]
        elif callable(entry):
            raise PerdureError(f"tools: {entry.__name__} is a plain function. Put @tool on it.")
        else:
            raise _unknown("tools", str(entry), [*sets, *singles], "a set, a built-in tool or a .py file")
    return list({id(tool): tool for tool in chosen}.values())


def _tools_in(path: Path) -> list[Tool]:
    tools = [value for value in vars(load_module(path)).values() if isinstance(value, Tool)]
    if not tools:
        raise PerdureError(f"{path} has no tools. Put @tool, from perdure, on its functions.")
    return tools


async def mcp_tools(agent: Agent, taken: list[Tool], environment: dict[str, str], stack: AsyncExitStack) -> list[Tool]:
    """A name that is used twice gets its server's name in front."""
    if not agent.mcp:
        return []
    from perdure.toolsets.mcp_servers import McpServer, sendable_name

    servers = [McpServer(name, settings, agent.folder, environment) for name, settings in agent.mcp.items()]
    for server in servers:
        stack.push_async_callback(server.close)
    listed = await asyncio.gather(*(server.tools() for server in servers), return_exceptions=True)
    found: list[tuple[str, Tool]] = []
    for server, tools in zip(servers, listed, strict=True):
        if isinstance(tools, BaseException):
            raise tools
        found += [(server.name, tool) for tool in tools]
    uses = Counter([tool.name for tool in taken] + [tool.name for _, tool in found])
    return [replace(t, name=sendable_name(f"{name}_{t.name}")) if uses[t.name] > 1 else t for name, t in found]


def configure(agent: Agent, tools: list[Tool]) -> dict[str, Tool]:
    """By name, with the agent's overrides. A guard on a tool that does not exist would guard nothing."""
    by_name: dict[str, Tool] = {}
    for tool in tools:
        if by_name.setdefault(tool.name, tool) is not tool:
            raise PerdureError(f'Two tools are named {tool.name}. Rename one with @tool(name="…").')
    for key, names in (("guard.approve", agent.guard.approve), ("tool", agent.tool)):
        if missing := next((name for name in names if name not in by_name), None):
            raise _unknown(key, missing, by_name, "one of this agent's tools")
    for name, settings in agent.tool.items():
        if settings.effect and by_name[name].effect == "control":
            raise PerdureError(f"tool.{name}.effect: this tool only directs the loop, so it has no effect to set.")
        changes = settings.model_dump(exclude_none=True)
        if (timeout := changes.pop("timeout", None)) and not by_name[name].runs_detached:
            changes["timeout_seconds"] = timeout
        by_name[name] = replace(by_name[name], **changes)
    return by_name


def _unknown(key: str, name: str, known: Iterable[str], expected: str) -> PerdureError:
    close = difflib.get_close_matches(name, list(known), 1)
    hint = f'Did you mean "{close[0]}"?' if close else f"The choices are: {', '.join(known)}."
    return PerdureError(f'{key}: "{name}" is not {expected}. {hint}')
